"""How long a server asks its caller to wait before trying again."""

import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

MAX_RETRY_AFTER_SECONDS = 3600


def retry_after_seconds(headers: Mapping[str, str]) -> float:
    """`Retry-After` holds seconds or a date. Without a usable one, the wait is zero."""
    value = headers.get("retry-after", "")
    try:
        date = parsedate_tz(value)
        seconds = mktime_tz(date) - time.time() if date else float(value)
    except (ValueError, OverflowError):
        return 0
    return min(max(0.0, seconds), MAX_RETRY_AFTER_SECONDS)
