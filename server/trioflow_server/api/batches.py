"""One operation on many instances."""

import msgspec

from trioflow.core.queries.views import Page
from trioflow.runtime.operating.batch_operations import BatchOperation, NamedTarget
from trioflow.runtime.operating.batches import BatchSummary, BatchView
from trioflow.runtime.operating.filters import InstanceFilter
from trioflow_server.api.instances import Paging
from trioflow_server.http.endpoints import Call, Input, endpoint


class BatchRequest(Input):
    filter: InstanceFilter
    operation: BatchOperation | str
    dry_run: bool = False
    targets: list[NamedTarget] | None = None


class OneBatch(Input):
    id: str


@endpoint("POST /v1/batches", status=202)
async def start_batch(call: Call, body: BatchRequest) -> BatchView:
    """Act on all that match the filter now, or with `dryRun` say what would be refused. For admins."""
    return await call.engine.start_batch(
        msgspec.structs.asdict(body.filter),
        body.operation,
        dry_run=body.dry_run,
        targets=body.targets,
        caller=call.caller,
        idempotency_key=call.idempotency_key,
    )


@endpoint("GET /v1/batches/<id>")
async def get_batch(call: Call, params: OneBatch) -> BatchView:
    """A batch's progress, with each refusal. For admins."""
    return await call.engine.batch(params.id, call.caller)


@endpoint("GET /v1/batches")
async def list_batches(call: Call, params: Paging) -> Page[BatchSummary]:
    """The batches, newest first and without their refusals. For admins."""
    return await call.engine.list_batches(cursor=params.cursor, limit=params.limit, caller=call.caller)


@endpoint("POST /v1/batches/<id>/cancel", status=202)
async def cancel_batch(call: Call, params: OneBatch) -> BatchView:
    """Stop a batch after the targets that are under way. For admins."""
    return await call.engine.cancel_batch(params.id, call.caller)
