"""A request as JSON, for another node or for the store."""

import sys
from typing import Any

import msgspec
from msgspec.structs import replace

from trioflow.core.commands import Operate, Start
from trioflow.errors import InvalidInput
from trioflow.runtime.actor.mailbox import Request
from trioflow.variables.values import VariableError, plain


def encode_request(request: Request) -> bytes:
    """Refuses what JSON cannot hold, as its reader would have. A NaN must not arrive as null."""
    if isinstance(request, Start):
        request = replace(request, variables=_plain(request.variables), histories=_plain(request.histories))
    elif isinstance(request, Operate):
        given = request.operation
        request = replace(
            request, operation=replace(given, data=_plain(given.data), variables=_plain(given.variables))
        )
    try:
        return msgspec.json.encode(request)
    except (TypeError, UnicodeError) as error:
        raise InvalidInput(f"JSON cannot hold this request: {error}") from None


def _plain(values: Any) -> Any:
    """Limits of size are left to the reader, which names them."""
    if not isinstance(values, dict):
        return plain(values, sys.maxsize)
    checked = {}
    for name, value in values.items():
        try:
            checked[name] = plain(value, sys.maxsize)
        except VariableError as error:
            raise error.within(f"variable {name!r}") from None
    return checked


def decode_request(encoded: bytes) -> Request:
    try:
        request: Request = msgspec.json.decode(encoded, type=Request)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"That is not a request: {error}") from None
    return request
