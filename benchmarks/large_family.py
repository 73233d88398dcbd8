"""A command on a waiting family with 10,000 open children, beside one with 100.

The family is an EACH whose children all wait at once, and it is durable. A figure is the median of the
commands after the first, which reads the family into memory. Every command goes through Python to the root's
id, so the reply to an answer lists every child and every open task. Over HTTP that reply must be encoded and
sent whole, so an answer is also timed to the id of the task's own instance, whose reply is short.
"""

import statistics
import time
from collections.abc import Iterator
from functools import partial

import urllib3

import trioflow
from benchmarks.support.measure import Options, Row, expect, medians
from benchmarks.support.served import ask, serving
from benchmarks.support.workloads import flow_text, line_flow, measured

COMMANDS = 20
_EACH = {
    "id": "each",
    "type": "SUBPROCESS",
    "subMode": "EACH",
    "config": {"flow": "child", "items": "{{ items }}", "concurrency": 10_000},
}
_NUMBERED = _EACH | {"config": _EACH["config"] | {"input": {"number": "{{ item }}"}}}
MAIN, NUMBERING = (line_flow([each], variables={"items": {"type": "array"}}) for each in (_EACH, _NUMBERED))
_OWN_NAME = line_flow(
    [{"id": "wait", "type": "AGENT_EVENT", "config": {"event": "go-{{ number }}"}}],
    "child",
    variables={"number": {"type": "number"}},
)
_ASK = {"id": "ask", "type": "HUMAN", "config": {"prompt": "Go on?"}, "timeout": "1d"}
_STUCK = flow_text(
    [{"id": "sort", "type": "TASK", "subMode": "PASS"}],
    [("start", "sort"), {"from": "sort", "to": "end", "when": "sorted"}],
    "child",
    variables={"sorted": {"type": "boolean", "default": False}},
)


async def _answer(engine, family, state, number: int, operation="SEND", **arguments) -> int:
    reply = await family.operate(operation, confirm_id=state.tasks[number].confirm_id, **arguments)
    return len(reply.children) - len(reply.tasks)


async def _signal(engine, family, state, number: int) -> int:
    return number + await engine.signal("go", instance_id=state.children[number].process_inst_id)


async def _signal_by_name(engine, family, state, number: int) -> int:
    return number + await engine.signal(f"go-{number}", instance_id=family.id)


async def _answer_and_recall(engine, family, state, number: int) -> int:
    confirm_id = state.tasks[-1 - number].confirm_id
    await family.operate("SEND", confirm_id=confirm_id)
    reply = await family.operate("WITHDRAW", confirm_id=confirm_id, recall=True)
    return number + (reply.tasks[-1].activity_id == "ask")


_RECALLABLE = _ASK | {"config": {"prompt": "Go on?", "operations": ["SEND", "WITHDRAW"]}}
KINDS = {
    "An answer, with a deadline on each task,": (line_flow([_ASK], "child"), _answer),
    "An answer to an escalation": (
        _STUCK,
        partial(_answer, operation="INTERVENE_EXCEPTION", variables={"sorted": True}),
    ),
    "An answer and its recall": (
        line_flow([_RECALLABLE, _ASK | {"id": "next"}], "child"),
        _answer_and_recall,
    ),
    "A signal": (
        line_flow([{"id": "wait", "type": "AGENT_EVENT", "config": {"event": "go"}}], "child"),
        _signal,
    ),
    "A signal to the root, by a child's own name,": (_OWN_NAME, _signal_by_name),
}


async def command_ms(engine: trioflow.Engine, children: int, command, clock=time.perf_counter) -> float:
    family = await engine.start("main", {"items": list(range(children))})
    waiting = 0
    async for event in family.events():
        waiting += event.event_type in ("human_confirm", "guard_escalation") or (
            event.event_type == "flow_hook" and event.stage == "onRegistered"
        )
        if waiting == children:
            break
    state, waits = await family.state(), []
    for number in range(min(COMMANDS, children - 1) + 1):
        began = clock()
        ended = await command(engine, family, state, number)
        waits.append(clock() - began)
        expect("the commands that took effect", ended, number + 1)
    return statistics.median(waits[1:]) * 1000


def _python_ms(child, command, children: int) -> float:
    return measured([NUMBERING if child is _OWN_NAME else MAIN, child], command_ms, children, command)


def _http_ms(children: int, to_root: bool) -> float:
    with serving(MAIN, line_flow([_ASK], "child")) as server:
        start = {"flowId": "main", "variables": {"items": list(range(children))}}
        root, waits = ask(server, "/v1/instances", start)["processInstId"], []
        deadline = time.monotonic() + 120
        while len(tasks := ask(server, f"/v1/instances/{root}")["tasks"]) < children:
            expect("that the children come to wait", time.monotonic() < deadline, True)
        for task in tasks[: min(COMMANDS, children - 1) + 1]:
            url = f"{server.url}/v1/instances/{root if to_root else task['processInstId']}/operations"
            began = time.perf_counter()
            reply = urllib3.request("POST", url, json={"operation": "SEND", "confirmId": task["confirmId"]})
            waits.append(time.perf_counter() - began)
            expect("the status", reply.status, 200)
        expect("the open tasks", len(ask(server, f"/v1/instances/{root}")["tasks"]), children - len(waits))
    return statistics.median(waits[1:]) * 1000


def run(options: Options) -> Iterator[Row]:
    few, many = max(2, options.sized(100)), max(2, options.sized(10_000))
    ways = {title: partial(_python_ms, child, command) for title, (child, command) in KINDS.items()} | {
        "An answer over HTTP to the child": partial(_http_ms, to_root=False),
        "An answer over HTTP to the root": partial(_http_ms, to_root=True),
    }
    for title, way in ways.items():
        figures = medians({"few": partial(way, few), "many": partial(way, many)}, options.rounds)
        title = f"{title} among {many:,} open children"
        yield Row(title, figures["many"], "ms", f"among {few:,}", figures["few"], at_most=5)
