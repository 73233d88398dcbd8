"""Numbers and texts that fit a schema, and that lie on each side of every test."""

import math
import operator
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from trioflow.sim.values.slots import KINDS, Schema, Slot, Test, member_schema

PROSE = "some words"
"""A text that no variable of another type takes, and that has no format."""
FRACTION = 0.3333
"""It stays a fraction when it is doubled, or turned into cents."""
COMPARISONS = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "lteq": operator.le,
    "gt": operator.gt,
    "gteq": operator.ge,
}
_FORMATS = {
    "date": "2027-01-{:02}",
    "date-time": "2027-01-{:02}T09:00:00Z",
    "time": "09:{:02}:00",
    "duration": "PT{}M",
    "email": "person{}@example.com",
    "uri": "https://example.com/{}",
    "uuid": "00000000-0000-4000-8000-{:012}",
    "decimal": "{}",
}
_CLASS_SAMPLES = {
    "d": "1",
    "w": "a",
    "s": " ",
    "D": "a",
    "W": " ",
    "S": "a",
    "b": "",
    "B": "",
    "A": "",
    "z": "",
}
_PIECE = re.compile(r"(\\p\{?\w+\}?|\\.|\[(?:\\.|[^\]])+\]|.)(?:\{(\d+)[\d,]*\}|([?*])|\+)?\??", re.DOTALL)


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def numbers(tests: Iterable[Test], schema: Schema, usual: float) -> list[float]:
    """One for each way in which the tests can come out together. `usual` is first, if it fits."""
    numeric = [(name, constant) for name, constant in tests if is_number(constant)]
    pivots, is_whole = sorted({constant for _, constant in numeric}), schema.get("type") == "integer"
    limits = [
        schema[word]
        for word in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
        if word in schema
    ]
    points = [*pivots]
    for low, high in pairwise([-math.inf, *sorted({*pivots, *limits}), math.inf]):
        beside = [high - 1, low + 1] if high in pivots else [low + 1, high - 1]
        beside += [(low + high) / 2, high / 2]
        points += [each for each in beside if low < each < high]
    if step := schema.get("multipleOf", 1 if is_whole else None):
        points = [
            rounded(each / step) * step for each in points + limits for rounded in (math.floor, math.ceil)
        ]
        usual = math.ceil(usual / step) * step
    # Zero and below come last, so that a story has them only where they matter.
    ordered = sorted([usual] * (not pivots) + points + limits, key=lambda each: each <= 0)
    by_outcome: dict[tuple[bool, ...], float] = {}
    for point in (_tidy(each) for each in ordered if _is_within(each, schema)):
        by_outcome.setdefault(tuple(COMPARISONS[name](point, constant) for name, constant in numeric), point)
    return list(by_outcome.values())


def neighbours(number: float, tests: Iterable[Test], schema: Schema) -> list[float]:
    """Numbers just beside this one, for which every test comes out the same."""
    numeric = [(COMPARISONS[name], constant) for name, constant in tests if is_number(constant)]
    step = schema.get("multipleOf", 1 if schema.get("type") == "integer" else 0.5)
    return [
        _tidy(each)
        for each in (number - step, number + step)
        if _is_within(each, schema) and all(test(each, c) == test(number, c) for test, c in numeric)
    ]


def _tidy(number: float) -> float:
    return int(number) if number == int(number) else round(number, 10)


def _is_within(number: float, schema: Schema) -> bool:
    low, high = schema.get("minimum", -math.inf), schema.get("maximum", math.inf)
    return bool(
        low <= number <= high
        and schema.get("exclusiveMinimum", -math.inf) < number < schema.get("exclusiveMaximum", math.inf)
    )


def breaks_a_rule(value: Any, options: Iterable[Schema]) -> bool:
    """Whether each alternative of the value's type has a finer rule, such as a minimum, that it may break."""
    kind = KINDS.get(type(value))
    typed = [each for each in options if each.get("type", kind) in (kind, kind == "number" and "integer")]
    return bool(typed) and all(_breaks(value, each) for each in typed)


def _breaks(value: Any, schema: Schema) -> bool:
    if value not in schema.get("enum", [value]):
        return True
    if is_number(value):
        step = schema.get("multipleOf", schema.get("type") == "integer")
        return not _is_within(value, schema) or bool(step and value % step)
    if isinstance(value, str):
        return not _text_fits(value, schema) or "format" in schema
    if isinstance(value, list):
        is_sized = schema.get("minItems", 0) <= len(value) <= schema.get("maxItems", math.inf)
        return not is_sized or any(breaks_a_rule(each, schema.get("items", ())) for each in value)
    parts = value.items() if isinstance(value, dict) else ()
    return any(breaks_a_rule(part, member_schema(schema, key) or ()) for key, part in parts)


def texts(slot: Slot, schema: Schema, again: bool) -> list[str]:
    """The constants that it is compared with, and last a text that is none of them."""
    if schema.get("format") in _FORMATS:
        other = _FORMATS[schema["format"]].format((slot.number + again) % 28 + 1)
    elif "pattern" in schema:
        other = next(matching(schema["pattern"]))
    else:
        other = _filler(slot, again)
    other = other.ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]
    found = [each for each in (*slot.samples, *slot.sought, *slot.altered_samples) if type(each) is str]
    for name, constant in slot.tests:
        if type(constant) is str:
            found += [constant] if name in ("eq", "ne") else [constant[:-1], constant, constant + "0"]
    constants = (*slot.samples, *slot.sought, *(constant for _, constant in slot.tests))
    tested = [each for each in constants if type(each) is str]
    found += [each.swapcase() for each in tested if "case" in slot.tidyings]
    found += [f" {each}" for each in tested if each and "space" in slot.tidyings]
    if "space" in slot.tidyings and ("" in tested or slot.is_tested_for_truth or slot.length_tests):
        found.append(" ")
    if sum(type(each) is str for each in slot.sought) > 1:
        found.append(" ".join(each for each in slot.sought if type(each) is str))
    if slot.guess == "number":
        found += map(str, numbers(slot.tests, {}, slot.number + again))
    else:
        found.append(other)
    lengths = numbers(slot.length_tests, {"type": "integer", "minimum": 0, "maximum": 100_000}, 1)
    found += ["x" * int(length) for length in lengths if slot.length_tests]
    if slot.is_tested_for_truth:
        found.append("")
    return [each for each in dict.fromkeys(found) if _text_fits(each, schema)] or [other]


def _filler(slot: Slot, again: bool) -> str:
    return f"{'another' if again else 'some'} {slot.name}"


def is_filler(slot: Slot, value: Any) -> bool:
    """Whether it stands for any text."""
    return value in (_filler(slot, False), _filler(slot, True))


def _text_fits(text: str, schema: Schema) -> bool:
    if not schema.get("minLength", 0) <= len(text) <= schema.get("maxLength", math.inf):
        return False
    try:
        return re.search(schema.get("pattern", ""), text) is not None
    except re.error:
        return False


def matching(pattern: str) -> Iterator[str]:
    """Short texts that a regular expression is likely to match: one for each of its outer alternatives."""
    pattern = re.sub(r"\(\?[a-zA-Z]+\)", "", pattern)
    group = re.compile(
        r"(?<!\\)\((?:\?[a-zA-Z]*:|\?P?<\w+>)?((?:\\.|[^()\\])*)\)(?:\{(\d+)[\d,]*\}|([?*])|\+)?"
    )

    def first_choice(found: re.Match[str]) -> str:
        return re.split(r"(?<!\\)\|", found[1])[0] * (0 if found[3] else int(found[2] or 1))

    while (flatter := group.sub(first_choice, pattern)) != pattern:
        pattern = flatter
    for alternative in re.split(r"(?<!\\)\|", pattern):
        pieces = _PIECE.findall(alternative)
        yield "".join(
            _character(piece) * (0 if optional else int(count or 1)) for piece, count, optional in pieces
        )


def _character(piece: str) -> str:
    if piece.startswith("[^"):
        return next((each for each in "a1_ " if each not in piece), "a")
    if piece.startswith("[") and len(piece) > 1:
        return _character(piece[1:3]) if piece[1] == "\\" else piece[1]
    if piece.startswith("\\"):
        return "a" if piece[1:2] == "p" else _CLASS_SAMPLES.get(piece[1:], piece[1:])
    return {"^": "", "$": "", ".": "a"}.get(piece, piece)
