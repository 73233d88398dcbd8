"""Arithmetic and comparison in expressions, and the budget that every evaluation pays from.

An operation pays for the JSON size of what it reads and makes, and one that multiplies sizes is refused
before it starts. Work is counted rather than timed, so an expression fails the same way on every machine.
"""

import math
import operator
import re
from collections.abc import Callable, Iterator, MappingView
from decimal import Decimal
from typing import Any

import msgspec

from trioflow.definition.expressions.values import (
    ExpressionError,
    as_text,
    kind_of,
    require_text_fits,
    to_json,
)

STEP_COST = 64
"""One evaluated piece of an expression, in the units of the budget. A byte read or made costs one."""
ELEMENT_COST = 16
_MAX_WORK = 64 * 1024 * 1024
_MAX_INTEGER_BITS = 1024
_NUMBER_TYPES = (int, float)
_DECIMAL = re.compile(r"-?[0-9]{1,400}(?:\.[0-9]{1,400})?")
_FORMAT_FIELD = re.compile(r"%(?:\([^)]{0,100}\))?([-+ #\d.*]*)")
_FORMAT_NAME = re.compile(r"%\(([^()]{0,100})\)")

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}
ARITHMETIC_SIGNS = frozenset(_ARITHMETIC)
_ORDERINGS = {"lt": operator.lt, "lteq": operator.le, "gt": operator.gt, "gteq": operator.ge}


class Budget:
    __slots__ = ("_left",)

    def __init__(self) -> None:
        self._left = _MAX_WORK

    def spend(self, cost: int) -> None:
        self._left -= cost
        if self._left < 0:
            raise ExpressionError("this is more work than an expression may do; move it into a skill")

    def read(self, value: Any) -> None:
        """Pay for going through all of a value."""
        if type(value) is str:
            self.spend(len(value))
        elif type(value) is list or type(value) is dict:
            self.spend(len(to_json(value)) + ELEMENT_COST * len(value))

    def made(self, value: Any) -> Any:
        """Pay for a new value and give it back as plain JSON."""
        if type(value) is str:
            self.spend(len(value))
            require_text_fits(len(value))
            return value
        if type(value) in _NUMBER_TYPES:
            return _finite(value)
        if value is None or type(value) is bool:
            return value
        if isinstance(value, Iterator | MappingView | range):
            return self.collect(value)
        encoded = to_json(value)
        self.spend(len(encoded))
        return msgspec.json.decode(encoded)

    def collect(self, elements: Any) -> list[Any]:
        """Pay element by element, since each could be a reference to the same huge value."""
        collected = []
        for element in elements:
            self.spend(STEP_COST)
            collected.append(self.made(element))
        return collected


def calculate(budget: Budget, sign: str, left: Any, right: Any) -> Any:
    if type(left) in _NUMBER_TYPES and type(right) in _NUMBER_TYPES:
        if sign == "**" and abs(left) > 1 and right * math.log2(abs(left)) > _MAX_INTEGER_BITS:
            raise ExpressionError("the number is too large")
        try:
            return _finite(_ARITHMETIC[sign](left, right))
        except ZeroDivisionError:
            raise ExpressionError("division by zero") from None
        except OverflowError:
            raise ExpressionError("the number is too large") from None
    kinds = kind_of(left), kind_of(right)
    if sign == "+" and kinds in (("text", "text"), ("a list", "a list")):
        return budget.made(left + right)
    if sign == "*" and type(left) is int and kinds[1] in ("text", "a list"):
        return calculate(budget, sign, right, left)
    if sign == "*" and kinds[0] in ("text", "a list") and type(right) is int:
        require_text_fits(len(to_json(left)) * right)
        return budget.made(left * right)
    if sign == "%" and kinds[0] == "text":
        if kinds[1] == "an object" and "%(" in left:
            return budget.made(format_text(left, **right))
        return budget.made(format_text(left, *(right if isinstance(right, list) else [right])))
    advice = "; join text with ~, or convert it with | float" if "text" in kinds else ""
    raise ExpressionError(f"cannot work out {kinds[0]} {sign} {kinds[1]}{advice}")


def format_text(pattern: str, /, *values: Any, **named: Any) -> str:
    widths = " ".join(_FORMAT_FIELD.findall(pattern))
    if re.search(r"\*|\d{4}", widths):
        raise ExpressionError("a width or precision in a format has at most three digits")
    require_text_fits(sum(map(int, re.findall(r"\d+", widths))))
    if not named:
        return pattern % tuple(map(_as_argument, values))
    if values:
        raise ExpressionError("a format takes its values by position or by name, not both")
    if pattern.count("%(") != len(_FORMAT_NAME.findall(pattern)):
        raise ExpressionError("a name in a format has at most 100 characters, and no brackets")
    arguments = {name: _as_argument(value) for name, value in named.items()}
    # One name can be used any number of times.
    sizes = {name: len(str(argument)) for name, argument in arguments.items()}
    require_text_fits(sum(sizes.get(name, 0) for name in _FORMAT_NAME.findall(pattern)))
    return pattern % arguments


def _as_argument(value: Any) -> Any:
    return value if type(value) in _NUMBER_TYPES else as_text(value)


def compare(budget: Budget, name: str, left: Any, right: Any) -> bool:
    """`name` is Jinja's for the operator."""
    if type(left) in _NUMBER_TYPES and type(right) in _NUMBER_TYPES and name in _ORDERINGS:
        return bool(_ORDERINGS[name](left, right))
    if name in ("in", "notin"):
        return _contains(budget, right, left) == (name == "in")
    if type(left) is type(right):
        budget.read(right)
    if name in ("eq", "ne"):
        if left == right:
            return name == "eq"
        _refuse_spelt_number(left, right)
        return name == "ne"
    kinds = kind_of(left), kind_of(right)
    if kinds not in (("text", "text"), ("a list", "a list")):
        advice = "; convert the text with | float" if set(kinds) == {"text", "a number"} else ""
        raise ExpressionError(f"cannot order {kinds[0]} against {kinds[1]}{advice}")
    return bool(_ORDERINGS[name](left, right))


def _contains(budget: Budget, whole: Any, part: Any) -> bool:
    whole_kind, part_kind = kind_of(whole), kind_of(part)
    if whole_kind == "an object":
        if type(part) in _NUMBER_TYPES and as_text(part) in whole:
            _refuse_spelt_number(part, as_text(part))
        return isinstance(part, str) and part in whole
    if whole_kind != "a list" and (whole_kind, part_kind) != ("text", "text"):
        raise ExpressionError(f"cannot look for {part_kind} in {whole_kind}")
    budget.read(whole)
    if part in whole:
        return True
    if whole_kind == "a list":
        budget.spend(ELEMENT_COST * len(whole))
        for element in whole:
            _refuse_spelt_number(part, element)
    return False


def _refuse_spelt_number(left: Any, right: Any) -> None:
    """Refuse "123" against 123, where the answer False would be a mistake that nobody sees."""
    if _differ_only_by_spelling(left, right):
        raise ExpressionError(
            "text is compared with the very number that it spells, and the two are never equal; "
            "give both the same type, or convert one with | string, | int or | float"
        )


def _differ_only_by_spelling(left: Any, right: Any) -> bool:
    """Also true of values that are equal."""
    if type(left) is list and type(right) is list:
        return len(left) == len(right) and all(map(_differ_only_by_spelling, left, right))
    if type(left) is dict and type(right) is dict:
        return left.keys() == right.keys() and all(_differ_only_by_spelling(left[k], right[k]) for k in left)
    text, number = (left, right) if type(left) is str else (right, left)
    if type(text) is str and type(number) in _NUMBER_TYPES and _DECIMAL.fullmatch(text):
        return bool(number == (Decimal(text) if type(number) is int else float(text)))
    return bool(left == right)


def _finite(number: Any) -> Any:
    if isinstance(number, complex) or number != number:
        raise ExpressionError("the result is not a number")
    if number.bit_length() > _MAX_INTEGER_BITS if isinstance(number, int) else math.isinf(number):
        raise ExpressionError("the number is too large")
    return number
