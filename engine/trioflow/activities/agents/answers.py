"""Finding the JSON in a model's final answer."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from trioflow.errors import Refused
from trioflow.json_input import decode_json
from trioflow.variables import plain

_FENCE = "```"
_LANGUAGE = re.compile(r"[A-Za-z]++(?=\s*\S)")
_OBJECT_OR_ARRAY = re.compile(r"[{\[]")
_NOT_JSON = (msgspec.DecodeError, RecursionError, Refused)


def read_answer(text: str, schema: dict[str, Any]) -> tuple[Any, str | None]:
    """The answer's data, or why it does not fit."""
    from trioflow.definition.json_schema import mismatch

    try:
        data = _decode(text)
    except _NOT_JSON as error:
        # Some chat templates open the thinking themselves, so that only its closing tag is sent.
        found = _values_within(text.partition("</think>")[2]) or _values_within(text)
        if not found:
            return None, f"it is not JSON ({error})"
        data, *others = found
        # Nothing tells a draft or an example from the answer.
        if any(other != data for other in others):
            return None, "it holds more than one JSON value"
    miss = mismatch(schema, data)
    return (data, None) if miss is None else (None, miss)


def _values_within(text: str) -> list[Any]:
    """Those in fences, and an object or an array that ends the text."""
    pieces = text.split(_FENCE)
    # A string in the JSON can hold a fence of its own.
    found = _decoded([_FENCE.join(pieces[1:-1])]) or _decoded(pieces[1:-1:2])
    rest = pieces[-1] if found else text
    opening = _OBJECT_OR_ARRAY.search(rest)
    return found + _decoded([rest[opening.start() :] if opening else rest])


def _decoded(blocks: list[str]) -> list[Any]:
    values = []
    for block in blocks:
        language = _LANGUAGE.match(block)
        with suppress(*_NOT_JSON):
            values.append(_decode(block[language.end() :] if language else block))
    return values


def _decode(text: str) -> Any:
    return plain(decode_json(text))
