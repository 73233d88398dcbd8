"""A week that repeats on a local clock: a pool's working hours, or the rise and fall of arrivals.

Each stretch of a day has a factor. Work goes on at factor 1, and arrivals at their rate times the factor.
Outside the stretches nothing happens. Moments are seconds since the simulation began.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from trioflow.definition.spelling import unknown

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_FULL_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_MINUTES = 24 * 60
_DASH = r"\s*[-\u2013]\s*"
_DAYS = re.compile(rf"([a-z]+)(?:{_DASH}([a-z]+))?", re.IGNORECASE)
_CLOCK = r"([0-9]{1,2})(?::([0-5][0-9]))?"
_TIMES = re.compile(rf"{_CLOCK}{_DASH}{_CLOCK}")
_WORD = re.compile(rf"{_TIMES.pattern}|{_DAYS.pattern}|[^\s,;]+", re.IGNORECASE)
_LOOK_AHEAD_DAYS = 100 * 366
_ROUNDING_SECONDS = 0.001


class Stretch(NamedTuple):
    start: float
    end: float
    factor: float = 1


Week = Sequence[Sequence[Stretch]]
"""From Monday on, each day's stretches in minutes after its midnight. A night shift ends past 24:00."""
WHOLE_DAY = Stretch(0, _DAY_MINUTES)


def read_days(text: str) -> list[int]:
    """`Mon`, or a range such as `Mon-Fri` or `Sun-Thu`."""
    if (match := _DAYS.fullmatch(text.strip())) is None:
        raise ValueError(f"{text!r:.40} is not a day or a range of days, such as Mon or Mon-Fri")
    first, last = _weekday(match[1]), _weekday(match[2] or match[1])
    return [(first + offset) % 7 for offset in range((last - first) % 7 + 1)]


def _weekday(name: str) -> int:
    for day, full in enumerate(_FULL_NAMES):
        if len(name) >= 3 and full.startswith(name.lower()):
            return day
    raise ValueError(unknown("day", name[:40], WEEKDAYS))


def read_times(text: str) -> Stretch:
    """`09:00-17:00`, or `22:00-06:00` for a night."""
    if match := _TIMES.fullmatch(text.strip()):
        start, end = (60 * int(match[at]) + int(match[at + 1] or 0) for at in (1, 3))
        if end < start and start < 12 * 60 and end:
            raise ValueError(f"{text!r} ends before it begins; use the 24-hour clock, as in 09:00-17:00")
        if start < _DAY_MINUTES >= end != start:
            return Stretch(start, end if end > start else end + _DAY_MINUTES)
    raise ValueError(f"{text!r:.40} is not a range of times on the 24-hour clock, such as 09:00-17:00")


def read_hours(text: str) -> Week:
    """Days and then their times, any number of times: `Mon-Fri 09:00-12:00 13:00-17:00, Sat 09:00-13:00`."""
    groups: list[tuple[list[int], list[Stretch]]] = []
    for word in (match[0] for match in _WORD.finditer(text)):
        if not word[0].isalpha():
            groups = groups or [(list(range(7)), [])]
            groups[-1][1].append(read_times(word))
        elif groups and not groups[-1][1]:
            groups[-1][0].extend(read_days(word))
        else:
            groups.append((read_days(word), []))
    if not groups:
        raise ValueError("give days and times, such as Mon-Fri 09:00-17:00")
    return [
        sorted(each for days, times in groups if day in days for each in times or [WHOLE_DAY])
        for day in range(7)
    ]


def read_profile(by_hour: Mapping[str, float], by_weekday: Mapping[str, float]) -> Week:
    """An hour or a day that a mapping leaves out has the factor 0, unless the mapping is empty."""
    stretches: list[Stretch] = []
    for key, factor in by_hour.items():
        start, end, _ = read_times(f"{key}-{int(key) + 1}" if key.isdecimal() and len(key) < 3 else key)
        stretches.append(Stretch(start, min(end, _DAY_MINUTES), factor))
        if end > _DAY_MINUTES:
            stretches.append(Stretch(0, end - _DAY_MINUTES, factor))
    stretches = sorted(stretches) or [WHOLE_DAY]
    days = [(day, factor) for key, factor in by_weekday.items() for day in read_days(key)]
    if len(dict(days)) < len(days) or any(a.end > b.start for a, b in pairwise(stretches)):
        raise ValueError("`byHour` or `byWeekday` gives two factors for the same time")
    factors = [dict(days).get(day, 0 if days else 1) for day in range(7)]
    week = [
        [Stretch(*each[:2], each.factor * day) for each in stretches if each.factor * day] for day in factors
    ]
    if not any(week):
        raise ValueError("`byHour` and `byWeekday` leave no time at which an instance can arrive")
    return week


class Calendar:
    """`origin` is the Unix time at which the simulation begins. No stretch begins on a holiday."""

    def __init__(self, week: Week, zone: tzinfo, origin: float, holidays: Iterable[date] = ()) -> None:
        self._week, self._zone, self._origin, self._holidays = week, zone, origin, frozenset(holidays)
        self._of_day = lru_cache(maxsize=1_024)(self._stretches_of)

    def _stretches_of(self, day: date) -> list[Stretch]:
        midnight = datetime.combine(day, time(), self._zone)

        def moment(minutes: float) -> float:
            # Adding to a zoned time moves its clock face, so 09:00 stays 09:00 when summer time begins.
            return (midnight + timedelta(minutes=minutes)).timestamp() - self._origin

        stretches = () if day in self._holidays else self._week[day.weekday()]
        return [Stretch(moment(start), moment(end), factor) for start, end, factor in stretches]

    def _from(self, moment: float) -> Iterator[Stretch]:
        """In order, and without overlaps."""
        yesterday = datetime.fromtimestamp(self._origin + moment, self._zone).date() - timedelta(1)
        for offset in range(_LOOK_AHEAD_DAYS):
            for start, end, factor in self._of_day(yesterday + timedelta(offset)):
                if end > (start := max(start, moment)):
                    yield Stretch(start, end, factor)
                    moment = end

    def next_opening(self, moment: float) -> float:
        """The moment itself, if it lies in a stretch."""
        return next((each.start for each in self._from(moment)), math.inf)

    def after(self, moment: float, seconds: float) -> float:
        """When so many seconds of open time have passed, each counted by its factor."""
        for start, end, factor in self._from(moment):
            if seconds <= (end - start) * factor:
                return start + seconds / factor
            seconds -= (end - start) * factor
        return math.inf

    def next_arrival(self, moment: float, gap_seconds: float) -> float:
        """Work may end at closing time, but an arrival that is due then belongs to the next stretch."""
        due = self.after(moment, gap_seconds)
        if due == math.inf:
            return due
        opening = self.next_opening(due + _ROUNDING_SECONDS)
        return opening if opening > due + _ROUNDING_SECONDS else due

    @property
    def cycle_days(self) -> int:
        """After how many days the stretches repeat, holidays aside. It is 0 if all hours are alike."""
        if any(day != self._week[0] for day in self._week):
            return 7
        return 0 if [each[:2] for each in self._week[0]] == [WHOLE_DAY[:2]] else 1

    def open_seconds(self, since: float, until: float) -> float:
        total = 0.0
        for start, end, _ in self._from(since):
            if start >= until:
                break
            total += min(end, until) - start
        return total
