"""Plain JSON values, and how one is made to fit a declared type.

No refusal here quotes the value, which may be a password that was typed into the wrong field.
"""

import math
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from trioflow.definition.structs import VariableType
from trioflow.errors import FieldError, InvalidInput, TooLarge
from trioflow.json_input import LoneSurrogate, decode_json
from trioflow.user_code import is_shutdown, text_of

MAX_VALUE_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 100

_LARGEST_NUMBER = sys.float_info.max
_NOT_FINITE = "a number must be finite, not NaN, infinite or beyond 1.8e308"
_TOO_DEEP = f"the value is nested more than {MAX_DEPTH} deep, or contains itself"
_NUMBER_TEXT = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_KINDS = {str: "text", bool: "a boolean", dict: "an object", list: "a list", type(None): "null"}


class VariableError(InvalidInput):
    code = "invalid_variable"

    def within(self, place: str) -> "VariableError":
        """The same refusal, saying where it happened."""
        return type(self)(f"{place}: {self}", errors=self.errors)


class ValueTooLarge(TooLarge, VariableError):
    code = "too_large"


class ValueRequired(VariableError):
    pass


def check_each(keys: Iterable[str], noun: str, check: Callable[[str], object]) -> None:
    """Go on past a refusal, so that one reply names every value that is wrong."""
    refusals = {}
    for key in keys:
        try:
            check(key)
        except VariableError as error:
            refusals[key] = error
    if refusals:
        errors = [
            FieldError(
                key,
                "required" if isinstance(error, ValueRequired) else "invalid",
                str(error).removeprefix(f"{noun} {key!r}: "),
            )
            for key, error in refusals.items()
        ]
        message = "; ".join(f"{noun} {each.field!r}: {each.message}" for each in errors)
        is_too_large = any(isinstance(error, ValueTooLarge) for error in refusals.values())
        raise (ValueTooLarge if is_too_large else VariableError)(message, errors=errors)


def kind_of(value: Any) -> str:
    return _KINDS.get(type(value), "a number")


def check_size(size_bytes: int, max_bytes: int) -> None:
    if size_bytes > max_bytes:
        raise ValueTooLarge(f"{size_bytes:,} bytes of JSON is over the limit of {max_bytes:,} for one value")


def plain(value: Any, max_bytes: int = MAX_VALUE_BYTES) -> Any:
    """A deep copy made only of what JSON holds, so that it is the same before and after a restart."""
    kind = type(value)
    if value is None or kind is bool:
        return value
    if kind is int or kind is float:
        return finite(value)
    # No escape makes an ASCII character longer than six bytes.
    if kind is str and value.isascii() and len(value) * 6 + 2 <= max_bytes:
        return value
    try:
        encoded = _encode(value)
        check_size(len(encoded), max_bytes)
        # The encoder writes NaN as null, so only a value with a null or many brackets needs a closer look.
        if b"null" in encoded or encoded.count(b"[") + encoded.count(b"{") > MAX_DEPTH:
            _check_members(msgspec.to_builtins(value, enc_hook=_as_builtin))
        return msgspec.json.decode(encoded)
    except RecursionError:
        raise VariableError(_TOO_DEEP) from None
    except UnicodeEncodeError:
        raise VariableError("the text has a lone surrogate, which is not valid Unicode") from None
    except (TypeError, ValueError, msgspec.MsgspecError) as error:
        raise VariableError(f"JSON cannot hold this value: {text_of(error)}") from None
    except BaseException as error:
        if type(error) in (VariableError, ValueTooLarge) or is_shutdown(error):
            raise
        # The value's own code ran, such as a property of a dataclass.
        raise VariableError(f"reading this value raised {type(error).__name__}: {text_of(error)}") from None


def _as_builtin(value: Any) -> Any:
    # Subclasses, such as Jinja's Markup and NumPy's float64.
    for builtin in (str, int, float):
        if isinstance(value, builtin):
            return str.__str__(value) if builtin is str else builtin(value)
    if hasattr(type(value), "__pydantic_serializer__"):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"it contains a {type(value).__name__}")


_encode = msgspec.json.Encoder(enc_hook=_as_builtin).encode


def _check_members(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for member in level:
            if isinstance(member, dict):
                below += member.values()
            elif isinstance(member, list | tuple):
                below += member
            elif isinstance(member, float):
                finite(member)
        if not below:
            return
        level = below
    raise VariableError(_TOO_DEEP)


def finite(number: float) -> float:
    if not abs(number) <= _LARGEST_NUMBER:
        raise VariableError(_NOT_FINITE)
    return number


def tidy_number(number: float) -> float:
    """A whole result as an integer, so that ten halved is written 5 and not 5.0."""
    finite(number)
    return int(number) if abs(number) < 2**53 and number == math.floor(number) else number


def parsed(value: Any, opening: str) -> Any:
    """What the value spells, if it is JSON text that starts with `opening`. Otherwise the value itself."""
    if type(value) is not str or not value.lstrip().startswith(opening):
        return value
    try:
        decoded = decode_json(value)
    except LoneSurrogate as error:
        raise VariableError(f"the JSON cannot be read: {error}") from None
    except (msgspec.DecodeError, RecursionError):
        return value
    _check_members(decoded)
    return decoded


def fit(value: Any, kind: VariableType, items: VariableType | None = None) -> Any:
    """Convert a plain value to a plain type, or refuse it."""
    if value is None or kind == "any":
        return value
    if kind == "array":
        value = parsed(value, "[")
        return fit_elements(value if type(value) is list else [value], items)
    return _CONVERTERS[kind](value)


def fit_elements(elements: list[Any], items: VariableType | None) -> list[Any]:
    if items is None or items == "any":
        return elements
    check_items(items)
    fitted = []
    for position, element in enumerate(elements, 1):
        try:
            fitted.append(fit(element, items))
            if fitted[-1] is None:
                raise VariableError(f"it is empty, and every element must be of type {items}")
        except VariableError as error:
            raise error.within(f"element {position}") from None
    return fitted


def check_items(items: VariableType | None) -> None:
    if items in ("file", "password"):
        raise VariableError(f"`items` cannot be {items}; declare a variable with `type: {items}` instead")


def _string(value: Any) -> str:
    return value if type(value) is str else _encode(value).decode()


def as_number(value: Any) -> float | None:
    if type(value) in (int, float):
        return finite(value)
    if type(value) is not str:
        raise VariableError(f"expected a number, got {kind_of(value)}")
    text = value.strip()
    if not text:
        return None
    if not _NUMBER_TEXT.fullmatch(text):
        raise VariableError("expected a number such as 7, 3.14 or 1e3, with no unit or comma, got other text")
    number = tidy_number(float(text))
    # A float would round a long whole number, such as an account's.
    whole_digits = text.lstrip("+-0")
    return int(math.copysign(1, number)) * int(whole_digits) if whole_digits.isdigit() else number


def _boolean(value: Any) -> bool:
    if type(value) is str and (word := value.strip().lower()) in ("true", "false"):
        return word == "true"
    if value in (0, 1):
        return bool(value)
    raise VariableError("expected true or false, or the number 1 or 0")


def _object(value: Any) -> dict[str, Any]:
    value = parsed(value, "{")
    if type(value) is not dict:
        got = "other text" if type(value) is str else kind_of(value)
        raise VariableError(f"expected an object or its JSON text, got {got}")
    return value


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "string": _string,
    "number": as_number,
    "boolean": _boolean,
    "object": _object,
}
