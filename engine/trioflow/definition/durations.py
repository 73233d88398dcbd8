"""Lengths of time as people write them."""

import re

from trioflow.errors import InvalidInput

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_NUMBER = r"(?:\d{1,12}(?:\.\d{1,18})?|\.\d{1,18})"
_TERM = re.compile(rf"({_NUMBER})\s*(ms|s|m|h|d)\s*")
_MAX_SECONDS = 36_500 * 86_400


def seconds(value: object) -> float:
    """Read a number of seconds, or text such as `250ms`, `30s`, `5m`, `2h`, `3d` or `1h 30m`."""
    total = _read_text(value.strip().lower()) if isinstance(value, str) else value
    if isinstance(total, bool) or not isinstance(total, int | float):
        raise InvalidInput(
            f"{value!r:.60} is not a duration; "
            "write seconds as a number, or text such as 250ms, 30s, 5m, 2h or 3d"
        )
    if not 0 <= total <= _MAX_SECONDS:
        raise InvalidInput(f"a duration lies between 0 and 100 years, and {value!r:.60} does not")
    return float(total)


def period_ms(value: object, what: str) -> int:
    """A duration that cannot be nothing. `what` names it in the error."""
    if (length := seconds(value)) < 0.001:
        raise InvalidInput(f"{what} is at least 1ms")
    return round(length * 1000)


def _read_text(text: str) -> float | None:
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(f"(?:{_TERM.pattern}){{1,5}}", text):
        return None
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _TERM.findall(text))
