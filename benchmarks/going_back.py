"""Whether ten times the LISTEN matches, loop rounds or effects cost ten times as much.

The figures are processor time, on SQLite. Signals are sent one after another, each waiting for its reply.
"""

import time
from collections.abc import Iterator

import trio

import trioflow
from benchmarks.support.measure import Options, Row, WrongResult, expect, medians, scratch_folder
from benchmarks.support.workloads import COUNT, SKILLS, counting_step, flow_text

LISTEN = {"id": "listen", "type": "AGENT_EVENT", "subMode": "LISTEN", "config": {"event": "item"}}
UNBOUNDED = dict.fromkeys(("maxBackward", "maxGlobalBackward", "maxSteps"), 10**6)


def _human(name: str, **config) -> dict:
    return {"id": name, "type": "HUMAN", "config": config}


async def _pay(ctx: trioflow.Context, instalment: int) -> str:
    return ctx.idempotency_key


def _listening(*branch: dict, routes: list) -> trioflow.FlowText:
    routes = [("start", "listen"), ("start", "hold"), ("hold", "end"), *routes]
    return flow_text([LISTEN, _human("hold"), *branch], routes, variables=COUNT, guards=UNBOUNDED)


async def _until_task(instance: trioflow.Instance, after: int = 0):
    async for event in instance.events(after):
        if event.event_type == "human_confirm":
            return event
    raise WrongResult("the instance ended with no task")


async def _signals(engine: trioflow.Engine, count: int) -> None:
    instance = await engine.start("main")
    for number in range(count):
        expect("matches", await engine.signal("item", number, instance_id=instance.id), 1)


async def _rounds(engine: trioflow.Engine, count: int) -> None:
    """The loop runs, a person returns to before it, and it runs again."""
    instance = await engine.start("main", {"rounds": count})
    task = await _until_task(instance)
    await instance.operate("RETURN", confirm_id=task.confirm_id, target="reset")
    expect("task", (await _until_task(instance, task.seq)).activity_id, "review")
    expect("rounds", (await instance.state()).variables["count"], count)


def _loop(step: dict) -> trioflow.FlowText:
    reset = {"id": "reset", "type": "TASK", "subMode": "PASS", "set": [{"variable": "count", "value": 0}]}
    routes = [
        ("start", "reset"),
        ("reset", "step"),
        {"from": "step", "to": "step", "when": "count < rounds", "backward": True},
        {"from": "step", "to": "review", "otherwise": True},
        ("review", "end"),
    ]
    activities = [reset, step, _human("review", operations=["RETURN"])]
    return flow_text(activities, routes, variables=COUNT | {"rounds": {}}, guards=UNBOUNDED)


def _seconds(flow: trioflow.FlowText, drive, count: int) -> float:
    async def main(folder):
        async with trioflow.open_engine(flow, folder, skills=SKILLS | {"pay": _pay}) as engine:
            began = time.process_time()
            await drive(engine, count)
            return time.process_time() - began

    with scratch_folder() as folder:
        return trio.run(main, folder)


def run(options: Options) -> Iterator[Row]:
    payment = {
        "id": "step",
        "type": "TASK",
        "config": {"skill": "pay", "input": {"instalment": "{{ count }}"}},
        "set": [{"variable": "count", "op": "add", "value": 1}],
    }
    join = {"id": "join", "type": "TASK", "subMode": "PASS"}
    at_a_join = [("listen", "ask"), ("listen", "join"), ("ask", "join"), ("join", "end")]
    workloads = {
        "LISTEN matches that end at once": (_listening(routes=[("listen", "end")]), _signals),
        "LISTEN matches that wait at a join": (_listening(_human("ask"), join, routes=at_a_join), _signals),
        "loop rounds, done again after a RETURN": (_loop(counting_step("step")), _rounds),
        "payments in a loop, done again after a RETURN": (_loop(payment), _rounds),
    }
    few, many = options.sized(300), options.sized(3000)
    for name, workload in workloads.items():
        sizes = {str(size): lambda size=size, each=workload: _seconds(*each, size) for size in (few, many)}
        figures = medians(sizes, options.rounds)
        yield Row(f"{many:,} {name}", figures[str(many)], "s", f"{few:,}", figures[str(few)], at_most=12)
