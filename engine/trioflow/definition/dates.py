"""Points in time as people write them: dates, time zones and cron lines."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from trioflow.errors import InvalidInput

_DATE_AND_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(?!\.).*)?")
"""`fromisoformat` alone reads 09.30 as a fraction of a second, and an offset after a date as a time."""


def zone_of(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InvalidInput(
            f"unknown timezone {name[:80]!r}; use an IANA name such as Asia/Shanghai"
        ) from None


def moment_ms(value: object, timezone: str | None) -> int:
    """Read an ISO 8601 date and time. One with no offset is in `timezone`, or else in UTC."""
    text = value.strip().upper() if isinstance(value, str) else ""
    try:
        moment = datetime.fromisoformat(text if _DATE_AND_TIME.fullmatch(text) else "")
    except ValueError:
        raise InvalidInput(
            f"{value!r:.60} is not a date and time; write such as 2030-03-01 09:00 or 2030-03-01T09:00+01:00"
        ) from None
    return round(moment.replace(tzinfo=moment.tzinfo or zone_of(timezone or "UTC")).timestamp() * 1000)


def next_cron_ms(cron: str, timezone: str, after_ms: int) -> int | None:
    """The first time after `after_ms` that the line names, or None if it names no more."""
    fields, start = cron.split(), datetime.fromtimestamp(after_ms // 60_000 * 60 - 1, zone_of(timezone))
    try:
        seconds = sorted(CronSim(cron, start).seconds)
    except CronSimError as error:
        raise InvalidInput(
            f"{cron!r:.60} is not a cron line ({str(error).lower()}); write minute, hour, day, month and "
            'weekday, such as "30 9 * * MON-FRI"'
        ) from None
    # cronsim keeps a fixed time of day from being skipped or repeated by summer time only in five fields.
    minutes = CronSim(" ".join(fields[-5:]), start)
    times = ((int(minute.timestamp()) + second) * 1000 for minute in minutes for second in seconds)
    return next((each for each in times if each > after_ms), None)
