"""What expressions do with JSON values, with or without Jinja: look inside them and put them into text.

A message here names kinds and keys but never quotes a value, which might be a password.
"""

from collections.abc import Mapping
from typing import Any, NoReturn
from urllib.parse import quote

import msgspec

from trioflow.definition.spelling import quoted, unknown

MAX_TEXT_CHARS = 16 * 1024 * 1024
PLAIN_TYPES = frozenset({str, int, float, bool, type(None), list, dict})
NO_ELEMENT = object()
"""The owner of a `Missing` whose key is a sentence, as for the `max` of an empty list."""
_GROUP_FIELDS = ("grouper", "list")
_MAX_KEYS_SEARCHED = 200


class ExpressionError(Exception):
    """An expression cannot be read or evaluated."""


class Missing:
    """A name or key that is not there. `default` and `is defined` accept it, and any other use fails."""

    __slots__ = ("_key", "_owner")

    def __init__(self, key: object, owner: object = ...) -> None:
        self._key = key
        self._owner = owner

    def fail(self, *_: object) -> NoReturn:
        key, owner = self._key, self._owner
        if owner is NO_ELEMENT:
            raise ExpressionError(str(key))
        if owner is ...:
            raise ExpressionError(f"{key!r} is not defined here")
        if isinstance(owner, Mapping) and isinstance(key, str):
            keys = [str(other) for other, _ in zip(owner, range(_MAX_KEYS_SEARCHED), strict=False)]
            raise ExpressionError(unknown("key", key, keys))
        if isinstance(owner, list) and isinstance(key, int):
            raise ExpressionError(f"a list of {len(owner)} has no element {key}")
        raise ExpressionError(f"cannot read {quoted(key)} from {kind_of(owner)}")

    __bool__ = __len__ = __iter__ = __contains__ = __getitem__ = __str__ = __hash__ = fail
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __pos__ = __abs__ = fail
    __add__ = __radd__ = __mod__ = __round__ = fail


def kind_of(value: object) -> str:
    match value:
        case None:
            return "null"
        case bool():
            return "a boolean"
        case int() | float():
            return "a number"
        case str():
            return "text"
        case list() | tuple():
            return "a list"
        case Missing():
            value.fail()
    return "an object"


def look_up(owner: Any, key: Any) -> Any:
    """`owner.key` and `owner[key]` alike. Python's attributes are out of reach, so `order.items` is a key."""
    try:
        return owner if type(owner) is Missing else owner[key]
    except (LookupError, TypeError):
        if type(key) is Missing:
            return key
        # `groupby` makes pairs of a key and a list, whose two halves Jinja also gives by name.
        if type(owner) is list and len(owner) == 2 and type(owner[1]) is list and key in _GROUP_FIELDS:
            return owner[_GROUP_FIELDS.index(key)]
        return Missing(key, owner)


def _as_builtin(value: object) -> object:
    if isinstance(value, Missing):
        value.fail()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    raise ExpressionError(f"{type(value).__name__} is not a JSON value")


to_json = msgspec.json.Encoder(enc_hook=_as_builtin).encode


def plain(value: Any) -> Any:
    return value if type(value) in PLAIN_TYPES else msgspec.json.decode(to_json(value))


def as_text(value: Any) -> str:
    """Text stays as it is, null is nothing, and the rest is compact JSON."""
    if type(value) is str:
        return value
    if isinstance(value, str):
        return str.__str__(value)
    return "" if value is None else to_json(value).decode()


def as_url_part(value: Any) -> str:
    if value is None:
        raise ExpressionError("null cannot be part of a URL")
    return quote(as_text(value), safe="")


def require_text_fits(size_chars: int) -> None:
    if size_chars > MAX_TEXT_CHARS:
        raise ExpressionError(f"the result would pass the limit of {MAX_TEXT_CHARS:,} characters")
