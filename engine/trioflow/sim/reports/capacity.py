"""One capacity run, a sweep or a search: as JSON, as tables, and as one page."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import Any

from trioflow import charts
from trioflow.sim.capacity.figures import Capacity, Point, Times
from trioflow.sim.capacity.sizing import MISSED, POOL_CHOICE, Limit, meets
from trioflow.sim.reports.sheets import Sheet, as_markup, duration
from trioflow.sim.scenario.plan import UNWRITTEN, Plan

_UNITS = (("days", 86_400), ("hours", 3_600), ("minutes", 60), ("seconds", 1))
_SAMPLES = 900
_ROUGH_MARGIN = 0.15


class CapacityReport:
    def __init__(
        self,
        plan: Plan,
        parameter: str | None,
        runs: Sequence[tuple[Any, Capacity]],
        limits: Sequence[Limit],
        *,
        is_search: bool,
    ) -> None:
        """`runs` has each value of the parameter, or just one run with None. A search's values rise."""
        self.plan, self.parameter, self.runs, self.limits, self.is_search = (
            plan,
            parameter,
            runs,
            limits,
            is_search,
        )
        self.found = next(((value, run) for value, run in runs if meets(run, limits)), None)

    @property
    def has_passed(self) -> bool:
        """A search is judged by the size that it found, and otherwise every run counts."""
        judged = [self.found] if self.is_search and self.found else self.runs
        return all(
            not any(run.unmet.values()) and (not self.limits or meets(run, self.limits)) for _, run in judged
        )

    def _labelled(self) -> Iterator[tuple[str, Capacity]]:
        return ((f"{self.parameter}={value}" if self.parameter else "", run) for value, run in self.runs)

    def as_json(self) -> dict[str, Any]:
        if self.parameter is None:
            return {"passed": self.has_passed, **_json(self.runs[0][1], self.limits)}
        runs = [{"value": value, **_json(run, self.limits)} for value, run in self.runs]
        found = {"found": self.found and self.found[0]} if self.is_search else {}
        return {"passed": self.has_passed, "parameter": self.parameter, **found, "runs": runs}

    def verdicts(self) -> Iterator[tuple[str, bool]]:
        """Sentences on the limits and the expectations, each with whether it is good news."""
        runs = list(self._labelled())
        if self.is_search:
            if self.found is None:
                yield (
                    f"No size of {self.parameter} meets the limits. At most {self.runs[0][0]} are ever busy.",
                    False,
                )
            else:
                yield f"The smallest size that meets the limits is {self.parameter}={self.found[0]}.", True
                at = self.runs.index(self.found)
                runs = runs[max(at - 1, 0) : at + 1][::-1]
        elif self.parameter:
            for text in runs[0][1].unmet:
                if not any(run.unmet.get(text) for _, run in runs):
                    yield f"`{text}` holds in every run.", True
        for label, run in runs:
            when = label and f"With {label}, "
            for limit in self.limits:
                yield when + _against(limit, run), limit.measured(run) <= limit.most
            if self.limits and (
                saturated := [name for name, each in run.queues.items() if each.is_saturated]
            ):
                yield f"{when}{' and '.join(saturated)} cannot keep up, so no limit counts as met.", False
            if self.is_search and run is not runs[0][1]:
                continue
            for text, count in run.unmet.items():
                if not count and self.parameter and not self.is_search:
                    continue
                cases = f"is broken by {count:,} of" if count else "holds for all"
                yield f"{when}`{text}` {cases} {run.measured:,} instances.", not count
            for text, count in run.sometimes.items():
                yield f"{when}`{text}` is true for {count:,} of {run.measured:,} instances.", True

    def sheets(self) -> list[Sheet]:
        swept = [self.parameter] if self.parameter else []
        totals: list[Sequence[str | float]] = []
        queues: list[Sequence[str | float]] = []
        outcomes: list[Sequence[str | float]] = []
        costs: list[Sequence[str | float]] = []
        for value, run in self.runs:
            first, times = [str(value)] * len(swept), run.completion
            percentiles = map(duration, (times.p50, times.p95, times.p99))
            totals.append(
                [*first, run.arrivals_per_hour, run.throughput_per_hour, _mean(times), *percentiles]
            )
            outcomes += [[*first, *row] for row in _outcomes(run)]
            costs += [[*first, *row] for row in _costs(run)]
            for name, queue in run.queues.items():
                load: list[str | float] = [
                    name,
                    queue.size,
                    f"{queue.utilisation:.0%}",
                    queue.mean_length,
                    queue.max_length,
                ]
                queues.append([*first, *load, _mean(queue.wait), duration(queue.wait.p95)])
        return [
            Sheet(
                "Throughput and completion time",
                [*swept, "Arrive/h", "End/h", "Mean", "p50", "p95", "p99"],
                totals,
            ),
            Sheet(
                "Queues",
                [*swept, "Pool", "Size", "Busy", "Queue", "Longest", "Mean wait", "p95 wait"],
                queues,
            ),
            Sheet("Outcomes", [*swept, "Outcome", "Instances", "Share", "p50", "p95"], outcomes),
            Sheet("Cost", [*swept, "For", "Tokens in", "Tokens out", "In all", "Per instance"], costs),
        ]

    def warnings(self) -> Iterator[str]:
        for label, run in self._labelled():
            when = label and f"With {label}, "
            saturated = [name for name, queue in run.queues.items() if queue.is_saturated]
            if late := sum(run.were_late):
                yield f"{when}{late:,} instances missed a deadline, which cut their times short."
            if run.shortfall:
                yield run.shortfall if not label else f"{label}: {run.shortfall}"
            if idle := [name for name, queue in run.queues.items() if not queue.most_busy]:
                yield f"{when}{' and '.join(idle)} got no work. {POOL_CHOICE}"
            if saturated:
                yield f"{when}{' and '.join(saturated)} cannot keep up: its queue keeps growing."
            elif not self.is_search and (run.completion.margin or 0) > _ROUGH_MARGIN * run.completion.mean:
                yield f"{when}{'the' if when else 'The'} times are rough. Raise `arrivals.count`."
        model, used = self.plan.scenario.model, self.runs[0][1].models
        if model.prices and (unpriced := [name for name, use in used.items() if use.cost is None]):
            yield f"These models have no price, and are left out of the cost: {', '.join(unpriced)}."
        agents = (key for key, node in self.plan.nodes.items() if node.definition.type == "LLM_AGENT")
        uncounted = [
            self.plan.label(*key)
            for key in agents
            if not self.plan.activities.get(key, UNWRITTEN).written.tokens
        ]
        if model.prices and uncounted and not (model.tokens or model.script):
            yield f"These have no `tokens`, so their cost is far too low: {', '.join(uncounted)}."
        if instant := dict.fromkeys(name for _, run in self.runs for name in run.instant):
            yield f"These have no latency in the scenario, and took no time: {', '.join(instant)}."

    def page(self) -> str:
        runs = {label or "all instances": run for label, run in self._labelled()}
        drawn = [
            _over_time(
                "Ended within this time (%)", {label: _ended_within(run) for label, run in runs.items()}
            )
        ]
        drawn.append(
            _over_time(
                "Instances in progress", {label: _sampled(run.in_progress) for label, run in runs.items()}
            )
        )
        for pool in dict.fromkeys(name for run in runs.values() for name in run.queues):
            queues = {label: run.queues[pool] for label, run in runs.items()}
            drawn.append(
                _over_time(
                    f"Queue for {pool}", {label: _sampled(each.lengths) for label, each in queues.items()}
                )
            )
        busy = {
            label: [charts.Bar(name, 100 * queue.utilisation) for name, queue in run.queues.items()]
            for label, run in runs.items()
        }
        if any(busy.values()):
            bars = [
                charts.Bar(f"{bar.label}, {label}" if self.parameter else bar.label, bar.value)
                for label in busy
                for bar in busy[label]
            ]
            drawn.append(charts.bar_chart("Utilisation (%)", bars))
        if self.parameter:
            unit, size = _unit(max(run.completion.p95 for run in runs.values()))
            bars = [charts.Bar(label, run.completion.p95 / size) for label, run in runs.items()]
            drawn.append(charts.bar_chart(f"Completion time at p95 ({unit})", bars))
        parts = [charts.notice(text, "good" if is_good else "bad") for text, is_good in self.verdicts()]
        parts += [charts.notice(warning, "warning") for warning in self.warnings()]
        parts += [*as_markup(self.sheets()), charts.heading("Plots"), charts.plots(drawn)]
        return charts.page(f"Capacity of {self.plan.program.root.name}", self.lead, parts)

    @property
    def lead(self) -> str:
        count, each = self.runs[0][1].measured, " in each run" if self.parameter else ""
        return f"{count:,} instances measured{each}, on virtual time. ± is the 95% margin."


def _mean(times: Times) -> str:
    return duration(times.mean) + (f" ± {duration(times.margin)}" if times.margin else "")


def _unit(longest_seconds: float) -> tuple[str, int]:
    return next((unit for unit in _UNITS if longest_seconds >= 3 * unit[1]), _UNITS[-1])


def _over_time(title: str, series: Mapping[str, Sequence[Point]]) -> str:
    unit, size = _unit(max(points[-1][0] for points in series.values()))
    scaled = {label: [(x / size, y) for x, y in points] for label, points in series.items()}
    return charts.line_chart(title, scaled, x_label=unit)


def _sampled(levels: Sequence[Point]) -> list[Point]:
    """The highest level in each of many equal spans. A line between changes would slope through a night."""
    span, points, level = levels[-1][0] / _SAMPLES or 1, [], 0.0
    spans = {at: [value for _, value in each] for at, each in groupby(levels, lambda point: point[0] // span)}
    for at in range(_SAMPLES + 1):
        within = [level, *spans.get(at, ())]
        points.append((at * span, max(within)))
        level = within[-1]
    return points


def _ended_within(run: Capacity) -> list[Point]:
    return [(each, 100 * rank / run.measured) for rank, each in enumerate(sorted(run.durations), 1)]


def _against(limit: Limit, run: Capacity) -> str:
    shown = "{:.1%}".format if limit.figure == MISSED else duration
    value, margin = limit.measured(run), limit.margin(run)
    room = limit.most - value
    side = f"{shown(abs(room))} {'under' if room >= 0 else 'over'} the limit of {shown(limit.most)}"
    doubt = " That is within its margin: raise `arrivals.count`." if abs(room) < (margin or 0) else ""
    return f"{limit.figure} is {shown(value)}{f' ± {shown(margin)}' if margin else ''}, {side}.{doubt}"


def _outcomes(run: Capacity) -> Iterator[list[str | float]]:
    kinds = {
        "": run.outcomes,
        "END ": run.ends,
        "missed the deadline of ": run.missed,
        "escalated: ": run.escalations,
    }
    for prefix, counts in kinds.items():
        for name, count in counts.most_common():
            times = run.completion_by_end[name] if counts is run.ends else None
            percentiles = [duration(times.p50), duration(times.p95)] if times else ["", ""]
            yield [prefix + name, count, f"{count / run.measured:.1%}", *percentiles]


def _costs(run: Capacity) -> Iterator[list[str | float]]:
    rows = [(name, "", "", queue.cost) for name, queue in run.queues.items()]
    rows += [
        (f"model {name}", f"{use.input_tokens:,}", f"{use.output_tokens:,}", use.cost)
        for name, use in run.models.items()
    ]
    total = [("everything", "", "", run.cost)] * (sum(row[3] is not None for row in rows) > 1)
    for name, read, written, cost in rows + total:
        if cost is not None:
            yield [name, read, written, cost, cost / run.measured]


def _json(run: Capacity, limits: Sequence[Limit]) -> dict[str, Any]:
    return {
        "measured": run.measured,
        "simulatedSeconds": run.seconds,
        "steps": run.steps,
        "arrivalsPerHour": run.arrivals_per_hour,
        "throughputPerHour": run.throughput_per_hour,
        "completionSeconds": asdict(run.completion),
        "pools": {
            name: {
                "size": queue.size,
                "served": queue.served,
                "utilisation": queue.utilisation,
                "saturated": queue.is_saturated,
                "meanQueue": queue.mean_length,
                "maxQueue": queue.max_length,
                "waitSeconds": asdict(queue.wait),
                "cost": queue.cost,
            }
            for name, queue in run.queues.items()
        },
        "outcomes": dict(run.outcomes),
        "ends": dict(run.ends),
        "completionSecondsByEnd": {end: asdict(times) for end, times in run.completion_by_end.items()},
        "missedDeadlines": dict(run.missed),
        "escalations": dict(run.escalations),
        "brokenExpectations": run.unmet,
        "sometimes": run.sometimes,
        "models": {
            name: {"inputTokens": use.input_tokens, "outputTokens": use.output_tokens, "cost": use.cost}
            for name, use in run.models.items()
        },
        "cost": run.cost,
        "costPerInstance": None if run.cost is None else run.cost / run.measured,
        "limits": [
            {
                "figure": each.figure,
                "limit": each.most,
                "value": each.measured(run),
                "margin": each.margin(run),
            }
            for each in limits
        ],
        "withoutLatency": run.instant,
    }
