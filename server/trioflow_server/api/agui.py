"""Starting or resuming a run for an AG-UI client."""

import hashlib
from contextlib import suppress
from typing import Any

import msgspec
from quart import Response

from trioflow.errors import Conflict, Forbidden, InvalidInput
from trioflow.runtime.instance import Instance
from trioflow_server.agui.inputs import ResumeEntry, RunAgentInput, start_arguments
from trioflow_server.agui.interrupts import InterruptId, answer
from trioflow_server.agui.run import Run
from trioflow_server.endpoints import Call, Input, Subscription, endpoint
from trioflow_server.streams import EVENT_STREAM, event_stream


class Agent(Input):
    flow_id: str


def _key(call: Call, *parts: Any) -> str:
    """The key is stored and an answer may hold a password, so this digest depends on the secret key."""
    sealed = call.engine.vault.encrypt(msgspec.json.encode(parts), b"ag-ui", repeatable=True)
    return hashlib.sha256(sealed.encode()).hexdigest()


@endpoint("POST /v1/agui/<flowId>", http_only=True, replies={EVENT_STREAM: {}})
async def run_agent(call: Call, params: Agent, body: RunAgentInput) -> Response:
    """Run a flow as an AG-UI 1.0 agent. Its open tasks are interrupts, which `resume` answers."""
    call.service.streams.require_room()
    if body.resume:
        instance, seen, abandoned = await _resume(call, params.flow_id, body.resume)
    else:
        arguments = start_arguments(body, call.engine.flows.flow(params.flow_id).definition)
        key = call.idempotency_key or _key(call, body.thread_id, body.run_id)
        instance = await call.engine.start(
            params.flow_id, **arguments, caller=call.caller, idempotency_key=key
        )
        seen, abandoned = 0, set()
    run = Run(call, body, Subscription(instance.id, await instance.reader()), seen, abandoned)
    return event_stream(call.service.streams.server_sent(call.identity, run.frames, run.farewell))


async def _resume(call: Call, flow_id: str, entries: list[ResumeEntry]) -> tuple[Instance, int, set[str]]:
    named = {InterruptId.parse(entry.interrupt_id): entry for entry in entries}
    (root, seen), *others = {(name.root, name.seq) for name in named}
    instance = call.engine.instance(root, call.caller)
    state = await instance.state()
    if others or state.flow_id != flow_id or seen > state.last_event_id:
        raise InvalidInput("The interrupts of one resume must all come from one run of this flow.")
    answers = [answer(name, entry.payload) for name, entry in named.items() if entry.status == "resolved"]
    for operation in answers:
        await instance.operate(operation, idempotency_key=_key(call, root, operation))
    abandoned = {name.confirm_id for name, entry in named.items() if entry.status == "cancelled"}
    for task in state.tasks:
        # A tool call that nobody will approve must not run. Any other task stays open for its assignees.
        if task.confirm_id in abandoned and "toolName" in task.config:
            with suppress(Conflict, Forbidden):
                await instance.operate("SEND", confirm_id=task.confirm_id, action="reject")
    return instance, seen, abandoned
