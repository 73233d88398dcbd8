"""Whether a turn ended well, and if not, whether another attempt could.

Providers add ways to stop faster than clients learn them, so the good endings are listed, and any other is a
failure. Each message here reads on from the words "The model NAME".
"""

import re
from typing import Any

import msgspec

from trioflow.models.interface import ModelError

_ENDINGS_WITH_CALLS = frozenset({"tool_calls", "tool_use", "function_call"})
_GOOD_ENDINGS = _ENDINGS_WITH_CALLS | {"stop", "end_turn", "stop_sequence", "eos", "eos_token", "completed"}
_FINAL_ENDINGS = {
    **dict.fromkeys(
        ("length", "max_tokens", "max_output_tokens"),
        "reached its output limit in the middle of its reply; raise `max_tokens` in its `parameters`",
    ),
    **dict.fromkeys(
        ("model_length", "model_context_window_exceeded"),
        "filled its context window in the middle of its reply",
    ),
    **dict.fromkeys(
        ("content_filter", "safety", "recitation", "prohibited_content", "blocklist", "spii", "sensitive"),
        "was stopped by its provider's content filter",
    ),
    "refusal": "refused",
}
_NO_CREDIT = frozenset({"insufficient_quota", "billing_not_active", "billing_error"})
# The codes of errors that lie in the request or the account, and so would come back at every attempt.
_LASTING = re.compile(r"invalid_|policy|context_length|content_filter|authentication|permission|not_found")


def is_good(ending: str) -> bool:
    return ending.lower() in _GOOD_ENDINGS


def require_good_ending(ending: str, *, has_calls: bool) -> None:
    if not ending:
        raise ModelError("ended its stream before its reply was finished", retryable=True)
    if reason := _FINAL_ENDINGS.get(ending.lower()):
        raise ModelError(f"{reason} ({ending})", retryable=False)
    if not is_good(ending):
        raise ModelError(f"stopped in the middle of its reply, with the reason {ending!r}", retryable=True)
    if ending.lower() in _ENDINGS_WITH_CALLS and not has_calls:
        raise ModelError("stopped to call a tool, and sent no call", retryable=True)


def failure_in_stream(error: Any) -> ModelError:
    """An error that comes after the status 200. Gateways give the status that it stands for as its code."""
    lasting = any(
        not _passing_status(int(code)) if re.fullmatch(r"4\d\d", code) else _LASTING.search(code)
        for code in _codes(error)
    )
    return ModelError(
        f"failed in the middle of its reply: {error}",
        retryable=not lasting and _NO_CREDIT.isdisjoint(_codes(error)),
    )


def worth_retrying(status: int, body: bytes, should_retry_header: str | None) -> bool:
    """OpenAI answers 429 both to a busy minute and to an empty account."""
    try:
        error = msgspec.json.decode(body, type=dict[str, Any]).get("error")
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        error = None
    if not _NO_CREDIT.isdisjoint(_codes(error)) or should_retry_header == "false":
        return False
    return should_retry_header == "true" or _passing_status(status)


def _passing_status(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500


def _codes(error: Any) -> list[str]:
    return [str(error.get(key)) for key in ("code", "type")] if isinstance(error, dict) else []
