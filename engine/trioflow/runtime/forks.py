"""Forking: a rehearsal, then word to every instance of the case, and only then the fork itself."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from trioflow.core.commands import ForkPoint, NoteFork, Start
from trioflow.core.queries.views import StartedView
from trioflow.core.state.callers import Caller
from trioflow.core.state.ids import root_id
from trioflow.core.versions.fork_view import ForkView, view_fork
from trioflow.errors import Conflict, Forbidden
from trioflow.runtime.actor.intake import repeat_of
from trioflow.runtime.host import Host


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
    """The rehearsal keeps a request that is refused from leaving word of a fork that will never be."""
    request = await _request(host, caller, point, variables)
    started: StartedView | None = (
        None if key is None else await repeat_of(host.actor_services, request, key, {})
    )
    if started is not None:
        return started
    _, relatives = await host.loader.fork(replace(request), point)
    for root in relatives:
        await host.deliver(NoteFork(caller, root, request.instance_id), None)
    made: StartedView = await host.deliver(replace(request, fork=replace(point, told=relatives)), key)
    return made
