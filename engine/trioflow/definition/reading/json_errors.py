"""Where typed JSON goes wrong, and why. No message quotes the text, which may hold a password."""

import json
import re
from collections import Counter
from typing import Any, NamedTuple

import msgspec

from trioflow.errors import InvalidInput
from trioflow.json_input import LoneSurrogate, decode_json

NO_COMMENTS = "JSON has no comments"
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


def read_json(text: str, source: str) -> Any:
    """`source` names the file or the option in the refusal."""

    def refuse_repeats(members: list[tuple[str, Any]]) -> None:
        for key, count in Counter(key for key, _ in members).most_common(1):
            if count > 1:
                raise InvalidInput(f"{source} has the key {key!r} more than once")

    try:
        value = decode_json(text)
        json.loads(text, parse_int=str, object_pairs_hook=refuse_repeats)
        return value
    except LoneSurrogate as error:
        raise InvalidInput(f"{source} is not valid JSON: {error}") from None
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        pass
    # Only the standard library's parser tells the line and what it expected.
    try:
        json.loads(text, parse_int=str)
        problem = "it has NaN, Infinity or a number that is too large"
    except RecursionError:
        problem = "it is nested too deeply"
    except json.JSONDecodeError as error:
        problem = "line {}, column {}: {}".format(*locate(error))
    raise InvalidInput(f"{source} is not valid JSON: {problem}")


def json_or_text(text: str, source: str) -> Any:
    """For a value of no declared type. Text that is no JSON at all is itself the value."""
    try:
        json.loads(text, parse_int=str, parse_constant=int)
    except (ValueError, RecursionError):
        return text
    return read_json(text, source)


def must_be_json(kind: str | None, text: str, file_name: str = "") -> bool:
    """For a variable's value. Other text for an array is its one element, as in `[urgent] Call back`."""
    if kind in ("array", "any") and file_name.lower().endswith(".json"):
        return True
    return kind == "object" or (kind == "array" and text.lstrip()[:1] + text.rstrip()[-1:] == "[]")
