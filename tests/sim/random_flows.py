"""Flows that nobody would draw: any activities, forked, joined and looped at random."""

import json
from random import Random

from tests.sim.support import FLOWS
from trioflow import DefinitionError, FlowText
from trioflow.definition.reading.documents import Document
from trioflow.runtime.opening import Project
from trioflow.sim.scenario.plan import Plan

OPERATIONS = ["RETURN", "WITHDRAW", "DELEGATE_H2H", "DELEGATE_H2T"]
PAYING_CHILDREN = [
    {"config": {"flow": "bill", "input": {"amount": "{{ v }}"}}},
    {
        "subMode": "EACH",
        "config": {"flow": "bill", "items": [1, "{{ v }}", 1], "input": {"amount": "{{ item }}"}},
    },
    {"subMode": "LOOP", "config": {"flow": "bill", "until": "index > 1", "input": {"amount": "{{ index }}"}}},
]


def random_plan(seed):
    """The first flow from this seed that passes the checks."""
    dice = Random(seed)
    while True:
        flow = {"id": "random", "variables": {"v": {"type": "number", "default": 0}}, **_graph(dice, "", 7)}
        flow["guards"] = {"maxBackward": 2, "maxGlobalBackward": 4}
        try:
            project = Project(
                [FlowText("random", json.dumps(flow)), FLOWS / "part.yaml", FLOWS / "bill.yaml"],
                FLOWS / "skills.py",
            )
        except DefinitionError:
            continue
        return Plan(project, Document("scenario", {"instances": 1}), FLOWS)


def _graph(dice, prefix, most):
    inner = [_activity(dice, f"{prefix}a{index}", not prefix) for index in range(dice.randint(2, most))]
    activities = [{"id": f"{prefix}start", "type": "START"}, *inner, {"id": f"{prefix}end", "type": "END"}]
    ids, edges = [each["id"] for each in activities], {}
    for index in range(len(ids) - 1):
        edges[dice.randrange(max(index - 2, 0), index + 1), index + 1] = None
        for _ in range(dice.choice((1, 1, 2))):
            edges[index, dice.randrange(index + 1, min(index + 4, len(ids)))] = None
    routes = [{"from": ids[source], "to": ids[target]} for source, target in edges]
    for index, activity in enumerate(inner, 1):
        own = [route for route in routes if route["from"] == activity["id"]]
        before = [ids[source] for source, target in edges if target == index]
        if len(before) > 1 and (join := dice.choice((None, None, "ARRIVING", "ALL", "EACH", 1, 2))):
            activity["join"] = join
        if activity["type"] == "HUMAN" and dice.random() < 0.5:
            activity["config"]["operations"] = [*OPERATIONS, "SPECIAL_SEND"]
            activity["config"]["specialTargets"] = [dice.choice(ids[index + 1 :])]
        if activity["type"] in ("HUMAN", "SUBPROCESS") or "skill" in activity.get("config", ()):
            _branch(dice, activity, own, routes, ids[1 : index + 1])
    return {"activities": activities, "routes": routes}


def _branch(dice, activity, own, routes, earlier):
    value = "output.data.n" if activity["type"] == "HUMAN" else "output.n"
    for route in own[1:]:
        route |= dice.choice(({}, {"when": f"{value} > 5"}, {"onError": True}))
    if dice.random() < 0.3:
        own[0]["when"] = f"{value} < 6"
    if dice.random() < 0.25:
        how = dice.choice(({"when": f"{value} == 5"}, {"when": f"{value} >= 5"}, {"onError": True}))
        routes.insert(0, {"from": activity["id"], "to": dice.choice(earlier), "backward": True, **how})
        if "when" in how:
            routes[0]["rework"] = dice.choice((None, True, False))
    if dice.random() < 0.2:
        activity["set"] = [
            {"variable": "v", "op": dice.choice(("assign", "add")), "value": f"{{{{ {value} }}}}"}
        ]


def _activity(dice, name, may_nest):
    form = {
        "prompt": "?",
        "fields": {"n": {"type": "number"}},
        "operations": OPERATIONS,
        "delegateSkill": "decide",
    }
    strategy = dice.choice(("SCENE_DRIVE", "CRITICAL_PAUSE"))
    amount = dice.choice((100, "{{ v | int }}"))
    kinds = [
        {"type": "TASK", "config": {"skill": "work"}, "retry": {"attempts": 2}},
        {"type": "TASK", "config": {"skill": "work", "idempotent": False}},
        {"type": "TASK", "config": {"skill": "pay", "input": {"amount": amount}}, "retry": {"attempts": 2}},
        {"type": "TASK", "config": {"skill": "pay", "input": {"amount": amount}}},
        {"type": "SUBPROCESS", **dice.choice(PAYING_CHILDREN), "retry": {"attempts": dice.choice((1, 2))}},
        {"type": "TASK", "subMode": "PASS"},
        {"type": "HUMAN", "subMode": "FORM", "config": form},
        {"type": "HUMAN", "subMode": "FORM", "config": form},
        {"type": "HUMAN", "subMode": "FORM", "config": form, "timeout": "1m", "retry": {"attempts": 2}},
        {"type": "SUBPROCESS", "config": {"flow": "part", "input": {"size": dice.choice((1, 200))}}},
        {"type": "AGENT_EVENT", "subMode": dice.choice(("WAIT", "LISTEN")), "config": {"event": name}},
        {
            "type": "LLM_AGENT",
            "config": {
                "prompt": "?",
                "tools": [
                    {"skill": "send", "confirm": True},
                    {"flow": dice.choice(("part", "bill"))},
                    {"skill": "pay"},
                ],
            },
        },
    ]
    if may_nest and dice.random() < 0.12:
        config = {"humanStrategy": strategy, **_graph(dice, f"{name}_", 4)}
        return {"id": name, "type": "SCENE_GROUP", "config": config, **dice.choice(({}, {"timeout": "2h"}))}
    return {"id": name, **dice.choice(kinds)}
