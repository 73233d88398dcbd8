"""The console's run page in headless Chromium, on a run of 20,000 events and on one of 2,000.

There are three shapes of run: one long streamed reply, a loop of short steps, and many children. A real
server on SQLite produces the events as fast as it can while the page watches. The page's longest pause is the
longest gap between two ticks of a 4 ms timer in it, and so the most that a click or a key had to wait.
The ended run is then opened afresh, and timed until its last event is drawn. Both times the page must have
taken in every event, and must show the run's last step.
"""

import json
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.support.measure import Options, Row, Skipped, expect, scratch_folder
from tests.console.browsing import CHROMIUM, Person, button, chromium
from tests.server.process import ServerProcess

EVENTS = 20_000
SKILLS = """
import trioflow

@trioflow.skill
async def speak(ctx: trioflow.Context, tokens: int) -> None:
    for index in range(tokens):
        await ctx.token("end.\\n\\n" if index % 80 == 79 else "**bold** " if index % 9 == 8 else "word ")
"""
WATCH_PAUSES = """() => {
  let last = performance.now();
  window.longestPause = 0;
  setInterval(() => {
    const now = performance.now();
    longestPause = Math.max(longestPause, now - last);
    last = now;
  }, 4);
}"""
DRAWN_AT = """async () => {
  while (!document.querySelector(".following > .timeline > [data-notice=summary]")) {
    await new Promise(requestAnimationFrame);
  }
  await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted, 10)));
  return performance.now();
}"""

# Each shape's activity, and how many events one of its `size` rounds makes.
SHAPES: dict[str, tuple[dict[str, Any], int]] = {
    "reply": ({"type": "TASK", "config": {"skill": "speak", "input": {"tokens": "{{ size }}"}}}, 1),
    "loop": (
        {"type": "TASK", "subMode": "PASS", "set": [{"variable": "size", "op": "subtract", "value": 1}]},
        5,
    ),
    "children": (
        {"type": "SUBPROCESS", "subMode": "EACH", "config": {"flow": "child", "items": "{{ items }}"}},
        10,
    ),
}


def _write_flows(folder: Path) -> None:
    start, end = {"id": "start", "type": "START"}, {"id": "end", "type": "END"}
    flows = [{"id": "child", "activities": [start, end], "routes": [{"from": "start", "to": "end"}]}]
    for shape, (activity, _) in SHAPES.items():
        routes: list[dict[str, Any]] = [{"from": "start", "to": "go"}, {"from": "go", "to": "work"}]
        if shape == "loop":
            routes.append({"from": "work", "to": "work", "when": "size > 0", "backward": True})
        flow = {
            "id": shape,
            "variables": {"size": {"type": "number"}, "items": {"type": "array"}},
            "guards": {"maxBackward": 10**6, "maxGlobalBackward": 10**6, "maxSteps": 10**6},
            "activities": [
                start,
                {"id": "go", "type": "HUMAN", "config": {"prompt": "Go?"}},
                {"id": "work", **activity},
                end,
            ],
            "routes": [*routes, {"from": "work", "to": "end", "otherwise": shape == "loop"}],
        }
        flows.append(flow)
    for flow in flows:
        (folder / f"{flow['id']}.json").write_text(json.dumps(flow))
    (folder / "skills.py").write_text(SKILLS)


def _measure(person: Person, shape: str, events: int) -> tuple[float, float, int, int]:
    size = max(events // SHAPES[shape][1], 1)
    run_id = person.start(shape, size=size, items=[0] * size if shape == "children" else [])
    page = person.open(f"runs/{run_id}")

    def drawn_at_ms() -> float:
        moment = page.evaluate(DRAWN_AT)
        shown = page.locator(".run-timeline").get_attribute("data-last-event")
        expect("the last event shown", int(shown), person.api("GET", f"instances/{run_id}")["lastEventId"])
        return moment

    button(page, "Confirm").wait_for()
    page.evaluate(WATCH_PAUSES)
    button(page, "Confirm").click()
    drawn_at_ms()
    pause_ms = page.evaluate("longestPause")
    page.reload()
    open_ms = drawn_at_ms()
    made = person.api("GET", f"instances/{run_id}")["lastEventId"]
    expect("at least that many events", made >= events, True)
    if shape == "reply":
        expect("words shown", len(page.locator(".reply").inner_text().split()), size)
    expect("errors in the browser", person.errors, [])
    elements = page.evaluate("document.querySelectorAll('*').length")
    page.close()
    return pause_ms, open_ms, elements, made


def run(options: Options) -> Iterator[Row]:
    if CHROMIUM is None:
        raise Skipped("Chromium is not installed.")
    events = options.sized(EVENTS)
    with scratch_folder() as folder, chromium() as browser:
        _write_flows(folder)
        with ServerProcess("serve", folder, "--data", folder / "data", "--no-auth") as server:
            person = Person(browser, server.url)
            for shape in SHAPES:
                rounds = [
                    [_measure(person, shape, size) for size in (events, events // 10)]
                    for _ in range(options.rounds)
                ]
                large, small = (
                    [statistics.median(each) for each in zip(*runs, strict=True)]
                    for runs in zip(*rounds, strict=True)
                )
                name, tenth = f"Console, {shape}, {large[3]:,.0f} events", "a tenth of the events"
                yield Row(f"{name}: longest pause while live", large[0], "ms", at_most=200)
                note = f"{large[2]:,.0f} elements on the page"
                yield Row(
                    f"{name}: open the ended run", large[1], "ms", tenth, small[1], at_most=10, note=note
                )
