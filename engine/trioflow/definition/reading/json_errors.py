"""Where typed JSON goes wrong, and why. No message quotes the text, which may hold a password."""

import json
import re
from collections import Counter
from typing import Any, NamedTuple

import msgspec

from trioflow.errors import InvalidInput
from trioflow.json_input import LoneSurrogate, decode_json

NO_COMMENTS = "JSON has no comments"
_NO_NUMBER = "it has NaN, Infinity or a number that is too large"
_TOO_DEEP = "it is nested too deeply"
_TRAILING_COMMA = re.compile(r",\s*[\]}]")


class JsonFault(NamedTuple):
    line: int
    column: int
    cause: str


def locate(error: json.JSONDecodeError) -> JsonFault:
    text, at = error.doc, error.pos
    cause = error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")
    # Python 3.13 points at a trailing comma, and earlier versions at the bracket after it.
    comma_at = text.rfind(",", 0, at + 1)
    if comma_at >= 0 and (match := _TRAILING_COMMA.match(text, comma_at)) and match.end() > at:
        at, cause = comma_at, "JSON allows no comma after the last member"
    elif text.startswith(("//", "/*", "#"), at):
        cause = NO_COMMENTS
    elif text.startswith(("'", "“", "‘"), at):
        cause = 'JSON puts text in plain double quotes, "like this"'
    elif at == len(text):
        cause = "it ends too early"
    return JsonFault(text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at), cause)


class _NotJson(InvalidInput):
    """Its syntax is wrong, as opposed to JSON that cannot be taken."""


def read_json(text: str, source: str) -> Any:
    """`source` names the file or the option in the refusal."""
    invalid, repeated = f"{source} is not valid JSON", list[str]()

    def note_repeats(members: list[tuple[str, Any]]) -> None:
        repeated.extend(key for key, count in Counter(key for key, _ in members).items() if count > 1)

    # Only the standard library's parser shows repeated keys, and tells the line and what it expected.
    try:
        json.loads(text, parse_int=str, parse_constant=int, object_pairs_hook=note_repeats)
    except json.JSONDecodeError as error:
        raise _NotJson("{}: line {}, column {}: {}".format(invalid, *locate(error))) from None
    except RecursionError:
        raise _NotJson(f"{invalid}: {_TOO_DEEP}") from None
    except ValueError:
        raise _NotJson(f"{invalid}: {_NO_NUMBER}") from None
    if repeated:
        raise InvalidInput(f"{source} has the key {repeated[0]!r} more than once")
    try:
        return decode_json(text)
    except LoneSurrogate as error:
        raise InvalidInput(f"{invalid}: {error}") from None
    except RecursionError:
        raise InvalidInput(f"{invalid}: {_TOO_DEEP}") from None
    except (msgspec.DecodeError, UnicodeError):
        raise InvalidInput(f"{invalid}: {_NO_NUMBER}") from None


def json_or_text(text: str, source: str) -> Any:
    """For a value of no declared type. Text that is no JSON at all is itself the value."""
    try:
        return read_json(text, source)
    except _NotJson:
        return text


def must_be_json(kind: str | None, text: str, file_name: str = "") -> bool:
    """For a variable's value. Other text for an array is its one element, as in `[urgent] Call back`."""
    if kind in ("array", "any") and file_name.lower().endswith(".json"):
        return True
    return kind == "object" or (kind == "array" and text.lstrip()[:1] + text.rstrip()[-1:] == "[]")
