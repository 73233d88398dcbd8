"""Values that their declared type allows, but that may not suit the place to which the flow takes them.

A flow cannot declare that a number is whole or a text a date, so `Candidates` gives only values that suit
their use. Each value here is one of those with a single part changed.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from trioflow.sim.values.scalars import FRACTION, PROSE, breaks_a_rule, is_number
from trioflow.sim.values.slots import Schema, Slot, member_schema

_LARGE = 1_000_000


def unchecked(slot: Slot, value: Any, demands: Sequence[Schema] = ()) -> Iterator[tuple[Any, str]]:
    """Each changed value, with the name of the part that was changed. `demands` come from the whole."""
    demands = [*demands, *slot.demands]
    if isinstance(value, dict):
        for key, part in slot.keys.items():
            if part.takes_null_over_default and (part.is_used or part.keys or part.item):
                yield value | {key: None}, key
            if key in value:
                wanted = [option for each in demands for option in member_schema(each, key) or ()]
                yield from ((value | {key: new}, name) for new, name in unchecked(part, value[key], wanted))
    elif isinstance(value, list):
        if value and slot.item is not None:
            wanted = [option for each in demands for option in each.get("items", ())]
            yield from (([new, *value[1:]], name) for new, name in unchecked(slot.item, value[0], wanted))
    else:
        for new in dict.fromkeys(new for each in demands for new in _against(each, value)):
            if any(_allows(schema, new) for schema in slot.schemas):
                yield new, slot.name


def _against(demand: Schema, value: Any) -> list[Any]:
    """A number that goes through arithmetic has to miss the rule afterwards, so several are tried."""
    if is_number(value):
        tried = [value + FRACTION]
        tried += [demand[word] - 1 for word in ("minimum", "exclusiveMinimum") if word in demand]
        tried += [demand[word] + 1 for word in ("maximum", "exclusiveMaximum") if word in demand]
        tried += [demand["exclusiveMinimum"]] if "exclusiveMinimum" in demand else []
        tried = [each for each in tried if breaks_a_rule(each, [demand])]
        return tried + [0, value + 1, _LARGE] * bool(tried and demand.get("isCalculated"))
    if isinstance(value, str):
        tried = [PROSE, "x", "x" * (demand.get("maxLength", 0) + 1)]
        return [each for each in tried if demand.get("type") == "number" or breaks_a_rule(each, [demand])][:1]
    return []


def _allows(schema: Schema, value: Any) -> bool:
    kinds = ("string",) if isinstance(value, str) else ("number", "integer")
    return schema.get("type") in kinds and "format" not in schema and not breaks_a_rule(value, [schema])
