"""Forking: a rehearsal, a stored plan, word to every instance of the case, and only then the fork itself.

Those that have been told ask before each effect, so the plan is carried out even after a crash or if the
caller has gone. It is filed under the idempotency key, so a repeat finishes the same fork.
"""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

import trio
from msgspec import Raw, json
from msgspec.structs import replace

from trioflow.core.commands import ForkPoint, NoteFork, Start
from trioflow.core.queries.views import StartedView
from trioflow.core.state.callers import Caller
from trioflow.core.state.ids import root_id
from trioflow.core.versions.fork_view import ForkView, view_fork
from trioflow.errors import Conflict, Forbidden, Overloaded, Refused, Unavailable
from trioflow.runtime.actor.intake import repeat_of
from trioflow.runtime.encoding import encode_request
from trioflow.runtime.host import Host
from trioflow.runtime.services.lookup import store_needed
from trioflow.runtime.unfinished import PAUSE_SECONDS, finish_soon, take_up
from trioflow.store.sql.batch import digest

FORK_PLANS = "fork_plan"
"""The kind of record that holds a fork's request, encrypted since its variables may be passwords."""
_logger = logging.getLogger("trioflow")


async def _request(host: Host, caller: Caller, point: ForkPoint, variables: Mapping[str, Any]) -> Start:
    if not caller.is_admin:
        raise Forbidden("Only an admin can fork an instance.")
    program = await host.inspect(root_id(point.instance_id), lambda decision: decision.program)
    if point.instance_id != root_id(point.instance_id):
        raise Conflict("Only a root instance can be forked.", code="cannot_fork")
    start = Start(caller, host.new_id(), program.root.flow.id, program.version, dict(variables), fork=point)
    return host.traced(start)


async def rehearse_fork(
    host: Host, caller: Caller, point: ForkPoint, variables: Mapping[str, Any]
) -> ForkView:
    decision, _ = await host.loader.fork(await _request(host, caller, point, variables), point)
    return view_fork(decision, point.instance_id)


async def make_fork(
    host: Host, caller: Caller, point: ForkPoint, variables: Mapping[str, Any], key: str | None
) -> StartedView:
    request = await _request(host, caller, point, variables)
    key = key or f"fork:{request.instance_id}"  # Its receipt tells whoever takes the plan up that it is done.
    name = digest(key)
    async with _lock(host, name):
        if (started := await _made(host, request, key)) is not None:
            return started
        await host.loader.fork(replace(request), point)  # A request that is refused leaves no plan.
        plan = host.vault.encrypt(json.encode([key, Raw(encode_request(request))]), name.encode()).encode()
        is_over = False
        try:
            with store_needed():
                stored = await host.store.put_record(FORK_PLANS, name, plan, replace=False)
            is_over = await _carry_out(host, name, stored, even_elsewhere=stored == plan)
        except Overloaded as error:
            raise Unavailable(f"The fork will be made once there is room. {error}") from error
        finally:
            if not is_over and not host.registry.is_closed:
                _finish_soon(host, name, PAUSE_SECONDS)
        if (started := await _made(host, request, key)) is None:
            raise Unavailable("Another node is making this fork. Repeat the request with the same key.")
        return started


async def resume_forks(host: Host) -> None:
    await take_up(host, FORK_PLANS, partial(_finish_soon, host))


def _lock(host: Host, name: str) -> trio.Lock:
    return host.fork_locks.setdefault(name, trio.Lock())


async def _made(host: Host, request: Start, key: str) -> StartedView | None:
    started: StartedView | None = await repeat_of(host.actor_services, request, key, {})
    return started


async def _carry_out(host: Host, name: str, plan: bytes, *, even_elsewhere: bool = False) -> bool:
    """False if the plan is left to the node that is to run the fork."""
    key, request = json.decode(host.vault.decrypt(plan.decode(), name.encode()), type=tuple[str, Start])
    if not (even_elsewhere or host.owns(request.instance_id)):
        return False
    assert request.fork is not None
    refusal = None
    try:
        if await _made(host, request, key) is None:
            # The case may have been forked again since the plan was stored.
            _, relatives = await host.loader.fork(replace(request), request.fork)
            for root in relatives:
                await host.deliver(NoteFork(request.caller, root, request.instance_id), None)
            await host.deliver(replace(request, fork=replace(request.fork, told=relatives)), key)
    except Overloaded:
        raise
    except Refused as error:
        refusal = error
    with store_needed():
        await host.store.delete_record(FORK_PLANS, name)
    if refusal is not None:
        _logger.error("The fork %s is refused, but may have been announced: %s", request.instance_id, refusal)
        raise refusal
    return True


async def _finish(host: Host, name: str) -> None:
    async with _lock(host, name):
        if (plan := await host.store.record(FORK_PLANS, name)) is not None:
            try:
                await _carry_out(host, name, plan)
            except Overloaded:
                raise
            except Refused:
                pass  # It has been logged, and its plan is gone.


def _finish_soon(host: Host, name: str, after_seconds: float = 0) -> None:
    finish_soon(host, FORK_PLANS, name, partial(_finish, host), after_seconds)
