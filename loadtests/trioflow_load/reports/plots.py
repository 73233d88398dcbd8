"""The plots of the HTML report. Where nothing was measured, a line breaks."""

from bisect import insort
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from trioflow.charts import Line, Mark, Point, line_chart
from trioflow_load.measuring.histograms import merged, percentiles_ms
from trioflow_load.measuring.monitor import Monitor
from trioflow_load.measuring.tally import TIMINGS, Tally
from trioflow_load.reports.figures import SHARES, Results

MIB = 2**20
_MOST_WINDOWS = 200
_SERVER_OUTAGES = ("kill", "freeze")
_OUTAGES = (*_SERVER_OUTAGES, "cut")
_PLOTTED = ("p50", "p95")
_LONGEST_GAP_SECONDS = 1.8
"""The monitor reads once a second, so after a longer gap a reading is missing."""


def rate_plots(results: Results) -> Iterator[str]:
    trials = sorted({each.rate: each for each in results.trials}.values(), key=lambda each: each.rate)
    highest = results.highest_rate
    marks = [] if highest is None else [Mark("highest rate", highest, highest)]

    def chart(title: str, series: Mapping[str, Line]) -> str:
        return line_chart(title, series, x_label="starts a second", marks=marks)

    for timing in ("run", "firstToken", "betweenTokens"):
        if any(timing in each.timings for each in trials):
            spreads = [(each.rate, each.timings.get(timing, {})) for each in trials]
            series = {name: [(rate, spread.get(name)) for rate, spread in spreads] for name in _PLOTTED}
            yield chart(f"{TIMINGS[timing]} (ms)", series)
    yield chart("Good runs a second", {"goodput": [(each.rate, each.goodput) for each in trials]})


def user_plots(results: Results, tally: Tally) -> Iterator[str]:
    windows = tally.windows(_MOST_WINDOWS)
    # A window is drawn at the middle of the part of it that the test covered.
    middles = [
        (max(each.start, tally.began) + min(each.stop, tally.ended)) / 2 - tally.began for each in windows
    ]

    def counted(name: str) -> Line:
        rates = (each.counts.get(name, 0) / len(seconds) for seconds, each in windows.items())
        return list(zip(middles, rates, strict=True))

    outcomes = {"completed": "completed", "failed": "failures", "cut": "cuts"}
    yield _over_time("Events a second", {"received": counted("events")}, results)
    yield _over_time("Streams a second", {label: counted(name) for label, name in outcomes.items()}, results)
    # An outage can be too short to leave a window empty.
    breaks = [((each.at + each.end) / 2, None) for each in results.faults if each.kind in _OUTAGES]
    for timing in results.timings:
        series: dict[str, list[tuple[float, float | None]]] = {name: [*breaks] for name in _PLOTTED}
        for at, window in zip(middles, windows.values(), strict=True):
            values: Sequence[float | None] = [None] * len(series)
            if parts := window.timings.get(timing):
                values = percentiles_ms(merged(parts), [SHARES[name] for name in series])
            for line, value in zip(series.values(), values, strict=True):
                insort(line, (at, value), key=lambda point: point[0])
        yield _over_time(f"{TIMINGS[timing]} (ms)", series, results)


def cost_plots(results: Results, tally: Tally, monitor: Monitor) -> Iterator[str]:
    outages = [(each.at, each.end) for each in results.faults if each.kind in _SERVER_OUTAGES]

    def in_test(points: Sequence[Point], unit: float = 1) -> list[Point]:
        during = (point for point in points if tally.began <= point[0] <= tally.ended + 1)
        return [(at - tally.began, value / unit) for at, value in during]

    def of_servers(metric: str, unit: float = 1) -> dict[str, Line]:
        readings = monitor.readings.get(metric, {})
        return {url: list(_broken(in_test(points, unit), outages)) for url, points in readings.items()}

    cpu = {url: list(_percent_busy(line)) for url, line in of_servers("process_cpu_seconds_total").items()}
    users: Counter[int] = Counter()
    for index, strains in enumerate(tally.generators, 1):
        cpu[f"generator {index}"] = [*in_test([(each.at, each.cpu_percent) for each in strains])]
        for each, following in pairwise(strains):
            users.update(dict.fromkeys(range(int(each.at), int(following.at)), each.users))
    cpu["simulated model"] = [*in_test(monitor.model_cpu_percent)]
    streams = {f"streams at {url}": line for url, line in of_servers("trioflow_open_streams").items()}
    active = "runs" if results.load and results.load.rate else "users"
    yield _over_time("CPU (% of one core)", cpu, results)
    yield _over_time(
        f"{active.title()} and open streams", {active: in_test(sorted(users.items())), **streams}, results
    )
    if monitor.has_servers:
        yield _over_time("Server memory (MiB)", of_servers("process_resident_memory_bytes", MIB), results)
        yield _over_time("Server file descriptors", of_servers("process_open_fds"), results)


def _over_time(title: str, series: Mapping[str, Line], results: Results) -> str:
    return line_chart(title, series, marks=[Mark(each.kind, each.at, each.end) for each in results.faults])


def _broken(points: Sequence[Point], outages: Sequence[Point]) -> Iterator[tuple[float, float | None]]:
    yield from points[:1]
    for (since, _), (at, value) in pairwise(points):
        if at - since > _LONGEST_GAP_SECONDS or any(since < end and start < at for start, end in outages):
            yield (since + at) / 2, None
        yield at, value


def _percent_busy(cpu_seconds: Line) -> Iterator[tuple[float, float | None]]:
    for (since, before), (at, used) in pairwise(cpu_seconds):
        # The count starts again when a server does.
        if before is None or used is None or used < before:
            yield at, None
        else:
            yield at, 100 * (used - before) / (at - since)
