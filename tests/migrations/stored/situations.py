"""Instances left in every kind of position, and what trioflow 0.1.0 showed and did for each.

With 0.1.0 installed, `python -m tests.migrations.stored.situations` writes format-1-situations.zip: a data
folder, the PostgreSQL schema that has the same rows, and `seen.json`.
"""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import trio

import trioflow
from tests.support import PASS, child, event, flow, group, human, sets, special, work
from trioflow.events.encoding import decode_events
from trioflow.sim.model import SimulatedModel
from trioflow.sim.model_script import load_script

ARCHIVE = Path(__file__).parent / "format-1-situations.zip"
PAY = work(skill="pay", amount=5)
SLOW = work(skill="pay", amount=5, slow=True)
AGENT = {"type": "LLM_AGENT", "config": {"prompt": "Work.", "tools": [{"skill": "work"}]}}
EITHER = "if output.action == 'yes'"


class Situation(NamedTuple):
    """Moves are parted by semicolons: `a`, `a SEND action=yes`, `a RECALL`, `- PAUSE` or `ping SIGNAL`."""

    routes: str
    activities: dict
    before: str
    after: str
    more: dict = {}  # noqa: RUF012
    variables: dict | None = None


def people(names):
    return {name: human() for name in names.split()}


REVIEWED = "start > ask > pay > check > end", people("ask check") | {"pay": PAY}
JUMPING = (
    "start > a, b > j > pay > t > end",
    people("b t") | {"a": special("pay"), "j": PASS, "pay": PAY},
)
STUCK = (
    f"start > a, b; a > pay {EITHER}; a > end2 else; b > pay > t > end",
    people("b t") | {"a": human("yes", "no"), "pay": PAY},
)
GROUPED = (
    "start > g > check > end",
    {"g": group("start2 > a > pay > b > end2", people("a b") | {"pay": PAY}), "check": human()},
)
SITUATIONS = {
    "finished": Situation(*REVIEWED, "ask; check", ""),
    "paid": Situation(*REVIEWED, "ask", "check RETURN target=ask; ask; check"),
    "sent_back": Situation(*REVIEWED, "ask; check RETURN target=ask", "ask; check"),
    "recallable": Situation("start > a > b > end", people("a b"), "a; a RECALL; a", "a RECALL; a; b"),
    "jumped": Situation(*JUMPING, "a SPECIAL_SEND target=pay", "t RETURN target=a; a; b; t"),
    "jump_undone": Situation(*JUMPING, "a SPECIAL_SEND target=pay; t RETURN target=a", "b; a; t"),
    "half_joined": Situation(*JUMPING, "a", "b; t"),
    "stuck": Situation(*STUCK, "a SEND action=no; b", "pay; t"),
    "stuck_sent_back": Situation(
        *STUCK, "a SEND action=no; b", "pay INTERVENE_EXCEPTION target=a; a SEND action=yes; t"
    ),
    "forced": Situation(*STUCK, "a SEND action=no; b; pay", "t"),
    "stuck_jumped": Situation(*STUCK, "a SEND action=no; b; pay INTERVENE_EXCEPTION target=t", "t"),
    "raced": Situation(
        "start > a, b, c > pay > t > end; c > end",
        people("a b c t") | {"pay": PAY | {"join": 1}},
        "a",
        "c; t",
    ),
    "paused": Situation(*REVIEWED, "- PAUSE; ask", "- RESUME; check"),
    "paused_sent_back": Situation(*REVIEWED, "ask; - PAUSE; check RETURN target=ask", "- RESUME; ask; check"),
    "in_group": Situation(*GROUPED, "a", "b; check"),
    "past_group": Situation(*GROUPED, "a; b", "check RETURN target=b; b; check"),
    "back_in_group": Situation(*GROUPED, "a; b; check RETURN target=a", "a; b; check"),
    "listening": Situation(
        "start > listen, main; main > end; listen > a, b > pay > end2",
        people("a b main") | {"listen": event("LISTEN", event="ping"), "pay": PAY},
        "ping SIGNAL; a; b; ping SIGNAL; ping SIGNAL; a",
        "ping SIGNAL; b; b; b; a; a; main",
    ),
    "each_arrival": Situation(
        "start > a, b > pay > t > end", people("a b t") | {"pay": PAY | {"join": "EACH"}}, "a", "b; t; t"
    ),
    "children": Situation(
        "start > each > t > end",
        {"each": child("EACH", "finished", items=[1, 2, 3]), "t": human()},
        "ask; check; ask",
        "ask; check; check; t",
    ),
    "inner": Situation("start > a > end", {"a": human(assignees=["dana"])}, "", "a"),
    "outer": Situation("start > call > end", {"call": child("CALL", "inner")}, "", "a"),
    "instalments": Situation(
        "start > pay > wait; wait < pay if n < 4; wait > end else",
        {"pay": PAY | sets("n", 1, "add"), "wait": event("WAIT", event="due")},
        "due SIGNAL",
        "due SIGNAL; due SIGNAL; due SIGNAL",
        {"variables": {"n": {"default": 0}}},
    ),
    "long": Situation(
        "start > grow; grow < grow if notes | length < 30; grow > ask else; ask > end",
        {"grow": PASS | sets("notes", "x" * 500, "append") | {"maxBackward": 99}, "ask": human()},
        "",
        "ask",
        {"variables": {"notes": {"default": []}}, "guards": {"maxGlobalBackward": 99}},
    ),
    "doubled": Situation(
        f"start > a, pay, x; x > pay {EITHER}; x > r else; r > end; a, pay > j > t > end",
        people("r t")
        | {"a": special("t"), "x": human("yes", "no"), "j": PASS, "pay": SLOW | {"join": "ARRIVING"}},
        "x SEND action=no; a SPECIAL_SEND target=t; r RETURN target=x; x SEND action=yes; t RETURN target=a",
        "a; t",
    ),
    "listening_again": Situation(
        "start > g > t > end",
        {
            "g": group(
                "start2 > listen, a > end2; listen > pay > end2",
                {"listen": event("LISTEN", event="ping"), "a": human(), "pay": PAY},
            ),
            "t": human(),
        },
        "ping SIGNAL; a; t RETURN target=a; ping SIGNAL",
        "ping SIGNAL; a; t RETURN target=a; ping SIGNAL; a; t",
    ),
    "heard": Situation(
        "start > ask > listen, t; listen > a > end; t > end",
        people("ask a t") | {"listen": event("LISTEN", event="ping")},
        "ask; ping SIGNAL",
        "a; t",
    ),
    "match_won": Situation(
        "start > listen, a > pay > t > end; a > end",
        people("a t") | {"listen": event("LISTEN", event="ping"), "pay": PAY | {"join": 1}},
        "ping SIGNAL",
        "a; t",
    ),
    "repriced": Situation(
        "start > ask > pay > check > end",
        people("check")
        | {"ask": human("1", "2", "3"), "pay": work(skill="pay", amount="{{ outputs.ask.action }}")},
        "ask SEND action=1; check RETURN target=ask; ask SEND action=2",
        "check RETURN target=ask; ask SEND action=2; check",
    ),
    "tool_used": Situation(
        "start > ask > agent > check > end",
        people("ask check") | {"agent": AGENT},
        "ask",
        "check RETURN target=ask; ask; check",
    ),
    "paying_with_a_pin": Situation(
        "start > pay > t > end",
        {"pay": work(skill="pay", amount="5 with {{ pin }}", slow=True), "t": human()},
        "",
        "t RETURN target=pay; t",
        {"variables": {"pin": {"type": "password"}}},
        {"pin": "correct horse"},
    ),
    "paying": Situation("start > pay > t > end", {"pay": SLOW, "t": human()}, "", "t"),
    "paying_once": Situation(
        "start > pay > end",
        {"pay": work(skill="pay", idempotent=False, amount=5, slow=True)},
        "",
        "pay RESUME",
    ),
}
FLOWS = [flow(each.routes, each.activities, id=name, **each.more) for name, each in SITUATIONS.items()]


class Bank:
    """While it is closed, a slow payment gets no answer."""

    def __init__(self, *, is_open):
        self.is_open, self.calls = is_open, {}

    async def pay(self, ctx, amount, slow=False):
        self.calls.setdefault(ctx.process_inst_id.partition(".")[0], []).append(ctx.idempotency_key)
        if slow and not self.is_open:
            await trio.sleep_forever()
        return amount

    async def work(self, ctx):
        return await self.pay(ctx, 1)

    def options(self):
        model = SimulatedModel(load_script(ARCHIVE.with_name("model.yaml")))
        return {"skills": {"pay": self.pay, "work": self.work}, "model": model}


async def settle(engine, instance_id):
    with trio.fail_after(30):
        while instance_id in engine.host.actors:
            await trio.sleep(0.002)


async def make_move(engine, instance_id, move, key=None):
    """For an operation, this returns its arguments and its reply."""
    name, operation, *pairs = [*move.split(), "SEND"][: max(2, len(move.split()))]
    instance, arguments = engine.instance(instance_id), dict(pair.split("=") for pair in pairs)
    if operation == "SIGNAL":
        await engine.signal(name, instance_id=instance_id)
        return None
    state = await instance.state()
    if name != "-":
        tasks = state.recallable if operation == "RECALL" else state.tasks
        arguments["confirm_id"] = next(task.confirm_id for task in tasks if task.activity_id == name)
    arguments |= (
        {"operation": "WITHDRAW", "recall": True} if operation == "RECALL" else {"operation": operation}
    )
    arguments["idempotency_key"] = key
    return arguments, msgspec.to_builtins(await instance.operate(**arguments))


def moves(text):
    return [move.strip() for move in text.split(";") if move]


async def go_on(engine, instance_id, situation):
    """The open tasks' activities before each move that is left, and how the instance ends."""
    instance, asked = engine.instance(instance_id), []
    for move in moves(situation.after):
        await instance.state()
        await settle(engine, instance_id)
        asked.append(sorted(task.activity_id for task in (await instance.state()).tasks))
        await make_move(engine, instance_id, move)
    await settle(engine, instance_id)
    return {"asked": asked, "status": (await instance.state()).status}


async def shown(engine, instance_id):
    instance, events, histories = engine.instance(instance_id), [], {}
    state, reader = await instance.state(), await instance.reader()
    while reader.cursor < state.last_event_id and not reader.finished:
        events += decode_events(await reader.lines())
    steps = [each for each in events if each.event_type == "flow_step"]
    for path in sorted(
        {f"process-inst/{each.process_inst_id}/activities/{each.activity_id}" for each in steps}
    ):
        histories[path] = await engine.read_path(f"{path}/history.json")
    return json.loads(msgspec.json.encode({"state": state, "events": events, "histories": histories}))


async def _leave(engine, bank, name, situation):
    instance_id, receipts = (await engine.start(name, situation.variables)).id, []
    for number, move in enumerate(["", *moves(situation.before)]):
        if move and (receipt := await make_move(engine, instance_id, move, f"{name}-{number}")):
            receipts.append(receipt)
        with suppress(trio.TooSlowError), trio.fail_after(0.5):
            await settle(engine, instance_id)
    keys = bank.calls.get(instance_id, [])
    return {"id": instance_id, "receipts": receipts, "keys": keys, **await shown(engine, instance_id)}


async def _write(archive, scratch):
    from trioflow.store.postgres import schema

    assert schema.FORMAT_VERSION == 1, "Only trioflow 0.1.0 writes format 1."
    bank = Bank(is_open=False)
    async with trioflow.open_engine(FLOWS, archive / "data", **bank.options()) as engine:
        seen = {name: await _leave(engine, bank, name, each) for name, each in SITUATIONS.items()}
    shutil.copytree(archive / "data", scratch)
    bank = Bank(is_open=True)
    async with trioflow.open_engine(FLOWS, scratch, **bank.options()) as engine:
        for name, each in seen.items():
            each["then"] = await go_on(engine, each["id"], SITUATIONS[name])
            each["then"]["keys"] = bank.calls.get(each["id"], [])
    (archive / "seen.json").write_text(json.dumps(seen))
    (archive / "schema.sql").write_text(schema._TABLES + schema._COMMIT + schema._PRUNE + schema._MEMBERSHIP)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        trio.run(_write, Path(folder, "archive"), Path(folder, "scratch"))
        shutil.make_archive(str(ARCHIVE.with_suffix("")), "zip", Path(folder, "archive"))
