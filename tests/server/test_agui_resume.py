"""A resume goes on from the projection of the run that it answers, if that is still kept."""

import json
from types import SimpleNamespace

from tests.server.support import serving
from tests.support import flow, human
from trioflow_server.agui import interrupted, run
from trioflow_server.agui.interrupted import InterruptedRuns, Position

NAMES = [f"ask{number}" for number in range(4)]
NOTED = {"set": [{"variable": "notes", "op": "append", "value": "x"}]}
FLOW = flow(
    " > ".join(["start", *NAMES, "end"]) + "; start > aside > end",
    {name: human() | NOTED for name in [*NAMES, "aside"]},
    variables={"notes": {"type": "array", "default": []}},
)


async def test_a_resume_reads_only_new_events_and_says_the_same_as_one_that_reads_all(monkeypatch):
    async def post(**more):
        body = {"threadId": "t", "runId": "r", "messages": [], **more}
        text = (await server.post("/v1/agui/main", json=body)).raise_for_status().text
        return [json.loads(line[5:]) for line in text.splitlines() if line.startswith("data:")]

    read, decode = [], run.decode_events
    monkeypatch.setattr(run, "decode_events", lambda lines: read.extend(got := decode(lines)) or got)
    async with serving() as server:
        await server.engine.flows.deploy("main", FLOW.text)
        events, answered = await post(), 0
        while interrupts := events[-1]["outcome"].get("interrupts"):
            name = interrupts[-1]["id"]
            resume = [{"interruptId": name, "status": "resolved", "payload": {}}]
            read.clear()
            events = await post(resume=resume)
            assert read[0].seq == int(name.split(":")[1]) + 1
            read.clear()
            assert await post(resume=resume) == events
            assert read[0].seq == 1
            assert events[1] == {"type": "STATE_SNAPSHOT", "snapshot": {"notes": ["x"] * answered}}
            answered += 1
    assert answered == 5


def test_the_oldest_are_dropped_past_either_limit(monkeypatch):
    monkeypatch.setattr(interrupted, "_KEPT_RUNS", 3)
    monkeypatch.setattr(interrupted, "_KEPT_EVENT_BYTES", 100)
    runs = InterruptedRuns()
    for sizes, wanted in [([1, 2, 3, 4], [2, 3, 4]), ([50, 40, 30], [40, 30]), ([101], []), ([100], [100])]:
        for size in sizes * 2:
            runs.keep(Position("root", "v", size), SimpleNamespace(read_bytes=size))
        assert [size for size in sizes if runs.take(Position("root", "v", size))] == wanted
