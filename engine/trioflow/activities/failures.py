"""What an exception says about the call that raised it: nothing happened, it was refused, or nobody knows."""

from collections.abc import Iterator

from msgspec.structs import replace

from trioflow.activities.http.request import HttpError
from trioflow.activities.mcp.servers import McpError, McpToolError
from trioflow.activities.skills.runner import NoThread
from trioflow.core.state.jobs import Failure
from trioflow.errors import FinalError, InvalidInput, NotCalled, RetryableError
from trioflow.models.interface import ModelError


def failure_of(error: BaseException) -> Failure:
    """Of a group, the first exception names the failure, and any one can leave its outcome unknown."""
    first, *others = map(_classify_one, _leaves(error))
    return replace(first, outcome_unknown=True) if any(each.outcome_unknown for each in others) else first


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _leaves(member)
    else:
        yield error


def _classify_one(error: BaseException) -> Failure:
    kind = type(error).__name__
    # A KeyError's text is only the key.
    message = f"{kind}: {error}" if isinstance(error, KeyError) else str(error) or kind
    match error:
        case HttpError():
            wait_ms = _ms(error.retry_after_seconds)
            unknown = error.outcome_unknown
            return Failure(message, kind, error.retryable, unknown, wait_ms, refused=error.refused)
        case McpError():
            unknown, reported = error.outcome_unknown, isinstance(error, McpToolError)
            return Failure(message, kind, True, unknown, refused=error.refused, reported=reported)
        case ModelError():
            return Failure(message, "ModelError", error.retryable, False, _ms(error.retry_after_seconds))
        case NotCalled():
            return Failure(message, "InvalidInput", retryable=False)
        case FinalError():
            return Failure(message, kind, retryable=False, refused=True)
        case RetryableError() | NoThread():
            return Failure(message, kind)
    # A skill may have had its effect before the line that raised.
    return Failure(message, kind, not isinstance(error, InvalidInput), outcome_unknown=True)


def _ms(seconds: float | None) -> int:
    return round((seconds or 0) * 1000)
