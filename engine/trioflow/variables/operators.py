"""What each operator of an update makes of the current value. Nothing is changed in place."""

import operator
from typing import Any

from trioflow.definition.structs import UpdateOperator
from trioflow.variables.values import VariableError, as_number, fit, kind_of, tidy_number

_ARITHMETIC = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}


def operate(op: UpdateOperator, current: Any, value: Any) -> Any:
    if op == "assign":
        return value
    if op == "clear":
        return type(current)() if type(current) in (list, dict, str) else None
    if op == "append":
        return _append(current, value)
    if op == "negate" and type(current) is bool:
        return not current
    if type(current) not in (int, float):
        raise VariableError(f"`{op}` works on a number, but the current value is {kind_of(current)}")
    if op == "negate":
        return -current
    operand = as_number(value)
    if operand is None:
        raise VariableError(f"`{op}` needs a number as its value, got empty text")
    if op == "divide" and operand == 0:
        raise VariableError("cannot divide by zero")
    return tidy_number(_ARITHMETIC[op](current, operand))


def _append(current: Any, value: Any) -> Any:
    if current is None or type(current) is list:
        return [*(current or ()), value]
    if type(current) is str:
        return current + (fit(value, "string") or "")
    raise VariableError(f"`append` works on a list or text, but the current value is {kind_of(current)}")
