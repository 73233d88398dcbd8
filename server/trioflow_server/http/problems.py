"""Every refusal as an RFC 9457 problem, for HTTP and the WebSocket alike."""

import logging
from http import HTTPStatus

from msgspec import Struct
from werkzeug.exceptions import HTTPException

from trioflow.definition.problems import DefinitionError, Problem
from trioflow.errors import (
    Conflict,
    FieldError,
    Forbidden,
    InvalidInput,
    NotFound,
    Overloaded,
    PreconditionFailed,
    Refused,
    TooLarge,
    Unavailable,
)

PROBLEM = "application/problem+json"
_logger = logging.getLogger("trioflow.server")


class Malformed(InvalidInput):
    """The request could not even be read."""

    code = "malformed_request"


class Unauthenticated(Refused):
    code = "unauthenticated"


class TooSlow(Refused):
    code = "request_timeout"


ERRORS: dict[int, type[Refused | Unavailable]] = {
    400: Malformed,
    401: Unauthenticated,
    403: Forbidden,
    404: NotFound,
    408: TooSlow,
    412: PreconditionFailed,  # Before the conflict of which it is a kind.
    409: Conflict,
    413: TooLarge,
    422: InvalidInput,
    429: Overloaded,
    503: Unavailable,
}


class ProblemDetails(Struct, omit_defaults=True):
    """Why a request was refused. `code` is for programs, and `detail` for people."""

    type: str
    title: str
    status: int
    detail: str
    code: str
    problems: list[Problem] = []
    errors: list[FieldError] = []


def describe(error: Exception) -> ProblemDetails:
    if isinstance(error, HTTPException) and error.code:
        status, detail, code = error.code, str(error.description), error.name.lower().replace(" ", "_")
    elif isinstance(error, Refused | Unavailable):
        status = next((status for status, kind in ERRORS.items() if isinstance(error, kind)), 409)
        detail, code = str(error), error.code
    else:
        _logger.error("A request failed.", exc_info=error)
        status, detail, code = 500, "The server failed. Its log has the cause.", "internal_error"
    found = error.problems if isinstance(error, DefinitionError) else []
    errors = error.errors if isinstance(error, Refused) else []
    return ProblemDetails("about:blank", HTTPStatus(status).phrase, status, detail, code, found, errors)
