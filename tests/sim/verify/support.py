"""Small flows for the checker, written as activities and routes in a few lines."""

import re
from datetime import date
from typing import Annotated, Literal, NotRequired, TypedDict

import msgspec
from ruamel.yaml import YAML

import trioflow
from trioflow.definition.loading import FlowText
from trioflow.runtime.opening import Project
from trioflow.sim.verify.flows import verdict


class Rating(TypedDict):
    grade: Literal["a", "b"]
    stars: int
    tags: list[str]
    note: NotRequired[str]
    owner: str | None


async def work(): ...


async def rate() -> Rating: ...


async def pay(ctx: trioflow.Context, amount: float):
    return ctx.idempotency_key


async def show(ctx: trioflow.Context, amount: float):
    await ctx.step("shown")


async def order(
    count: int = 1, sizes: list[int] = (), day: date | None = None, grade: Literal["a", "b"] = "a"
): ...


async def stock(count: Annotated[float, msgspec.Meta(ge=0)]): ...


SKILLS = {
    "order": order,
    "stock": stock,
    "work": work,
    "rate": rate,
    "pay": pay,
    "show": show,
    "post": trioflow.skill(idempotent=False, name="post")(work),
}
_KINDS = {
    "pass": {"type": "TASK", "subMode": "PASS"},
    "http": {"type": "TASK", "subMode": "HTTP"},
    "ask": {"type": "HUMAN"},
    "choice": {"type": "HUMAN", "subMode": "CHOICE", "config": {"actions": ["yes", "no"]}},
    "form": {"type": "HUMAN", "subMode": "FORM"},
    "chat": {"type": "LLM_AGENT", "config": {"prompt": "Go"}},
    "intent": {"type": "LLM_AGENT", "subMode": "INTENT", "config": {"prompt": "Go"}},
    "end": {"type": "END"},
    "group": {"type": "SCENE_GROUP"},
    **{name: {"type": "END", "subMode": name} for name in ("fail", "stop")},
    **{name: {"type": "SUBPROCESS", "subMode": name} for name in ("call", "each", "loop")},
    **{name: {"type": "AGENT_EVENT", "subMode": name} for name in ("wait", "listen", "timer", "emit")},
    **{name: {"type": "TASK", "config": {"skill": name}} for name in SKILLS},
}
_OWN_KEYS = ("set", "join", "split", "timeout", "retry", "maxBackward")
_read = YAML(typ="safe").load


def flow(text, flow_id="main"):
    """`a > b > c {keys of the last route}`, `a = kind {keys}` and `key: value` of the flow, one to a line.

    `<` is a backward route and `!` an error route. An activity that is not declared is a plain skill.
    """
    top, routes, activities = {}, [], {"start": {"type": "START"}}
    for line in filter(None, map(str.strip, re.split(r"\n|;", text))):
        if found := re.match(r"(\w+) = (\w+) ?(.*)", line):
            keys, kind = _read(found[3] or "{}"), _KINDS[found[2]]
            config = kind.get("config", {}) | {k: v for k, v in keys.items() if k not in _OWN_KEYS}
            activities[found[1]] = kind | {k: keys[k] for k in _OWN_KEYS if k in keys} | {"config": config}
        elif re.match(r"\w+:", line):
            top |= _read(line)
        else:
            path, brace, keys = line.partition("{")
            words = path.split()
            for source, sign, target in zip(words[::2], words[1::2], words[2::2], strict=False):
                marks = {"backward": "<" in sign, "onError": "!" in sign}
                routes.append({"from": source, "to": target, **{k: v for k, v in marks.items() if v}})
            routes[-1] |= _read(brace + keys or "{}")
    for name in (route[side] for route in routes for side in ("from", "to")):
        activities.setdefault(name, _KINDS["end" if name.startswith("end") else "work"])
    listed = [{"id": name, **keys} for name, keys in activities.items()]
    written = {"id": flow_id, "activities": listed, "routes": routes, **top}
    return FlowText(f"{flow_id}.json", msgspec.json.format(msgspec.json.encode(written)).decode())


def project_of(text):
    """After a line `---` comes the flow `child`."""
    parts = zip(text.split("---"), ("main", "child"), strict=False)
    return Project([flow(*part) for part in parts], SKILLS)


def named(findings):
    return {f"{each['kind']} {each['activityId'] or ''}".strip() for each in findings}


def assert_stories_replay(project, report):
    for finding in report["findings"]:
        if finding["trace"]:
            played = verdict.replay(project, finding["trace"])
            assert played["steps"] == len(finding["trace"]), finding
            same = ("kind", "flowId", "activityId", "line")
            assert [finding[key] for key in same] in [
                [each[key] for key in same] for each in played["findings"]
            ]
