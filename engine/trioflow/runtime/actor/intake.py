"""A caller's request, before and after it is decided: repeats, uploads and the reply."""

from collections.abc import Container, Iterable
from itertools import chain, islice
from typing import Any

from msgspec.structs import replace

from trioflow.core.commands import Archive, Migrate, NoteFork, Operate, Signal, Start, Verify
from trioflow.core.decision import Decision
from trioflow.core.people.operations import readdressed
from trioflow.core.people.visibility import can_see, require_viewer
from trioflow.core.queries.views import InstanceView, SignalView, StartedView, view_instance
from trioflow.core.run_context import RunContext
from trioflow.core.state.ids import instance_key
from trioflow.core.state.log import encode_facts, facts_in
from trioflow.core.versions.migrate import MigrationView
from trioflow.errors import NotFound
from trioflow.runtime.actor.dependencies import ActorServices
from trioflow.runtime.actor.mailbox import Envelope, Place, Request, read_receipt
from trioflow.runtime.actor.upload_keys import refuse_hidden_uploads
from trioflow.runtime.services.lookup import find_log, replay_past, store_needed


async def repeat_of(
    services: ActorServices, request: Request, key: str, uncommitted: dict[str, bytes]
) -> Any:
    """The first reply to this idempotency key or its `Place`, or None if there has been none."""
    with store_needed():
        receipt = uncommitted.get(key) or await services.store.receipt(key)
    return None if receipt is None else read_receipt(request, receipt)


async def reply_at(
    services: ActorServices, decision: Decision, request: Request, place: Place
) -> InstanceView:
    request = replace(request, instance_id=place.instance_id or request.instance_id)
    require_viewer(decision.family, request.instance_id, request.caller)
    stored = await find_log(services.store, decision.family.origin.root, whole_log=True)
    if stored is None:
        raise NotFound("The instance has been pruned.")
    # The first request may be in the turn that is still being decided.
    *earlier, last = [*stored.facts, encode_facts(decision.facts)][: place.entry]
    facts = chain(facts_in(earlier), islice(facts_in([last]), place.facts))
    family = (await replay_past(facts, request.instance_id)).family
    then = decision.with_state(
        family, place.seq, program=await services.loader.program(family.origin.version)
    )
    return _view(then, request)


async def prepared(
    services: ActorServices, decision: Decision, command: Operate | Signal | Archive | NoteFork | Verify
) -> Operate | Signal | Archive | NoteFork | Verify:
    """Addressed to an instance that the caller sees, with its uploads checked."""
    if isinstance(command, Signal):
        await refuse_hidden_uploads(services.files, decision, command.caller, command.payload)
    if not isinstance(command, Operate):
        return command
    command = readdressed(decision, command)
    given, caller = command.operation, command.caller
    await refuse_hidden_uploads(services.files, decision, caller, given)
    task = decision.family.tasks.get(given.confirm_id or "")
    if task is None or not (given.data or given.variables):
        return command
    context = RunContext.at(decision, task.instance, task.run)
    if not can_see(decision.family, context.instance.id, caller):
        return command  # The core refuses it.
    declared = decision.graph(context.instance).flow.variables
    data = await services.files.claim(context.node.config.fields, given.data, caller, decision.secrets)
    variables = await services.files.claim(declared, given.variables, caller, decision.secrets)
    return replace(command, operation=replace(given, data=data, variables=variables))


def answer(decision: Decision, request: Request, delivered: SignalView | MigrationView | None) -> Any:
    if isinstance(request, Start):
        return StartedView(process_inst_id=request.instance_id, status=decision.family.root.status)
    return delivered if isinstance(request, Signal | Migrate) else _view(decision, request)


def carried_out(
    outcomes: Iterable[tuple[Envelope, Any, Exception | None]], receipts: Container[str]
) -> list[Operate | Signal]:
    """A turn's operations and signals, but for those that it refused or that repeat an earlier turn's."""
    return [
        envelope.command
        for envelope, _, refusal in outcomes
        if isinstance(envelope.command, Operate | Signal)
        and refusal is None
        and (envelope.receipt_key is None or envelope.receipt_key in receipts)
    ]


def _view(decision: Decision, request: Request) -> InstanceView:
    return view_instance(decision, decision.instance(instance_key(request.instance_id)), request.caller)
