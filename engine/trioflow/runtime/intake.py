"""What an actor does for a caller before deciding, and what it replies."""

from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from trioflow.core.case import Case, instance_key
from trioflow.core.commands import Archive, Operate, Signal, Start
from trioflow.core.step import Step
from trioflow.core.tasks import require_viewer
from trioflow.core.viewing import view_instance
from trioflow.core.views import StartedView
from trioflow.runtime.files import store_needed
from trioflow.runtime.requests import Request, read_receipt

if TYPE_CHECKING:
    from trioflow.runtime.host import Host


async def repeat_of(host: "Host", request: Request, key: str, uncommitted: dict[str, bytes]) -> Any:
    """The first reply to this idempotency key, or None if there has been none."""
    with store_needed():
        receipt = uncommitted.get(key) or await host.store.receipt(key)
    return None if receipt is None else read_receipt(request, receipt)


async def with_uploads_checked(
    host: "Host", case: Case, command: Operate | Signal | Archive
) -> Operate | Signal | Archive:
    if not isinstance(command, Operate):
        return command
    given, caller = command.operation, command.caller
    task = case.family.tasks.get(given.confirm_id or "")
    if task is None or not (given.data or given.variables):
        return command
    require_viewer(case, caller)
    step = Step.at(case, task.instance, task.run)
    declared = case.graph(step.instance).flow.variables
    data = await host.files.claim(step.node.config.fields, given.data, caller, case.keeper)
    variables = await host.files.claim(declared, given.variables, caller, case.keeper)
    return replace(command, operation=replace(given, data=data, variables=variables))


def answer(case: Case, request: Request, delivered: int, *, links: bool) -> Any:
    if isinstance(request, Start):
        return StartedView(process_inst_id=request.instance_id, status=case.family.root.status)
    if isinstance(request, Signal):
        return delivered
    instance = case.instance(instance_key(request.instance_id))
    return view_instance(case, instance, request.caller, links=links)
