"""`python -m tests.migrations.stored.write` archives a store in the present format, until its release."""

import shutil
import tempfile
from pathlib import Path

import trio

import trioflow
from tests.support import child, event, flow, gives, group, human, sets, work
from trioflow.sim.model import SimulatedModel
from trioflow.sim.model_script import load_script
from trioflow.store.sql.store import FORMAT_VERSION

HERE = Path(__file__).parent
PASSWORD = "correct horse"


async def open_box(ctx, link, password):
    return {
        "name": ctx.file_name(link),
        "text": (await ctx.read_file(link)).decode(),
        "fits": password == PASSWORD,
    }


async def nothing(**arguments):
    return None


SKILLS = {"open_box": open_box, "work": nothing}
BOX = {"file": {"type": "file"}, "password": {"type": "password"}, "notes": {"default": []}}
GROWING = sets("notes", "x" * 200, "append") | {"maxBackward": 99}
AGENT = {"type": "LLM_AGENT", "config": {"prompt": "Work.", "tools": [{"skill": "work", "confirm": True}]}}
FLOWS = [
    flow(
        "start > grow; grow < grow if notes | length < 60; grow > ask else; ask > open > end",
        {
            "grow": GROWING,
            "ask": human(),
            "open": work(skill="open_box", link="{{ file[0] }}", password="{{ password }}"),
            "end": gives("{{ outputs.open }}"),
        },
        id="waiting",
        variables=BOX,
        guards={"maxGlobalBackward": 99},
    ),
    flow("start > a; a > end if n", {"end": gives("{{ n }}")}, id="escalated", variables={"n": {}}),
    flow("start > a > end", {"end": gives("done")}, id="finished"),
    flow(
        "start > each, g, wait, agent, timer > join > end",
        {
            "each": child("EACH", "child", items=[1, 2]),
            "g": group("start2 > inner > end2", {"inner": human()}),
            "wait": event("WAIT", event="go"),
            "timer": event("TIMER", duration=1),
            "agent": AGENT,
            "end": gives("{{ outputs.each }} {{ outputs.wait }} {{ outputs.agent.text }}"),
        },
        id="family",
    ),
    flow("start > question > end", {"question": human(), "end": gives(1)}, id="child"),
]


def model():
    return SimulatedModel(load_script(HERE / "model.yaml"))


async def write(folder):
    async with trioflow.open_engine(FLOWS, folder, skills=SKILLS, model=model()) as engine:
        file = await engine.files.upload("合同.txt", b"terms", trioflow.Caller("admin"))
        await engine.start("waiting", {"file": [file], "password": PASSWORD})
        escalated = await engine.start("escalated")
        await escalated.operate("PAUSE", idempotency_key="pause")
        await escalated.operate("RESUME")
        await engine.start("finished", idempotency_key="once")
        await engine.start("family")
        while engine.host.actors:
            await trio.sleep(0.01)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        trio.run(write, scratch)
        shutil.make_archive(str(HERE / f"format-{FORMAT_VERSION}"), "zip", scratch)
