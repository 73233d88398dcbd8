"""One operation on many instances."""

import msgspec

from trioflow.runtime.operating.batch_operations import BatchOperation, NamedTarget
from trioflow.runtime.operating.batches import BatchView
from trioflow.runtime.operating.filters import InstanceFilter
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
