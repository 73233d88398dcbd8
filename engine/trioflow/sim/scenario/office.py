"""A scenario's pools and arrivals, checked and set on the calendar."""

from collections.abc import Callable, Collection
from datetime import UTC, date, datetime, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from trioflow.definition.durations import seconds
from trioflow.definition.expressions.compiling import (
    ExpressionError,
    Names,
    compile_template,
    is_template,
    names_in,
)
from trioflow.definition.expressions.values import kind_of
from trioflow.definition.reading.documents import Document, Place
from trioflow.sim.scenario.calendars import WHOLE_DAY, Calendar, read_hours, read_profile
from trioflow.sim.scenario.recipes import ScenarioError, checked
from trioflow.sim.scenario.structs import Arrivals, PoolScenario, Scenario
from trioflow.sim.virtual.machine import EPOCH_MS
from trioflow.variables import check_timezone

_YEARS = range(1971, 3000)


class PoolPlan(NamedTuple):
    size: int
    calendar: Calendar | None = None
    priority: Callable[[Names], float] | None = None
    cost_per_hour: float | None = None


class Office:
    """Mistakes are reported to the document. `names` are those that a priority may read."""

    def __init__(self, document: Document, scenario: Scenario, names: Collection[str]) -> None:
        self._document, self._names = document, names
        arrivals = scenario.arrivals or Arrivals()
        pools = {
            name: each if isinstance(each, PoolScenario) else PoolScenario(size=each)
            for name, each in scenario.pools.items()
        }
        zones = {arrivals.timezone, *(each.timezone for each in pools.values())}
        self._named_zones = sorted(filter(None, zones))
        self.start_ms = EPOCH_MS
        """What the engine's clock shows when the simulation begins."""
        self.arrivals: Calendar | None = None
        self._read_arrivals(arrivals)
        self.pools = {name: self._pool(("pools", name), each) for name, each in pools.items()}

    def _zone(self, place: Place, name: str | None) -> tzinfo:
        """A zone that is left out is the one that the scenario names elsewhere."""

        def read() -> tzinfo:
            if name is None and len(self._named_zones) > 1:
                raise ValueError(
                    f"give a `timezone`, since the scenario has {' and '.join(self._named_zones)}"
                )
            if (meant := name or next(iter(self._named_zones), None)) is None:
                return UTC
            check_timezone(meant)
            return ZoneInfo(meant)

        return checked(self._document, (*place, "timezone"), read) or UTC

    def _read_arrivals(self, arrivals: Arrivals) -> None:
        document, place, by_hour = self._document, ("arrivals",), arrivals.by_hour
        if checked(document, (*place, "per"), lambda: seconds(arrivals.per)) == 0:
            document.report((*place, "per"), "this must be longer than zero")
        if arrivals.rate is None and (by_hour or arrivals.by_weekday):
            document.report(place, "`byHour` and `byWeekday` are factors on a `rate`, so give one")
        if not (by_hour or arrivals.by_weekday or arrivals.start or arrivals.timezone):
            return
        zone = self._zone(place, arrivals.timezone)
        if (start := arrivals.start) is not None:
            self.start_ms = checked(document, (*place, "start"), lambda: _start_ms(start, zone)) or EPOCH_MS
        if not isinstance(by_hour, dict) and len(by_hour) != 24:
            document.report(
                (*place, "byHour"), f"a list has a factor for each of 24 hours, not {len(by_hour)}"
            )
        elif by_hour or arrivals.by_weekday:
            hours = (
                by_hour if isinstance(by_hour, dict) else {str(at): each for at, each in enumerate(by_hour)}
            )
            if week := checked(document, place, lambda: read_profile(hours, arrivals.by_weekday)):
                self.arrivals = Calendar(week, zone, self.start_ms / 1000)

    def _pool(self, place: Place, written: PoolScenario) -> PoolPlan:
        document, hours, calendar = self._document, written.hours, None
        if hours is not None or written.holidays or written.timezone:
            zone = self._zone(place, written.timezone)
            week = (
                [[WHOLE_DAY]] * 7
                if hours is None
                else checked(document, (*place, "hours"), lambda: read_hours(hours))
            )
            holidays = checked(document, (*place, "holidays"), lambda: [*map(_date, written.holidays)])
            calendar = Calendar(week or (), zone, self.start_ms / 1000, holidays or ())
        text, at = written.priority, (*place, "priority")
        priority = None if text is None else checked(document, at, lambda: self._priority(at, text))
        return PoolPlan(written.size, calendar, priority, written.cost_per_hour)

    def _priority(self, place: Place, text: str) -> Callable[[Names], float]:
        document, template = self._document, text.strip() if is_template(text) else "{{ " + text + " }}"
        evaluate = compile_template(template)
        for name in sorted(names_in(template).difference(self._names)):
            document.report_unknown(place, "name", name, self._names)

        def priority(names: Names) -> float:
            try:
                value = evaluate(names)
                if isinstance(value, int | float):
                    return value
                problem = f"a priority must be a number, or true or false, and `{text}` is {kind_of(value)}"
            except ExpressionError as error:
                problem = str(error)
            raise ScenarioError(f"{document.name}:{document.lines.get(place, 1)}: {problem}")

        return priority


def _date(text: str) -> date:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(f"{text!r:.40} is not a date written as 2027-12-25") from None


def _start_ms(text: str, zone: tzinfo) -> int:
    try:
        start = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(f"{text!r:.40} is not a date or time written as 2027-03-26 09:00") from None
    if start.year not in _YEARS:
        raise ValueError(f"the year must be from {_YEARS[0]} to {_YEARS[-1]}")
    return round((start if start.tzinfo else start.replace(tzinfo=zone)).timestamp() * 1000)
