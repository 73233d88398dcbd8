"""Requests as a careful client makes them: each has an idempotency key, and is repeated until answered."""

from collections.abc import Awaitable, Callable, Mapping
from random import Random
from typing import Any, TypeVar

import trio

from trioflow.core.commands import Operation
from trioflow.core.state import ADMIN, Caller
from trioflow.definition.structs import VariableDefinition
from trioflow.errors import Refused, Unavailable
from trioflow.runtime.engine import Engine
from trioflow.runtime.files import UPLOAD_LIFETIME_MS
from trioflow.sim.recipes import ScenarioError
from trioflow.sim.shapes import Shape
from trioflow.sim.story import Began, GaveUp, Replied, Signalled, Story

T = TypeVar("T")
Rival = Callable[[Random], Awaitable[object]]
RETRY_SECONDS = 1
_LATE_SECONDS = (1, 60, 86_400)
_STARTER = "user-"
_SHORTEST_MASKED_PASSWORD = 6


def starter_number(user: str) -> int:
    return int(user.removeprefix(_STARTER))


async def insist(story: Story, request: Callable[[Engine], Awaitable[T]]) -> T | Refused:
    while True:
        engine = await story.world.machine.running()
        try:
            return await request(engine)
        except Refused as refusal:
            return refusal
        except Unavailable:
            story.world.count_try()
            await trio.sleep(RETRY_SECONDS)


def _mischief(story: Story, point: str, site: str, send: Callable[[], Any], rival: Rival | None) -> None:
    """Perhaps the same request comes twice, at once or much later, or another races it."""
    kind, dice = story.world.faults.draw(point, f"{story.number}.{site}")

    async def again() -> None:
        await trio.sleep(dice.choice(_LATE_SECONDS) if kind.startswith("late") else 0)
        await (rival(dice) if rival is not None and not kind.startswith("duplicate") else send())

    if kind:
        story.world.nursery.start_soon(again)


def _next_request(story: Story) -> str:
    story.world.requests += 1
    return f"request-{story.world.requests}"


def may_have_expired(uploaded_at: float) -> bool:
    """An outage can outlast an upload, which must then be made again."""
    return (trio.current_time() - uploaded_at) * 1000 >= UPLOAD_LIFETIME_MS


async def start(story: Story) -> None:
    story.world.stories[story.number] = story
    while True:
        began = trio.current_time()
        try:
            refusal = await _try_to_start(story)
        except ScenarioError as error:
            return story.world.stop(error)
        if refusal is None:
            return None
        if not may_have_expired(began):
            return story.world.stop(ScenarioError(f"The engine refused to start an instance: {refusal}"))


async def _try_to_start(story: Story) -> Refused | None:
    plan, caller, dice = story.world.plan, Caller(f"{_STARTER}{story.number}"), story.world.dice(story, "")
    declared, record = plan.program.root.flow.variables, plan.shapes.variables[plan.flow_id]
    given = plan.inputs(dice, {"instance": story.number})
    inputs = story.inputs = await fill(story, declared, record, given, caller, dice)
    key = _next_request(story)

    async def send() -> Refused | None:
        reply = await insist(
            story, lambda engine: engine.start(plan.flow_id, inputs, caller=caller, idempotency_key=key)
        )
        if isinstance(reply, Refused):
            return reply
        story.tell(Began(reply.id))
        return None

    _mischief(story, "start", "start", send, None)
    return await send()


async def fill(
    story: Story,
    declared: Mapping[str, VariableDefinition],
    record: Shape,
    given: dict[str, Any],
    caller: Caller,
    dice: Random,
) -> dict[str, Any]:
    """Inputs or a form: the scenario's values, with files uploaded and the rest invented."""
    values = dict(given)
    for name, each in declared.items():
        if name not in values:
            if each.internal or (
                each.default is not None and story.world.keeps_default(record.key(name), dice)
            ):
                continue
            values[name] = [None] if each.type == "file" else record.key(name).invent(dice)
        if each.type == "password" and len(str(values[name])) >= _SHORTEST_MASKED_PASSWORD:
            story.passwords.append(str(values[name]))
        elif each.type == "file" and values[name] is not None:
            files = values[name] if isinstance(values[name], list) else [values[name]]
            values[name] = [await _uploaded(story, file, caller) for file in files]
    return values


async def _uploaded(story: Story, file: Any, caller: Caller) -> Any:
    """`file` is a path beside the scenario, a link, or None for an invented one."""
    if file is not None and (not isinstance(file, str) or "://" in file):
        return file
    name, content = "合同.txt", b"A simulated upload."
    if file is not None:
        try:
            name, content = (path := story.world.plan.folder / file).name, path.read_bytes()
        except OSError as error:
            story.world.stop(ScenarioError(f"The scenario's file {path} cannot be read: {error.strerror}"))

    reply = await insist(story, lambda engine: engine.files.upload(name, content, caller))
    if isinstance(reply, Refused):
        story.world.stop(ScenarioError(f"The upload of {name} was refused: {reply}"))
    return reply


async def operate(
    story: Story,
    instance_id: str,
    operation: Operation,
    caller: Caller = ADMIN,
    *,
    site: str = "operator",
    rival: Rival | None = None,
    then: Callable[[], Awaitable[None]] | None = None,
) -> Refused | None:
    """`then` follows each acceptance, since a refused request may be accepted when it comes again."""
    key = operation.comment = _next_request(story)

    async def send() -> Refused | None:
        reply = await insist(
            story, lambda engine: engine.instance(instance_id, caller).operate(operation, idempotency_key=key)
        )
        refusal = reply if isinstance(reply, Refused) else None
        if refusal is not None:
            story.world.remark(story, f"{operation.operation} by {caller.user} is refused ({refusal.code})")
        story.tell(Replied(operation, reply))
        if refusal is None and then is not None:
            await then()
        return refusal

    _mischief(story, "operation", site, send, rival)
    return await send()


async def signal(
    story: Story, instance_id: str | None, name: str, payload: Any, site: str, rival: Rival | None = None
) -> Refused | None:
    """Without an instance it is a broadcast."""
    key = _next_request(story)
    caller = Caller(f"sender-of-{key}", ADMIN.roles)

    async def send() -> Refused | None:
        story.world.remark(story, f"signal {name}")
        reply = await insist(
            story,
            lambda engine: engine.signal(
                name, payload, instance_id=instance_id, caller=caller, idempotency_key=key
            ),
        )
        if isinstance(reply, Refused):
            return reply
        if instance_id is not None:
            story.tell(Signalled(caller.user))
        return None

    _mischief(story, "signal", site, send, rival)
    return await send()


async def interfere(story: Story, kind: str, dice: Random) -> None:
    """An operator terminates the root or a child, or pauses it for a while."""
    instance_id = dice.choice(list(story.family.instances.values())).id

    async def resume() -> None:
        await trio.sleep(dice.choice((0, *_LATE_SECONDS)))
        await operate(story, instance_id, Operation(operation="RESUME"))

    if kind == "terminate":
        await operate(story, instance_id, Operation(operation="TERMINATE"))
    else:
        await operate(story, instance_id, Operation(operation="PAUSE"), then=resume)


async def give_up(story: Story, instance_id: str, why: str) -> None:
    if await operate(story, instance_id, Operation(operation="TERMINATE")) is None:
        story.tell(GaveUp(why))
