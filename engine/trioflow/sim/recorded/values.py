"""Recipes that steer a flow as real values did, and hold nothing that its users wrote.

A key is kept only if the flow or a skill names it. Text is kept only as the flow's own constants. A number is
kept only if an expression computes with it, and then to two figures, on the same side of each constant.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from trioflow.definition.durations import seconds
from trioflow.errors import InvalidInput
from trioflow.sim.scenario.shapes import Shape

_TEXT = "text"
_MAX_JOINT_CASES = 24
_MAX_DEPTH = 6


def steers(shape: Shape, depth: int = 0) -> bool:
    """Whether what the flow does can depend on a value of this shape."""
    own = shape.own
    if own.kind in ("file", "password") or depth > _MAX_DEPTH:
        return False
    is_read = own.guess or own.constants or own.choices or own.item or "nearLength" in own.bounds
    return bool(is_read) or any(steers(member, depth + 1) for member in own.keys.values())


def recipe_for(values: Sequence[Any], shape: Shape, depth: int = 0) -> Any:
    own = shape.own
    if own.kind in ("file", "password") or depth > _MAX_DEPTH:
        return own.invent(Random(0)) if own.kind == "password" else [None] if own.kind == "file" else None
    records, lists = ([value for value in values if type(value) is kind] for kind in (dict, list))
    plain = [_stand_in(value, own) for value in values if not isinstance(value, dict | list)]
    options = [(same[0], len(same)) for same in _grouped(plain, repr)]
    # Members are drawn together where that takes few cases, since a condition may test several of them.
    groups = _grouped(records, lambda record: repr(_flat_part(record, own)))
    if len(groups) > _MAX_JOINT_CASES:
        groups = _grouped(records, lambda record: repr([key for key in own.keys if key in record]))
    for same in groups:
        keys = [key for key in own.keys if key in same[0]]
        options.append(
            (
                {key: recipe_for([each[key] for each in same], own.keys[key], depth + 1) for key in keys},
                len(same),
            )
        )
    if lists:
        elements = [element for each in lists for element in each]
        counts = one_of([(len(same[0]), len(same)) for same in _grouped(lists, len)])
        recipe = (
            {"listOf": recipe_for(elements, own.item or Shape(), depth + 1), "count": counts}
            if elements
            else []
        )
        options.append((recipe, len(lists)))
    return one_of(options)


def one_of(options: list[tuple[Any, int]]) -> Any:
    """Of values with their weights."""
    if len(options) == 1:
        return options[0][0]
    options.sort(key=lambda option: (0, option[0]) if type(option[0]) in (int, float) else (1, -option[1]))
    return {"oneOf": [value for value, _ in options], "weights": [weight for _, weight in options]}


def _grouped(values: Sequence[Any], key: Callable[[Any], object]) -> list[list[Any]]:
    groups = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return list(groups.values())


def _flat_part(record: dict[str, Any], shape: Shape) -> dict[str, Any]:
    present = {key: record[key] for key in shape.keys if key in record}
    return {
        key: ... if isinstance(value, dict | list) else _stand_in(value, shape.keys[key].own)
        for key, value in present.items()
    }


def _stand_in(value: Any, shape: Shape) -> Any:
    if value is None or shape.kind in ("file", "password"):
        return None
    if isinstance(value, bool):
        return value and steers(shape)
    if value in shape.choices or value in shape.constants:
        return value
    if shape.choices:
        return shape.choices[0]
    if isinstance(value, str):
        return _text_like(value, shape)
    if shape.guess == "number" or shape.constants:
        return _rounded(value, [each for each in shape.constants if type(each) in (int, float)])
    usual = max(1, math.floor(shape.bounds.get("minimum", shape.bounds.get("exclusiveMinimum", 0))) + 1)
    return 0 if shape.guess and not value else min(usual, shape.bounds.get("maximum", usual))


def _rounded(value: float, constants: list[float]) -> float:
    rounded = type(value)(float(f"{value:.2g}"))
    for constant in constants:
        if (rounded - constant) * (value - constant) <= 0:
            step = 1 if type(value) is type(constant) is int else abs(constant) / 1000 or 0.001
            rounded = round(constant + (step if value > constant else -step), 9)
    return int(rounded) if rounded == int(rounded) and abs(rounded) < 2**53 else rounded


def _text_like(value: str, shape: Shape) -> Any:
    if shape.guess == "number":
        try:
            return _rounded(seconds(value), [each for each in shape.constants if type(each) in (int, float)])
        except InvalidInput:
            pass  # It is compared as text.
    folded = value.strip().lower()
    found = [each for each in dict.fromkeys(filter(_is_text, shape.constants)) if each.lower() in folded]
    if not value or folded in map(str.lower, found):
        return next((each for each in found if each.lower() == folded), "")
    # The constants stand at the start, inside or at the end, as they did.
    first = [each for each in found if folded.startswith(each.lower())][:1]
    last = [each for each in found if folded.endswith(each.lower())][:1]
    words = [*first, _TEXT, *(f"{each} {_TEXT}" for each in found if each not in first + last), *last]
    text, bounds = " ".join(words), shape.bounds
    if (near := int(bounds.get("nearLength", 0))) > 0:
        length = min(max(len(value), near - 1), near + 1)
        text = text.ljust(length, ".")[:length]
    return text.ljust(int(bounds.get("minLength", 0)), ".")[: int(bounds.get("maxLength", len(text) + 1_000))]


def _is_text(constant: Any) -> bool:
    return isinstance(constant, str) and bool(constant)
