"""The values to try in one slot.

Parts that steer the flow are combined in every way. A part that can only make an expression fail, such as an
optional key or a list that may be empty, is filled in one round of those combinations and bare in another.
"""

from itertools import islice, product
from math import prod
from typing import Any

import msgspec

from trioflow.sim.scenario.shapes import INVENTED_FILES_URL
from trioflow.sim.values.scalars import COMPARISONS, neighbours, numbers, texts
from trioflow.sim.values.slots import KINDS, Schema, Slot, member_schema

MAX_COMBINATIONS = 512
_MAX_LENGTH = 1_000
_ABSENT = msgspec.UNSET
_encode = msgspec.json.Encoder(order="sorted").encode


class Candidates:
    def __init__(self, slot: Slot, *, again: bool = False) -> None:
        """With `again` it adds values for a second pass, in which what goes into a call has changed."""
        self.is_sampled = False
        """There were more than `MAX_COMBINATIONS`. Every part still takes each of its values."""
        found = []
        for self._is_bare, self._is_again in [(False, False), (True, False), *[(False, True)] * again]:
            found += self._of(slot)
        self.values: list[Any] = _distinct(found)

    def _of(self, slot: Slot) -> list[Any]:
        is_nullable = any(each.get("type") == "null" for each in slot.schemas)
        schemas = [each for each in slot.schemas if each.get("type") != "null"]
        if not schemas:
            return [None]
        # Of a union it takes the members that the flow's own use suggests, since `str | float` usually
        # describes the several keys of one dict.
        suited = [each for each in schemas if _family(each.get("type")) == _family(slot.kind)] or schemas[:1]
        values = [value for schema in suited for value in self._fitting(slot, schema)]
        return self._or_nothing(slot, values, None) if is_nullable and self._minds_null(slot) else values

    def _minds_null(self, slot: Slot) -> bool:
        return slot.is_used or slot.is_tested_for_presence or bool(slot.keys or slot.item)

    def _or_nothing(self, slot: Slot, values: list[Any], nothing: Any) -> list[Any]:
        if _steers(slot) or (self._is_bare and (slot.keys or slot.item)):
            return [*values, nothing]
        return [nothing] if self._is_bare else values

    def _fitting(self, slot: Slot, schema: Schema) -> list[Any]:
        kind = schema.get("type") or slot.kind
        if _family(slot.wanted.get("type")) == _family(kind) and kind not in ("object", "array"):
            schema, kind = slot.wanted | schema, "integer" if slot.wanted["type"] == "integer" else kind
        again = self._is_again and slot.is_in_call
        if "enum" in schema or kind == "boolean":
            listed = schema.get("enum", [True, False])
            listed = [each for each in listed if _family(KINDS.get(type(each))) == _family(kind)] or listed
            return list(listed) if _steers(slot) else [listed[-again]]
        values: list[Any]
        if kind == "object":
            values = self._objects(slot, _with_wanted_keys(slot, schema))
        elif kind in ("array", "file"):
            values = self._lists(slot, schema)
        elif kind in ("number", "integer"):
            values = _numbers(slot, schema | {"type": kind}, again)
        elif kind == "link":
            values = [f"{INVENTED_FILES_URL}{slot.name}{'-2' * again}.txt"]
        elif kind == "password":
            values = [f"password-{slot.number + 100 * again:04}"]
        else:
            values = texts(slot, schema, again)
        if "fallback" in schema:
            is_open = _steers(slot) or again or (self._is_bare and kind in ("array", "object"))
            values = [schema["fallback"], *values * is_open]
        return _distinct(values)

    def _objects(self, slot: Slot, schema: Schema) -> list[Any]:
        listed, required = schema.get("properties", {}), schema.get("required", ())
        for name in slot.sought:
            member = slot.key(str(name))
            member.is_tested_for_presence = member.has_fallback = True
        parts = {}
        for name in dict.fromkeys([*(each for each in listed if each in required), *required, *slot.keys]):
            options = member_schema(schema, name) or [{}] * (name in required)
            if not options:
                continue
            member = slot.key(name)
            member.schemas, member.is_in_call = options, member.is_in_call or slot.is_in_call
            values = self._of(member)
            if member.is_fixed:
                values = [_ABSENT]
            elif name not in required and (name in listed or member.has_fallback):
                if self._minds_null(member) or not schema.get("absentIsNull"):
                    values = self._or_nothing(member, values, _ABSENT)
            elif member.is_tested_for_presence and options == [{}] and name not in listed:
                values = [*values, None]
            parts[name] = values
        rows = self._combinations(list(parts.values()))
        objects = [{k: v for k, v in zip(parts, row, strict=True) if v is not _ABSENT} for row in rows]
        if (slot.is_tested_for_truth or slot.length_tests) and not (required or parts):
            filler = Slot(slot.name, schema.get("additionalProperties") or [{}], slot.numbers)
            objects.insert(
                0,
                {next(iter(listed), "key"): self._of(slot.key(next(iter(listed))) if listed else filler)[0]},
            )
        return objects

    def _combinations(self, parts: list[list[Any]]) -> list[tuple[Any, ...]]:
        if prod(map(len, parts)) <= MAX_COMBINATIONS:
            return list(product(*parts))
        self.is_sampled = True
        usual = [values[0] for values in parts]
        varied = [(*usual[:at], each, *usual[at + 1 :]) for at, part in enumerate(parts) for each in part]
        return varied + list(islice(product(*parts), MAX_COMBINATIONS // 2))

    def _lists(self, slot: Slot, schema: Schema) -> list[Any]:
        if "prefixItems" in schema:
            places = (Slot(slot.name, options, slot.numbers) for options in schema["prefixItems"])
            return [[self._of(place)[0] for place in places]]
        element = slot.element()
        element.is_in_call |= slot.is_in_call
        element.wanted = element.wanted or next(iter(slot.wanted.get("items", ())), {})
        for each in slot.sought:
            element.test("eq", each)
        elements = self._of(element)
        least, most = schema.get("minItems", 0), schema.get("maxItems", _MAX_LENGTH)
        tests = [*slot.length_tests, *[("gt", 0)] * slot.is_tested_for_truth]
        usual = min(max(least, 1), most)
        lengths = [usual, *numbers(tests, {"type": "integer", "minimum": least, "maximum": most}, usual)]
        # The shortest list will do for each way in which the tests come out, and costs the least.
        outcomes = {
            tuple(COMPARISONS[name](n, c) for name, c in tests): n for n in sorted(lengths, reverse=True)
        }
        lengths = [usual, *outcomes.values()]
        if self._is_bare and (slot.is_used or element.is_used or element.keys):
            lengths.append(least)
        lists = [[each] * int(length) for length in dict.fromkeys(lengths) for each in elements]
        if (slot.is_iterated or len(slot.sought) > 1) and least <= 2 <= most and not self._is_bare:
            was_again, self._is_again = self._is_again, True
            lists.append([elements[0], elements[1] if len(slot.sought) > 1 else self._of(element)[-1]])
            self._is_again = was_again
        if slot.is_summarised and not slot.is_iterated and least <= 2 <= most and not self._is_bare:
            lists += [[elements[0], each] for each in elements] + [elements[:most]]
        return lists + [each for each in slot.samples if type(each) is list and least <= len(each) <= most]


def _with_wanted_keys(slot: Slot, schema: Schema) -> Schema:
    """An object of no declared shape has the keys that the parameter which it goes to requires."""
    wanted, required = slot.wanted.get("properties"), slot.wanted.get("required", ())
    if not wanted or schema.get("properties"):
        return schema
    for name in [each for each in wanted if each in required or each in slot.keys]:
        member = slot.key(name)
        member.wanted = member.wanted or next((e for e in wanted[name] if e.get("type") != "null"), {})
    return schema | {"required": [*schema.get("required", ()), *required]}


def _numbers(slot: Slot, schema: Schema, again: bool) -> list[float]:
    """A second pass needs a different number that still takes the same routes."""
    tests = [*slot.tests, *[("eq", 0)] * slot.is_tested_for_truth]
    values = numbers(tests, schema, slot.number) or [slot.number]
    values += [
        each for each in (*slot.samples, *slot.altered_samples) if each in numbers([("eq", each)], schema, 0)
    ]
    if again:
        nearby = [each for value in values for each in neighbours(value, tests, schema)]
        return nearby if tests and nearby else nearby[-1:] or values
    return values


def _steers(slot: Slot) -> bool:
    """Whether a condition depends on it or on a part of it."""
    asked = (slot.tests, slot.length_tests, slot.sought, slot.samples, slot.altered_samples)
    if any(asked) or slot.is_tested_for_truth or slot.is_tested_for_presence or slot.must_vary:
        return True
    return any(map(_steers, [*slot.keys.values(), *filter(None, [slot.item])]))


def _family(kind: str | None) -> str | None:
    return "number" if kind == "integer" else kind


def _distinct(values: list[Any]) -> list[Any]:
    return list({_encode(value): value for value in values}.values())
