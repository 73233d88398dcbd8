"""Small flows, and ways to follow them while real sockets and threads are at work."""

import json
from contextlib import asynccontextmanager
from itertools import pairwise

import trio

from trioflow import FlowText
from trioflow.store.blobs import FolderBlobs
from trioflow.store.keys import load_keys
from trioflow.store.sqlite.store import open_sqlite
from trioflow.testing import open_lab

QUICK_RETRY = {"backoff": "1ms"}
PATIENCE_SECONDS = 30


def chain(*activities, id="main", result=None, routes=(), **fields):
    """The activities one after another. By default the result is the last one's output."""
    output = result or f"{{{{ outputs.{activities[-1]['id']} }}}}"
    steps = [{"id": "start", "type": "START"}, *activities]
    steps.append({"id": "end", "type": "END", "config": {"output": output}})
    links = [{"from": first["id"], "to": second["id"]} for first, second in pairwise(steps)]
    return FlowText(id, json.dumps({"id": id, "activities": steps, "routes": [*links, *routes], **fields}))


def agent(prompt="Help me.", **config):
    return {"id": "agent", "type": "LLM_AGENT", "config": {"prompt": prompt, **config}, "retry": QUICK_RETRY}


def task(skill, **given):
    return {"id": skill, "type": "TASK", "config": {"skill": skill, "input": given}}


def request(url, id="fetch", **config):
    return {"id": id, "type": "TASK", "subMode": "HTTP", "config": {"url": url, **config}}


def call(flow, **given):
    return {"id": flow, "type": "SUBPROCESS", "config": {"flow": flow, "input": given}}


def human(id="wait", mode="CONFIRM", **config):
    return {"id": id, "type": "HUMAN", "subMode": mode, "config": {"prompt": "Go on?", **config}}


async def until(run, event_type, count=1, **fields):
    """The first `count` such events. An escalation or an end that comes before them fails the test."""
    found = []
    with trio.fail_after(PATIENCE_SECONDS):
        async for event in run.instance().events():
            if event.event_type == event_type:
                found += [event] if all(getattr(event, name) == fields[name] for name in fields) else []
                if len(found) == count:
                    return found
            elif event.event_type == "guard_escalation":
                still_open = [each.confirm_id for each in (await run.state()).tasks]
                assert event.confirm_id not in still_open, event.message
    raise AssertionError(f"The run ended after {len(found)} of {count} {event_type} events")


async def result_of(run):
    await until(run, "flow_completed", process_inst_id=run.id)
    return await run.result()


def spoken(events):
    """What a page shows of some `flow_token` events: a later attempt voids its turn's earlier text."""
    turns = {}
    for event in events:
        attempt, text = turns.get(event.turn, (0, ""))
        turns[event.turn] = event.attempt, (text if attempt == event.attempt else "") + event.text
    return "".join(text for _, text in turns.values())


@asynccontextmanager
async def lab_on_disk(folder, flows, **options):
    async with open_sqlite(folder) as store:
        keys = await load_keys(store, folder)
        async with open_lab(flows, store=store, blobs=FolderBlobs(folder), keys=keys, **options) as lab:
            yield lab


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file())
