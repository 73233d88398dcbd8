"""Where a comparison turns, in terms of the values that come from outside.

For `price * count > 1000` it fixes `price` at each of its own candidates, and solves for `count`.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice, product
from typing import Any

import msgspec

from trioflow.definition.expressions.operators import Budget, calculate
from trioflow.definition.expressions.values import ExpressionError
from trioflow.sim.values.candidates import Candidates
from trioflow.sim.values.scalars import is_number
from trioflow.sim.values.slots import Arithmetic, Constant, Embedded, Length, Slot, Term

Unknown = Slot | Length
_MIRRORED = {"lt": "gt", "gt": "lt", "lteq": "gteq", "gteq": "lteq", "eq": "eq", "ne": "ne"}
_MAX_SETTINGS = 6
_SECANT_STEPS = 30


class Boundaries:
    def __init__(self) -> None:
        self._open: dict[tuple[str, Term, Term], None] = {}

    def compare(self, operator: str, left: Term, right: Term) -> None:
        if isinstance(left, Slot | Length) and left == right:
            (left if isinstance(left, Slot) else left.slot).is_compared_with_itself = True
        if isinstance(left, Constant):
            operator, left, right = _MIRRORED[operator], right, left
        if isinstance(right, Constant) and isinstance(left, Slot | Length):
            _test(left, operator, right.value)
        elif isinstance(left, Embedded) and isinstance(right, Constant) and type(right.value) is str:
            _test_within(left, right.value)
        elif all(isinstance(each, Slot | Length | Arithmetic) or _is_numeral(each) for each in (left, right)):
            self._open[operator, left, right] = None

    def solve(self) -> None:
        """After all comparisons are known, since those with constants give the candidates to start from."""
        for operator, left, right in self._open:
            if isinstance(left, Slot) and isinstance(right, Slot):
                if operator not in ("eq", "ne"):
                    left.suggest(right.kind if right.schemas != [{}] else "number")
                kind = left.kind if left.guess or left.schemas != [{}] else right.kind
                left.suggest(kind)
                right.suggest(kind)
                if {left.kind, right.kind} - {"number", "integer"}:
                    _pair(operator, left, right)
                    continue
            _solve(operator, Arithmetic("-", left, right))


def _is_numeral(term: Term) -> bool:
    return isinstance(term, Constant) and is_number(term.value)


def _test(unknown: Unknown, operator: str, constant: Any) -> None:
    if isinstance(unknown, Slot):
        unknown.test(operator, constant)
    elif is_number(constant):
        unknown.slot.length_tests[operator, constant] = None


def _test_within(text: Embedded, whole: str) -> None:
    if found := re.fullmatch(f"{re.escape(text.before)}(.*){re.escape(text.after)}", whole, re.DOTALL):
        if text.slot.kind == "string":
            text.slot.test("eq", found[1])
        elif text.slot.kind in ("number", "integer"):
            with suppress(msgspec.DecodeError):
                text.slot.test("eq", msgspec.json.decode(found[1], type=int | float))


def _pair(operator: str, one: Slot, other: Slot) -> None:
    """The later one takes each value of the earlier one, and another."""
    if one is not other:
        earlier, later = sorted((one, other), key=_freedom)
        for value in Candidates(earlier).values[:_MAX_SETTINGS]:
            if value is not None:
                later.test(operator, value)
                if type(value) is str and not earlier.tests and value not in earlier.samples:
                    earlier.samples.append(value)


def _freedom(unknown: Unknown) -> tuple[bool, bool, int]:
    """Higher for one that is better to solve for: a number with no default and few tests of its own."""
    if isinstance(unknown, Length):
        return False, True, 0
    return "fallback" not in unknown.schemas[0], "enum" not in unknown.schemas[0], -len(unknown.tests)


def _solve(operator: str, difference: Arithmetic) -> None:
    unknowns = sorted(dict.fromkeys(_unknowns(difference)), key=_freedom, reverse=True)
    for unknown in unknowns:
        others = [each for each in unknowns if each != unknown]
        is_solved = False
        for values in islice(product(*map(_settings, others)), _MAX_SETTINGS):
            setting = dict(zip(others, values, strict=True))
            if (found := _root(difference, unknown, setting)) is None or (others and found[0] < 0):
                continue
            root, is_rising = found
            _test(unknown, operator if is_rising else _MIRRORED[operator], root)
            # Later tests may change the others' candidates, and the root holds only for these.
            for other, value in setting.items():
                if (
                    isinstance(other, Slot)
                    and value not in other.samples
                    and "fallback" not in other.schemas[0]
                ):
                    other.samples.append(value)
            is_solved |= _straddles(unknown, operator, root)
        if is_solved:
            return


def _straddles(unknown: Unknown, operator: str, root: float) -> bool:
    values = _settings(unknown)
    return (
        root in values if operator in ("eq", "ne") else min(values) <= root <= max(values) and len(values) > 1
    )


def _settings(unknown: Unknown) -> list[float]:
    if isinstance(unknown, Length):
        sized = (each for each in Candidates(unknown.slot).values if isinstance(each, list | str | dict))
        return list(dict.fromkeys(map(len, sized))) or [1]
    return [each for each in Candidates(unknown).values if is_number(each)] or [1]


def _unknowns(term: Term) -> Iterator[Unknown]:
    if isinstance(term, Arithmetic):
        yield from _unknowns(term.left)
        yield from _unknowns(term.right)
    elif isinstance(term, Slot | Length):
        yield term


def _root(difference: Term, unknown: Unknown, setting: Mapping[Unknown, float]) -> tuple[float, bool] | None:
    """By the secant method, with whether the difference rises there."""
    for low, high in (1.0, 2.0), (1.0, 1000.0), (0.001, 0.002):
        try:
            below = value_of(difference, {**setting, unknown: low})
            for _ in range(_SECANT_STEPS):
                above = value_of(difference, {**setting, unknown: high})
                slope = (above - below) / (high - low)
                if abs(above) < 1e-9 and slope:
                    return round(high, 6), slope > 0
                low, below, high = high, above, high - above / slope
        except (ExpressionError, ArithmeticError, TypeError):
            continue
    return None


def value_of(term: Term, setting: Mapping[Unknown, float]) -> Any:
    if isinstance(term, Arithmetic):
        return calculate(Budget(), term.sign, value_of(term.left, setting), value_of(term.right, setting))
    if isinstance(term, Slot | Length):
        return setting[term]
    return term.value if isinstance(term, Constant) else None
