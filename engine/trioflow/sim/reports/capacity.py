"""One capacity run or a sweep of them: as JSON, as tables, and as one page."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from trioflow import charts
from trioflow.sim.capacity.run import Capacity, Point, Times
from trioflow.sim.reports.sheets import Sheet, as_markup, duration

_UNITS = (("days", 86_400), ("hours", 3_600), ("minutes", 60), ("seconds", 1))
_ROUGH_MARGIN = 0.15


class CapacityReport:
    def __init__(self, name: str, parameter: str | None, runs: Sequence[tuple[Any, Capacity]]) -> None:
        """`runs` has each value of the swept parameter, or just one run with None."""
        self.name, self.parameter, self.runs = name, parameter, runs

    def _labelled(self) -> Iterator[tuple[str, Capacity]]:
        return ((f"{self.parameter}={value}" if self.parameter else "", run) for value, run in self.runs)

    def as_json(self) -> dict[str, Any]:
        if self.parameter is None:
            return _json(self.runs[0][1])
        return {
            "parameter": self.parameter,
            "runs": [{"value": value, **_json(run)} for value, run in self.runs],
        }

    def sheets(self) -> list[Sheet]:
        swept = [self.parameter] if self.parameter else []
        totals: list[Sequence[str | float]] = []
        queues: list[Sequence[str | float]] = []
        for value, run in self.runs:
            first, times = [str(value)] * len(swept), run.completion
            percentiles = map(duration, (times.p50, times.p95, times.p99))
            totals.append(
                [*first, run.arrivals_per_hour, run.throughput_per_hour, _mean(times), *percentiles]
            )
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
        ]

    def warnings(self) -> Iterator[str]:
        for label, run in self._labelled():
            when = label and f"With {label}, "
            saturated = [name for name, queue in run.queues.items() if queue.is_saturated]
            if saturated:
                yield f"{when}{' and '.join(saturated)} cannot keep up: the waits grow without end."
            elif (run.completion.margin or 0) > _ROUGH_MARGIN * run.completion.mean:
                yield f"{when}{'the' if when else 'The'} times are rough. Raise `arrivals.count`."
        if instant := dict.fromkeys(name for _, run in self.runs for name in run.instant):
            yield f"These have no latency in the scenario, and took no time: {', '.join(instant)}."

    def counts(self) -> dict[str, Mapping[str, int]]:
        counts: dict[str, Mapping[str, int]] = {}
        for label, run in self._labelled():
            suffix = label and f" with {label}"
            counts |= {f"Outcomes{suffix}": run.outcomes, f"Escalations{suffix}": run.escalations}
        return counts

    def page(self) -> str:
        runs = {label or "all instances": run for label, run in self._labelled()}
        drawn = [
            _over_time(
                "Ended within this time (%)", {label: run.completion_curve for label, run in runs.items()}
            )
        ]
        drawn.append(
            _over_time("Instances in progress", {label: run.in_progress for label, run in runs.items()})
        )
        for pool in dict.fromkeys(name for run in runs.values() for name in run.queues):
            queues = {label: run.queues[pool] for label, run in runs.items()}
            drawn.append(
                _over_time(f"Queue for {pool}", {label: each.lengths for label, each in queues.items()})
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
        counted = [
            (title, name, count) for title, counts in self.counts().items() for name, count in counts.items()
        ]
        parts = [charts.notice(warning, "warning") for warning in self.warnings()]
        parts += [*as_markup(self.sheets()), charts.heading("Plots"), charts.plots(drawn)]
        parts += as_markup([Sheet("Outcomes and escalations", ("", "Kind", "Times"), counted)])
        return charts.page(f"Capacity of {self.name}", self.lead, parts)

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


def _json(run: Capacity) -> dict[str, Any]:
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
            }
            for name, queue in run.queues.items()
        },
        "outcomes": dict(run.outcomes),
        "escalations": dict(run.escalations),
        "withoutLatency": run.instant,
    }
