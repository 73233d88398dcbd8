"""Requests as a careful client makes them: each has an idempotency key, and is repeated until answered."""

from collections.abc import Awaitable, Callable, Mapping
from random import Random
from typing import Any, TypeVar

import trio

from trioflow.core.commands import Operation
from trioflow.core.state.callers import ADMIN, Caller
from trioflow.definition.structs import VariableDefinition
from trioflow.errors import Refused, Unavailable
from trioflow.runtime.engine import Engine
from trioflow.runtime.services.files import UPLOAD_LIFETIME_MS
from trioflow.sim.harness.trace import (
    CHAT_ID,
    CHAT_OWNER,
    Began,
    GaveUp,
    Replied,
    Signalled,
    SignalRefused,
    Trace,
)
from trioflow.sim.scenario.recipes import ScenarioError

T = TypeVar("T")
Rival = Callable[[Random], Awaitable[object]]
RETRY_SECONDS = 1
LATE_SECONDS = (1, 60, 86_400)
_SHORTEST_MASKED_PASSWORD = 6


async def retrying(trace: Trace, request: Callable[[Engine], Awaitable[T]]) -> T | Refused:
    while True:
        engine = await trace.world.machine.running()
        try:
            return await request(engine)
        except Refused as refusal:
            return refusal
        except Unavailable:
            trace.world.count_try()
            await trio.sleep(RETRY_SECONDS)


def _repeat_or_race(
    trace: Trace, point: str, site: str, send: Callable[[], Any], rival: Rival | None
) -> None:
    """Perhaps the same request comes twice, at once or much later, or another races it."""
    kind, dice = trace.world.faults.draw(point, f"{trace.number}.{site}")

    async def again() -> None:
        await trio.sleep(dice.choice(LATE_SECONDS) if kind.startswith("late") else 0)
        await (rival(dice) if rival is not None and not kind.startswith("duplicate") else send())

    if kind:
        trace.world.nursery.start_soon(again)


def _next_request(trace: Trace) -> str:
    trace.world.requests += 1
    return f"request-{trace.world.requests}"


def may_have_expired(uploaded_at: float) -> bool:
    """An outage can outlast an upload, which must then be made again."""
    return (trio.current_time() - uploaded_at) * 1000 >= UPLOAD_LIFETIME_MS


async def start(trace: Trace) -> None:
    now_ms = trace.world.machine.seams.now_ms
    while True:
        began, began_ms = trio.current_time(), now_ms()
        try:
            refusal = await _try_to_start(trace)
        except ScenarioError as error:
            return trace.world.stop(error)
        if refusal is None:
            return None
        # The engine's clock may also have jumped past an upload's end.
        if not may_have_expired(began) and now_ms() - began_ms < UPLOAD_LIFETIME_MS:
            return trace.world.stop(ScenarioError(f"The engine refused to start an instance: {refusal}"))


async def _try_to_start(trace: Trace) -> Refused | None:
    plan, caller, dice = trace.world.plan, Caller(trace.starter), trace.world.dice(trace.number, "")
    chat_id = CHAT_ID if trace.chat else None
    if trace.chat:
        caller = Caller(CHAT_OWNER, (), trace.starter)
    declared, given = plan.program.root.flow.variables, plan.inputs(dice, {"instance": trace.number})
    invented = trace.world.invented.inputs(dice, given)
    if trace.chat and trace is not trace.chat[0] and dice.random() < 0.8:
        # Most messages leave the chat's variables as they are. Any may come first, and need a required one.
        invented = {k: v for k, v in invented.items() if declared[k].scope != "chat" or declared[k].required}
    inputs = trace.inputs = await fill(trace, declared, given | invented, caller)
    key, schedule = _next_request(trace), plan.program.root.flow.schedule
    timezone = None if schedule is None else schedule.timezone

    async def send() -> Refused | None:
        reply = await retrying(
            trace,
            lambda engine: engine.start(
                plan.flow_id, inputs, chat_id=chat_id, timezone=timezone, caller=caller, idempotency_key=key
            ),
        )
        if isinstance(reply, Refused) and reply.code in ("chat_busy", "overloaded") and trace.chat:
            for other in [each for each in trace.chat if each.root and each is not trace]:
                await other.ended.wait()
            await trio.sleep(RETRY_SECONDS)
            return await send()
        if isinstance(reply, Refused):
            return reply
        trace.tell(Began(reply.id))
        return None

    _repeat_or_race(trace, "start", "start", send, None)
    return await send()


async def fill(
    trace: Trace, declared: Mapping[str, VariableDefinition], given: dict[str, Any], caller: Caller
) -> dict[str, Any]:
    """Inputs or a form, with files uploaded and passwords noted."""
    values = dict(given)
    for name, each in declared.items():
        if name not in values:
            continue
        if each.type == "password" and len(str(values[name])) >= _SHORTEST_MASKED_PASSWORD:
            trace.passwords.append(str(values[name]))
        elif each.type == "file" and values[name] is not None:
            files = values[name] if isinstance(values[name], list) else [values[name]]
            values[name] = [await _uploaded(trace, file, caller) for file in files]
    return values


async def _uploaded(trace: Trace, file: Any, caller: Caller) -> Any:
    """`file` is a path beside the scenario, a link, or None for an invented one."""
    if file is not None and (not isinstance(file, str) or "://" in file):
        return file
    name, content = "合同.txt", b"A simulated upload."
    if file is not None:
        try:
            name, content = (path := trace.world.plan.folder / file).name, path.read_bytes()
        except OSError as error:
            trace.world.stop(ScenarioError(f"The scenario's file {path} cannot be read: {error.strerror}"))

    reply = await retrying(trace, lambda engine: engine.files.upload(name, content, caller))
    if isinstance(reply, Refused):
        trace.world.stop(ScenarioError(f"The upload of {name} was refused: {reply}"))
    return reply


async def operate(
    trace: Trace,
    instance_id: str,
    operation: Operation,
    caller: Caller = ADMIN,
    *,
    site: str = "operator",
    rival: Rival | None = None,
    then: Callable[[], Awaitable[None]] | None = None,
) -> Refused | None:
    """`then` follows each acceptance, since a refused request may be accepted when it comes again."""
    key = operation.comment = _next_request(trace)

    async def send() -> Refused | None:
        reply = await retrying(
            trace, lambda engine: engine.instance(instance_id, caller).operate(operation, idempotency_key=key)
        )
        refusal = reply if isinstance(reply, Refused) else None
        if refusal is not None:
            trace.world.remark(
                trace.number, f"{operation.operation} by {caller.user} is refused ({refusal.code})"
            )
        trace.tell(Replied(operation, reply))
        if refusal is None and then is not None:
            await then()
        return refusal

    _repeat_or_race(trace, "operation", site, send, rival)
    return await send()


async def signal(
    trace: Trace, instance_id: str | None, name: str, payload: Any, site: str, rival: Rival | None = None
) -> Refused | None:
    """Without an instance it is a broadcast."""
    key = _next_request(trace)
    caller = Caller(f"sender-of-{key}", ADMIN.roles)

    async def send() -> Refused | None:
        if trace.world.moments is not None:
            trace.world.remark(trace.number, f"signal {name} {trace.shown(payload)}")
        reply = await retrying(
            trace,
            lambda engine: engine.signal(
                name, payload, instance_id=instance_id, caller=caller, idempotency_key=key
            ),
        )
        if isinstance(reply, Refused):
            trace.world.remark(trace.number, f"signal {name} is refused ({reply.code})")
            trace.tell(SignalRefused(name, reply))
            return reply
        if instance_id is not None:
            trace.tell(Signalled(caller.user))
        return None

    _repeat_or_race(trace, "signal", site, send, rival)
    return await send()


async def give_up(trace: Trace, instance_id: str, why: str) -> None:
    if await operate(trace, instance_id, Operation(operation="TERMINATE")) is None:
        trace.tell(GaveUp(why))
