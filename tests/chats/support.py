"""A chat flow, and a model that does as each message says and records what it is sent."""

import json

import trio

from tests.support import flow, gives
from trioflow import Caller
from trioflow.core.state.messages import FunctionCall, Message, ToolCall, Turn, Usage

ANN, BOB = Caller("ann"), Caller("bob")


class Parrot:
    """`call X` has it call `lookup` with X first, and `slow …` takes `seconds`."""

    def __init__(self, seconds=10):
        self.requests, self.seconds = [], seconds

    @property
    def last(self):
        return [(each.role, each.text) for each in self.requests[-1].messages]

    async def complete(self, request, on_text, on_thinking):
        self.requests.append(request)
        last = request.messages[-1]
        if request.output_schema:
            message = Message("assistant", '{"intent": "talk"}')
        elif last.role == "user" and last.text.startswith("call "):
            call = FunctionCall("lookup", json.dumps({"what": last.text[5:]}))
            message = Message("assistant", None, (ToolCall(f"call{len(self.requests)}", call),))
        else:
            await on_text("re ")
            await trio.sleep(self.seconds if last.text.startswith("slow") else 0)
            await on_text(last.text[:60])
            message = Message("assistant", f"re {last.text[:60]}")
        return Turn(message, Usage(), "parrot")


async def lookup(ctx, what: str):
    await trio.sleep(10 if what == "slowly" else 0)
    return "x" * 5000 if what == "much" else f"{what} in {ctx.chat_id}"


SKILLS = {"lookup": lookup}


def agent(prompt="{{ message }}", **config):
    return {"type": "LLM_AGENT", "config": {"prompt": prompt, **config}}


def chat_flow(chat=None, variables=None, output="{{ [count, outputs.reply.text] }}", id="main", **config):
    """It counts its turns in a chat variable."""
    counting = {"set": [{"variable": "count", "op": "add", "value": 1}]}
    activities = {
        "reply": agent(**{"tools": [{"skill": "lookup"}], **config}) | counting,
        "end": gives(output),
    }
    variables = {"count": {"type": "number", "default": 0, "scope": "chat"}, **(variables or {})}
    return flow("start > reply > end", activities, id=id, chat=chat or {}, variables=variables)


async def say(engine, message, chat_id="c", caller=ANN, key=None, **variables):
    variables["message"] = message
    return await engine.start("main", variables, chat_id=chat_id, caller=caller, idempotency_key=key)


async def ask(engine, message, **options):
    return await (await say(engine, message, **options)).result()


async def statuses(engine, chat_id="c"):
    return [turn.status for turn in (await engine.chat(chat_id).read()).turns]


async def said(engine, chat_id="c"):
    turns = (await engine.chat(chat_id).read(limit=1000)).turns
    return [message["content"] for turn in turns for message in turn.messages]


async def until_turns_end(events, count):
    seen = []
    async for event in events:
        seen.append(event)
        if event.event_type in ("flow_completed", "flow_failed") and not (count := count - 1):
            return seen
    raise AssertionError("The stream ended.")
