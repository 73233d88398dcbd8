"""Starting or resuming a run for an AG-UI client."""

import hashlib
from contextlib import suppress
from typing import Any

import msgspec
from quart import Response

from trioflow.definition.graph import Program
from trioflow.errors import Conflict, Forbidden, InvalidInput, NotFound
from trioflow.runtime.instance import Instance
from trioflow_server.agui.inputs import ResumeEntry, RunAgentInput, start_arguments
from trioflow_server.agui.interrupts import InterruptId, answer
from trioflow_server.agui.run import Opening, Run
from trioflow_server.http.endpoints import Call, Input, endpoint
from trioflow_server.http.streams import EVENT_STREAM, event_stream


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
    opening = Opening()
    if named := _recognised(body.resume or [], opening):
        instance, program = await _resume(call, params.flow_id, named, opening)
    else:
        flow = call.engine.flows.flow(params.flow_id).definition
        key = call.idempotency_key or _key(call, body.thread_id, body.run_id)
        arguments = await start_arguments(call, body, flow, key, opening.warnings)
        await call.service.precedence.wait_to_start()
        instance = await call.engine.start(
            params.flow_id, **arguments, caller=call.caller, idempotency_key=key
        )
        queues = flow.chat is not None and flow.chat.if_busy == "ENQUEUE"
        if queues and await _is_queued(instance, call, body.thread_id):
            opening.warnings.append(
                "This message is queued behind an earlier turn, which may be waiting for a person."
            )
        program = await call.engine.host.inspect(instance.id, lambda decision: decision.program)
    run = await Run.open(call, body, instance, program, opening)
    return event_stream(call.service.streams.server_sent(call.identity, run.frames, run.last_frame))


async def _is_queued(turn: Instance, call: Call, chat_id: str) -> bool:
    latest = (await call.engine.chat(chat_id, call.caller).read(limit=1)).turns
    return any(each.process_inst_id == turn.id and each.status == "queued" for each in latest)


def _recognised(entries: list[ResumeEntry], opening: Opening) -> dict[InterruptId, ResumeEntry]:
    """AG-UI has a run go on, with a warning, past an answer that nobody is waiting for."""
    named = {}
    for entry in entries:
        if (name := InterruptId.parse(entry.interrupt_id)) is None:
            opening.warnings.append(f"{entry.interrupt_id!r:.100} is no interrupt of this server's.")
        else:
            named[name] = entry
    return named


async def _resume(
    call: Call, flow_id: str, named: dict[InterruptId, ResumeEntry], opening: Opening
) -> tuple[Instance, Program]:
    (root, seen), *others = {(name.root, name.seq) for name in named}
    instance = call.engine.instance(root, call.caller)
    state = await instance.state()
    if others or state.flow_id != flow_id or seen > state.last_event_id:
        raise InvalidInput("The interrupts of one resume must all come from one run of this flow.")
    answers = [answer(name, entry.payload) for name, entry in named.items() if entry.status == "resolved"]
    call.service.precedence.note_answer()
    for operation in answers:
        try:
            answered = await instance.operate(operation, idempotency_key=_key(call, root, operation))
            opening.stored = max(opening.stored, answered.last_event_id)
        except (Conflict, NotFound) as refusal:
            if refusal.code not in ("task_closed", "instance_ended", "not_found"):
                raise
            opening.warnings.append(f"The answer to {operation.confirm_id} was not used. {refusal}")
    abandoned = {name.confirm_id for name, entry in named.items() if entry.status == "cancelled"}
    for task in state.tasks:
        # A tool call that nobody will approve must not run. Any other task stays open for its assignees.
        if task.confirm_id in abandoned and "toolName" in task.config:
            with suppress(Conflict, Forbidden):
                await instance.operate("SEND", confirm_id=task.confirm_id, action="reject")
    opening.seen, opening.abandoned = seen, abandoned
    return instance, await call.engine.host.loader.program(state.version)
