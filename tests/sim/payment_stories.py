"""Small flows in which going back can pay twice or never, each with the faults that bring that about."""

from tests.core.work.paying import with_rework
from tests.sim.support import FLOWS
from tests.support import PASS, child, event, flow, gives, group, human, sets, work
from trioflow.definition.reading.documents import Document
from trioflow.runtime.opening import Project
from trioflow.sim.scenario.plan import Plan

REVIEW = human(operations=["RETURN"])
TOTAL = {"total": {"type": "number", "default": 0}}


def pay(amount=100, **config):
    return work(skill="pay", amount=amount, **config)


def agent(*skills):
    return {"type": "LLM_AGENT", "config": {"prompt": "Pay.", "tools": [{"skill": name} for name in skills]}}


def rounds(flow_id, until, amount=100):
    return child("LOOP", flow_id, until=until, input={"amount": amount})


CALLED = [
    flow("start > pay > end; pay ! end", {"pay": pay("{{ amount }}")}, id="bill", variables={"amount": {}}),
    flow(
        "start > pay > book > end; book ! end2",
        {"pay": pay(), "book": work(), "end2": gives("failed")},
        id="order",
    ),
]
STORIES = {
    "item_skipped": (
        flow(
            "start > add > loop > review > end",
            {
                "add": PASS | sets("total", 1, "add"),
                "loop": rounds("bill", "index + 1 >= total", "{{ total - index }}"),
                "review": REVIEW,
            },
            variables=TOTAL,
        ),
        {"going_back": 0.7},
    ),
    "round_lost": (
        flow("start > loop > end", {"loop": rounds("bill", "index == 2")}),
        {"skill_reply_lost": 0.5},
    ),
    "failure_in_a_child": (
        flow(
            "start > order; order < order if output == 'failed'; order > end else",
            {"order": child(flow="order")},
        ),
        {"skill_refuses": 0.4},
    ),
    "match_sent_back": (
        flow(
            "start > listen, keep; listen > pay > review; keep > end;"
            "review > end if output.action == 'ok'; review << listen else",
            {
                "listen": event("LISTEN", event="ping"),
                "pay": pay(),
                "review": human("ok", "redo", operations=[]),
                "keep": human(operations=[]),
            },
        ),
        {},
    ),
    "agent_sent_back": (
        flow("start > agent > review > end", {"agent": agent("work", "pay"), "review": REVIEW}),
        {"going_back": 0.5},
    ),
    "agent_sent_back_not_idempotent": (
        flow("start > agent > review > end", {"agent": agent("work", "send"), "review": REVIEW}),
        {"going_back": 0.5},
    ),
    "another_tool": (
        flow("start > agent > review > end", {"agent": agent("pay", "send"), "review": REVIEW}),
        {"going_back": 0.5},
    ),
    "payment_skipped": (
        flow(
            "start > enter > extra if output.action == 'extra'; enter > check else; extra > check;"
            "check > usual if outputs.enter.action == 'usual'; check > review else; usual > review > end",
            {
                "enter": human("usual", "extra"),
                "extra": pay(),
                "check": PASS,
                "usual": pay(),
                "review": REVIEW,
            },
        ),
        {"going_back": 0.5},
    ),
    "fallback": (
        flow("start > card > end; card ! wire > end", {"card": pay(), "wire": work(skill="send")}),
        {"skill_reply_lost": 0.5},
    ),
    "fallback_from_a_group": (
        flow(
            "start > order > end; order ! wire > end",
            {
                "order": group("start2 > card > end2", {"card": pay()}) | {"timeout": 60},
                "wire": work(skill="send"),
            },
        ),
        {"skill_reply_lost": 0.5},
    ),
    "fallback_after_rework": (
        flow(
            "start > card > review > end; card ! wire > review",
            {"card": pay(), "wire": work(skill="send"), "review": REVIEW},
        ),
        {"going_back": 0.5, "skill_refuses": 0.4},
    ),
    "fallback_after_a_race": (
        flow(
            "start > first, late; first, late > card > end; late > end; card ! wire > end",
            {
                "first": PASS,
                "late": human(operations=[]),
                "card": pay() | {"join": 1},
                "wire": work(skill="send"),
            },
        ),
        {"skill_reply_lost": 0.5},
    ),
    "notice_skipped": (
        flow(
            "start > enter > count > notice if total > 1; count > check else; notice > check;"
            "check > usual if total < 9; check > review else; usual > review > end",
            {
                "enter": human(operations=[]),
                "count": PASS | sets("total", 1, "add"),
                "notice": work(skill="send"),
                "check": PASS,
                "usual": pay(),
                "review": REVIEW,
            },
            variables=TOTAL,
        ),
        {"going_back": 0.7},
    ),
    "instalment_lost": (
        with_rework(
            flow(
                "start > pay > count; pay ! count; count < pay if total < 3; count > end else",
                {"pay": pay(), "count": PASS | sets("total", 1, "add")},
                variables=TOTAL,
            ),
            False,
        ),
        {"skill_reply_lost": 0.5},
    ),
    "tool_called_again": (flow("start > agent > end", {"agent": agent("pay")}), {"skill_reply_lost": 0.5}),
    "instalments_sent_back": (
        flow(
            "start > plan > count > pay; pay < count if total < 3; pay > review else; review > end",
            {
                "plan": PASS | sets("total", 0),
                "count": PASS | sets("total", 1, "add"),
                "pay": pay("{{ total }}"),
                "review": REVIEW,
            },
            variables=TOTAL,
            guards={"maxBackward": 20, "maxGlobalBackward": 20},
        ),
        {"going_back": 0.5},
    ),
    "payment_retried": (
        flow("start > pay > end", {"pay": pay() | {"retry": {"attempts": 3}}}),
        {"skill_reply_lost": 0.5},
    ),
    "error_route_back": (flow("start > pay > end; pay !< pay", {"pay": pay()}), {"skill_reply_lost": 0.5}),
    "error_route_back_not_idempotent": (
        flow("start > send > end; send !< send", {"send": work(skill="send")}),
        {"skill_reply_lost": 0.5},
    ),
    "redo_route": (
        flow(
            "start > enter > pay > review; review > end if output.action == 'ok'; review < enter else",
            {"enter": human(), "pay": pay(), "review": human("ok", "redo", operations=[])},
        ),
        {},
    ),
    "total_sent_back": (
        flow(
            "start > add > pay > review > end",
            {"add": PASS | sets("total", 100, "add"), "pay": pay("{{ total }}"), "review": REVIEW},
            variables=TOTAL,
        ),
        {"going_back": 0.5},
    ),
    "group_retried": (
        flow(
            "start > order > end",
            {
                "order": group(
                    "start2 > add > pay > review > end2",
                    {
                        "add": PASS | sets("total", 100, "add"),
                        "pay": pay("{{ total }}"),
                        "review": human(operations=[]),
                    },
                )
                | {"timeout": "2h", "retry": {"attempts": 2}}
            },
            variables=TOTAL,
        ),
        {},
    ),
    "password_corrected": (
        flow(
            "start > enter > pay > review > end",
            {
                "enter": human(fields={"account": {"type": "password", "required": True}}),
                "pay": pay(account="{{ outputs.enter.data.account }}"),
                "review": REVIEW,
            },
        ),
        {"going_back": 0.5},
    ),
    "retried_without_a_reply": (
        flow("start > send > end", {"send": work(skill="send") | {"retry": {"attempts": 3}}}),
        {"skill_reply_lost": 0.5},
    ),
    "skill_restored": (
        flow("start > ask > send > end", {"ask": human(operations=[]), "send": work(skill="send")}),
        {"crash_and_lose_skills": 0.2, "crash_after_skill": 0.6},
    ),
    "conflict_after_a_loop": (
        flow(
            "start > left, count; count < count if total < 2; count > right else; left, right > end",
            {
                "left": work() | sets("shared", "left"),
                "count": work() | sets("total", 1, "add"),
                "right": work() | sets("shared", "right"),
            },
            variables=TOTAL | {"shared": {"type": "string"}},
        ),
        {},
    ),
    "late_for_a_race": (
        flow(
            "start > first, late; first, late > race > end; late > end",
            {"first": PASS, "late": human(operations=[]), "race": work() | {"join": 1}},
        ),
        {},
    ),
    "matches_sent_back": (
        flow(
            "start > open > listen, keep; listen > handle > end; keep > end",
            {
                "open": PASS,
                "listen": event("LISTEN", event="ping"),
                "handle": REVIEW,
                "keep": human(operations=[]),
            },
        ),
        {"going_back": 0.4},
    ),
}


def plan_for(name):
    text, faults = STORIES[name]
    scenario = {"instances": 1, "faults": faults | {"others": 0}}
    return Plan(Project([text, *CALLED], FLOWS / "skills.py"), Document("scenario", scenario), FLOWS)
