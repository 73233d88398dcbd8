"""The features that `sweep` times. Each is a flow that takes a size, and gives it back as its result."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from benchmarks.support.workloads import COUNT, counting_step, flow_text, line_flow
from trioflow import FlowText

PASSWORD = "correct-horse-battery"
LISTED = "listed"
"""The flow whose instances wait, to be listed."""
_VARIABLES = COUNT | {
    "size": {"type": "number"},
    "value": {},
    "file": {"type": "file"},
    "key": {"type": "password"},
}
_GUARDS = dict.fromkeys(("maxBackward", "maxGlobalBackward", "maxSteps"), 100_000)
_RESULT = {"config": {"output": "{{ count }}"}}
_ASK = {"type": "HUMAN", "config": {"prompt": "Go on?"}}
_SKILLS = """
import trioflow
from benchmarks.support import workloads

one = trioflow.skill(workloads.one)


@trioflow.skill
async def look_up(order: int) -> dict:
    \"""Look an order up.\"""
    return {"order": order, "lines": [{"item": f"item {line}", "price": line} for line in range(20)]}


@trioflow.skill
async def weigh(ctx: trioflow.Context, file) -> int:
    return len(await ctx.read_file(file)) // 1024
"""


class Case(NamedTuple):
    title: str
    """With `{:,}` for the size."""
    flow: str
    usual: int
    value: Callable[[int], object] = lambda size: None
    has_password: bool = False
    has_histories: bool = False
    waits: bool = False
    """For an answer or a signal, in every round."""

    def variables(self, size: int) -> dict:
        given = {"size": size, "value": self.value(size), "key": PASSWORD if self.has_password else None}
        return {name: value for name, value in given.items() if value is not None}

    def histories(self, size: int) -> list[dict]:
        roles = ("user", "assistant") * size if self.has_histories else ()
        return [{"role": role, "content": f"Message {number}. " * 20} for number, role in enumerate(roles)]


def _records(size: int) -> list[dict]:
    return [{"id": number, "note": f"The note of record {number}. " * 3} for number in range(size)]


CASES = (
    Case("{:,} steps", "steps", 100),
    Case("{:,} steps, with a password", "steps", 100, has_password=True),
    Case("{:,} children", "children", 30, lambda size: list(range(size))),
    Case("{:,} answers", "answers", 10, waits=True),
    Case("{:,} signals", "signals", 10, waits=True),
    Case("{:,} tokens", "tokens", 300),
    Case("{:,} tokens, with a password", "tokens", 300, has_password=True),
    Case("{:,} rounds of a tool", "tools", 5),
    Case("{:,} rounds of a tool, with a password", "tools", 5, has_password=True),
    Case("A reply after {:,} exchanges", "chat", 20, has_histories=True),
    Case("A value of {:,} records", "value", 1000, _records),
    Case("A value of {:,} records, with a password", "value", 1000, _records, has_password=True),
)


def _flow(name: str, activity: dict, count: str | None = None) -> FlowText:
    """With no `count`, the activity runs `size` times."""
    update = {"op": "add", "value": 1} if count is None else {"value": "{{ " + count + " }}"}
    step = activity | {"id": "step", "set": [{"variable": "count", **update}]}
    again = [{"from": "step", "to": "step", "when": "count < size", "backward": True}] * (count is None)
    onward = {"from": "step", "to": "end", **({"otherwise": True} if again else {})}
    flow = json.loads(flow_text([step], [("start", "step"), *again, onward], name).text)
    flow["activities"][-1] |= _RESULT
    return FlowText(name, json.dumps(flow | {"variables": _VARIABLES, "guards": _GUARDS}))


def _agent(prompt: str, **config) -> dict:
    return {"type": "LLM_AGENT", "config": {"prompt": prompt, **config}}


def _flows() -> list[FlowText]:
    each = {"type": "SUBPROCESS", "subMode": "EACH", "config": {"flow": "child", "items": "{{ value }}"}}
    tools = _agent("Look up {{ size }} orders.", tools=[{"skill": "look_up"}], maxRounds=1000)
    return [
        _flow("steps", counting_step("step")),
        _flow("children", each, "output | length"),
        line_flow([counting_step("step")], "child", variables=COUNT),
        _flow("answers", _ASK),
        _flow("signals", {"type": "AGENT_EVENT", "config": {"event": "go"}}),
        _flow("tokens", _agent("Say {{ size }} words."), "(output.text | length) // 5"),
        _flow("tools", tools, "output.text | int"),
        _flow("chat", _agent("Reply."), "(histories | length) // 2"),
        _flow("value", {"type": "TASK", "subMode": "PASS"}, "value | length"),
        _flow(
            "file",
            {"type": "TASK", "config": {"skill": "weigh", "input": {"file": "{{ file[0] }}"}}},
            "output",
        ),
        line_flow([{"id": "ask", **_ASK}], LISTED),
    ]


def write_project(folder: Path) -> None:
    folder.mkdir()
    (folder / "skills.py").write_text(_SKILLS)
    for flow in _flows():
        (folder / f"{flow.name}.json").write_text(flow.text)


def model_script(sizes: Callable[[int], Iterable[int]]) -> str:
    """`sizes` gives those that are run for a usual size."""

    def of(flow: str) -> set[int]:
        return {size for case in CASES if case.flow == flow for size in sizes(case.usual)}

    def looking_up(size: int) -> list[dict]:
        calls = [{"toolCalls": [{"name": "look_up", "arguments": {"order": each}}]} for each in range(size)]
        return [*calls, {"text": str(size)}]

    replies = [{"when": f"Say {size} words", "turns": [{"text": ["word "] * size}]} for size in of("tokens")]
    replies += [{"when": f"Look up {size} orders", "turns": looking_up(size)} for size in of("tools")]
    return json.dumps({"replies": replies})
