"""A short way to write flows, and skills that record their calls."""

import json
from contextlib import asynccontextmanager

import trio

import trioflow
from trioflow.testing import open_lab

PASS = {"type": "TASK", "subMode": "PASS"}
ALL_OPERATIONS = ["RETURN", "WITHDRAW", "DELEGATE_H2H"]


def flow(routes, activities=None, *, id="main", **more):
    """`routes` are lines like `a > b, c`, `a > b if x`, `a > b else`, `a ! b` (error) and `a < b` (back).

    `a << b` goes back as rework.
    Unless `activities` gives its type, an activity named `start…` or `end…` is that, and any other `work()`.
    """
    return trioflow.FlowText(id, json.dumps({"id": id, **level(routes, activities), **more}))


def level(routes, activities=None):
    written, names = [], {}
    for line in filter(None, map(str.strip, routes.replace(";", "\n").splitlines())):
        line, _, when = line.partition(" if ")
        words = line.removesuffix(" else").replace(", ", ",").split()
        for at in range(0, len(words) - 2, 2):
            sources, arrow, targets = words[at : at + 3]
            is_last = at == len(words) - 3
            for source in sources.split(","):
                for target in targets.split(","):
                    names |= {source: None, target: None}
                    route = {"from": source, "to": target, "onError": "!" in arrow, "backward": "<" in arrow}
                    route |= {"rework": True} if "<<" in arrow else {}
                    if is_last:
                        route |= {"when": when} if when else {"otherwise": line.endswith(" else")}
                    written.append(route)
    return {"activities": [_activity(name, activities or {}) for name in names], "routes": written}


def _activity(name, activities):
    usual = (
        {"type": "START"}
        if name.startswith("start")
        else {"type": "END"}
        if name.startswith("end")
        else work()
    )
    given = activities.get(name, {})
    return {"id": name, **(given if "type" in given else usual | given)}


def work(*, skill="work", idempotent=None, **arguments):
    return {"type": "TASK", "config": {"skill": skill, "input": arguments, "idempotent": idempotent}}


def human(*actions, **config):
    config = {"operations": ALL_OPERATIONS, **config} | ({"actions": actions} if actions else {})
    mode = "FORM" if "fields" in config else "CHOICE" if actions else "CONFIRM"
    return {"type": "HUMAN", "subMode": mode, "config": config}


def special(*targets, **config):
    return human(operations=[*ALL_OPERATIONS, "SPECIAL_SEND"], specialTargets=targets, **config)


def event(mode, **config):
    return {"type": "AGENT_EVENT", "subMode": mode, "config": config}


def child(mode="CALL", flow="child", **config):
    return {"type": "SUBPROCESS", "subMode": mode, "config": {"flow": flow, **config}}


def group(routes, activities=None, **config):
    return {"type": "SCENE_GROUP", "config": {**level(routes, activities), **config}}


def gives(output):
    return {"config": {"output": output}}


def sets(variable, value, op="assign"):
    return {"set": [{"variable": variable, "op": op, "value": value}]}


class Calls(list):
    """Of the skill `work`: the activity, the idempotency key and the attempt."""

    def __init__(self):
        self.finished = []

    @property
    def names(self):
        return [name for name, _, _ in self]

    def keys(self, activity):
        return [key for name, key, _ in self if name == activity]

    async def work(self, ctx, seconds=0, fails=0, value=None):
        self.append((ctx.activity_id, ctx.idempotency_key, ctx.attempt))
        await trio.sleep(seconds)
        if ctx.attempt <= fails:
            raise RuntimeError(f"attempt {ctx.attempt} failed")
        self.finished.append(ctx.activity_id)
        return ctx.activity_id if value is None else value


@asynccontextmanager
async def started(*flows, variables=None, caller=trioflow.Caller("admin", ("admin",)), skills={}, **options):  # noqa: B006, B008
    """An instance of the flow `main`, with the calls of its skill."""
    calls = Calls()
    async with open_lab(flows, skills={"work": calls.work, **skills}, **options) as lab:
        # Waiting for what never comes would otherwise hang. On the virtual clock this takes no time.
        with trio.fail_after(30 * 86_400):
            yield await lab.start("main", variables, caller=caller), calls


async def open_tasks(run):
    return sorted(task.activity_id for task in (await run.state()).tasks)


async def reason(run, activity):
    return (await run.task(activity)).escalation.reason_code


async def status(run):
    state = await run.state()
    return state.paused_reason or state.status


def assert_well_formed(events):
    """No gap, every step closed, and then exactly one final event of the root."""
    assert [each.seq for each in events] == list(range(1, len(events) + 1))
    phases = {each.activity_inst_id: each.phase for each in events if each.event_type == "flow_step"}
    assert set(phases.values()) <= {"completed", "failed", "cancelled"}
    finals = [e for e in events if e.event_type in ("flow_completed", "flow_failed") and not e.parent_inst_id]
    assert finals == [events[-1]]
