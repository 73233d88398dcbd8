"""What an actor does for a caller before deciding, and what it replies."""

from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from trioflow.core.case import Case, instance_key
from trioflow.core.commands import Archive, Operate, Signal, Start, Verify
from trioflow.core.log import encode_facts, facts_in
from trioflow.core.operations import readdressed
from trioflow.core.step import Step
from trioflow.core.viewing import view_instance
from trioflow.core.views import InstanceView, SignalView, StartedView
from trioflow.core.visibility import can_see, require_viewer
from trioflow.errors import NotFound
from trioflow.runtime.files import store_needed
from trioflow.runtime.replaying import replay_past
from trioflow.runtime.requests import Place, Request, read_receipt

if TYPE_CHECKING:
    from trioflow.runtime.host import Host


async def repeat_of(host: "Host", request: Request, key: str, uncommitted: dict[str, bytes]) -> Any:
    """The first reply to this idempotency key or its `Place`, or None if there has been none."""
    with store_needed():
        receipt = uncommitted.get(key) or await host.store.receipt(key)
    return None if receipt is None else read_receipt(request, receipt)


async def reply_at(host: "Host", case: Case, request: Request, place: Place) -> InstanceView:
    request = replace(request, instance_id=place.instance_id or request.instance_id)
    require_viewer(case.family, request.instance_id, request.caller)
    with store_needed():
        stored = await host.store.load(case.family.origin.root, whole_log=True)
    if stored is None:
        raise NotFound("The instance has been pruned.")
    # The first request may be in the turn that is still being decided.
    *earlier, last = [*stored.facts, encode_facts(case.facts)][: place.entry]
    facts = chain(facts_in(earlier), islice(facts_in([last]), place.facts))
    then = case.with_state((await replay_past(facts, request.instance_id)).family, place.seq)
    return _view(then, request)


async def prepared(
    host: "Host", case: Case, command: Operate | Signal | Archive | Verify
) -> Operate | Signal | Archive | Verify:
    """Addressed to an instance that the caller sees, with its uploads checked."""
    if not isinstance(command, Operate):
        return command
    command = readdressed(case, command)
    given, caller = command.operation, command.caller
    task = case.family.tasks.get(given.confirm_id or "")
    if task is None or not (given.data or given.variables):
        return command
    step = Step.at(case, task.instance, task.run)
    if not can_see(case.family, step.instance.id, caller):
        return command  # The core refuses it.
    declared = case.graph(step.instance).flow.variables
    data = await host.files.claim(step.node.config.fields, given.data, caller, case.keeper)
    variables = await host.files.claim(declared, given.variables, caller, case.keeper)
    return replace(command, operation=replace(given, data=data, variables=variables))


def answer(case: Case, request: Request, delivered: SignalView | None) -> Any:
    if isinstance(request, Start):
        return StartedView(process_inst_id=request.instance_id, status=case.family.root.status)
    return delivered if isinstance(request, Signal) else _view(case, request)


def _view(case: Case, request: Request) -> InstanceView:
    return view_instance(case, case.instance(instance_key(request.instance_id)), request.caller)
