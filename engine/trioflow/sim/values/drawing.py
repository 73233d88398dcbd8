"""One of a slot's candidates at random, for runs that sample where `verify` tries them all."""

from random import Random
from typing import Any

from trioflow.sim.values.scalars import is_filler
from trioflow.sim.values.slots import Slot
from trioflow.sim.values.tracing import Values

_ENDINGS = ("alpha", "bravo", "合同", "{{ echo }}")
_LENGTHS = (1, 2, 2, 3, 3, 4, 5)
_SHARE_OF_LONGER_LISTS = 0.7


def draw(values: Values, slot: Slot, dice: Random, quote: str = "") -> Any:
    """What no condition reads is varied further: a list's length, and free text, which may get `quote`."""

    def varied(slot: Slot, value: Any) -> Any:
        if isinstance(value, dict):
            return {k: varied(slot.keys[k], v) if k in slot.keys else v for k, v in value.items()}
        if isinstance(value, list) and slot.item is not None and not _has(slot, "prefixItems", "uniqueItems"):
            is_free = not (slot.length_tests or _has(slot, "minItems", "maxItems"))
            if is_free and (value or slot.is_iterated) and dice.random() < _SHARE_OF_LONGER_LISTS:
                value = dice.choices(values.of(slot.item, again=True), k=dice.choice(_LENGTHS))
            return [varied(slot.item, each) for each in value]
        is_free = not (slot.length_tests or slot.tests or slot.samples or _has(slot, "maxLength", "enum"))
        if is_free and is_filler(slot, value):
            return f"{value} {dice.choice(_ENDINGS)} {quote}".strip()
        return value

    return varied(slot, dice.choice(values.of(slot, again=True)))


def _has(slot: Slot, *words: str) -> bool:
    return any(word in schema for schema in (*slot.schemas, slot.wanted) for word in words)
