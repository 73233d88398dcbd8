"""The plots of every report, as Chromium draws them."""

import pytest

from tests.console.browsing import CHROMIUM, chromium
from trioflow import charts
from trioflow_load.measuring.monitor import Monitor
from trioflow_load.measuring.tally import Measures, Tally
from trioflow_load.reports.figures import Results
from trioflow_load.reports.plots import cost_plots, user_plots

HOSTILE = '</script><img src=x onerror="document.title=1">'
IS_INKED = """(figure, [x, y]) => {
    const { plot } = figure;
    const [left, top] = [plot.valToPos(x, "x", true), plot.valToPos(y, "y", true)];
    const pixels = plot.ctx.getImageData(left - 1, top - 2, 3, 5).data;
    return pixels.some((red, at) => at % 4 == 0 && red < 40 && pixels[at + 2] > 150);
}"""


@pytest.fixture(scope="module")
def show(tmp_path_factory):
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    path, problems = tmp_path_factory.mktemp("plots") / "page.html", []
    with chromium() as browser:
        tab = browser.new_page()
        tab.on("pageerror", lambda error: problems.append(error))
        tab.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))

        def show(drawn):
            path.write_text(charts.page("Plots", "", [charts.plots(drawn)]), encoding="utf-8")
            tab.goto(path.as_uri())
            assert problems == []
            return tab

        yield show


def test_no_line_crosses_an_outage(show):
    tally, monitor, seconds = Tally(0, 9.9), Monitor(["http://127.0.0.1:1"]), (0, 1, 2, 7, 8, 9)
    tally.time("run", 100)
    tally.flush()
    [measures] = tally.seconds.values()
    tally.seconds = {second: Measures({}, {"run": measures.timings["run"]}) for second in seconds}
    steady = [(tick / 2, 50) for tick in range(20)]
    monitor.readings = {"process_open_fds": {"down": [(second, 100) for second in seconds], "up": steady}}
    results = Results(seconds=10, users=1, timings={"run": {}})
    tab = show([*user_plots(results, tally), *cost_plots(results, tally, monitor)])
    # The p95 is drawn over the p50, so only one of them is left for this check.
    tab.locator("figure", has_text="Whole run").get_by_text("p95").click()
    for title in ("Whole run", "descriptors"):
        figure = tab.locator("figure", has_text=title)
        assert [figure.evaluate(IS_INKED, [x, 100]) for x in (1.2, 3, 6, 8.2)] == [True, False, False, True]


def test_an_overloaded_run_leaves_room_for_the_others(show):
    queues = {"two": [(0, 0), (10, 5000)], "three": [(0, 0), (10, 12)], "four": [(0, 0), (10, 3)]}
    bars = [charts.Bar(name, line[-1][1]) for name, line in queues.items()]
    tab = show([charts.line_chart("Queue", queues), charts.bar_chart("Longest", bars)])
    for figure in tab.locator("figure").all():
        places = figure.evaluate("({ plot }) => [0, 3, 12].map((value) => plot.valToPos(value, 'y'))")
        assert min(abs(places[1] - places[0]), abs(places[2] - places[1])) > 15
        assert "logarithmic" in figure.inner_text()


def test_text_stays_text_and_the_page_carries_the_librarys_licence(show):
    marks = [charts.Mark(HOSTILE, 0, 1)]
    line = charts.line_chart(HOSTILE, {HOSTILE: [(0, 1), (1, 2)]}, x_label=HOSTILE, marks=marks)
    tab = show(
        [line, charts.bar_chart(HOSTILE, [charts.Bar(HOSTILE, 1)]), charts.line_chart("None", {"a": []})]
    )
    assert (tab.locator("canvas").count(), tab.locator("img").count()) == (2, 0)
    assert tab.locator(".u-label").last.inner_text() == HOSTILE
    assert "The MIT License" in tab.content()
