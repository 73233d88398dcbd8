"""Starting instances, reading them, and acting on them."""

from typing import Annotated, Any

import msgspec
from quart import Response

from trioflow.core.commands import Operation
from trioflow.core.queries.views import (
    InstanceSummary,
    InstanceView,
    Page,
    SignalView,
    StartedView,
    TaskView,
    View,
)
from trioflow.core.versions.fork_view import AskedEffect
from trioflow.core.versions.migrate import MigratedStep, MigrationView
from trioflow.definition.expressions.compiling import is_template
from trioflow.errors import Forbidden
from trioflow.events.contract import Status
from trioflow.runtime.operating.filters import InstanceFilter, TaskFilter
from trioflow.runtime.operating.search import InstanceCounts, TaskCounts
from trioflow.runtime.queries import MAX_PAGE
from trioflow_server.api.files import BYTES, as_download
from trioflow_server.http.endpoints import JSON, Call, Input, Subscription, endpoint

EventId = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
PageSize = Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE)]


class StartRequest(Input):
    flow_id: str
    variables: dict[str, Any] = msgspec.field(default_factory=dict)
    chat_id: str | None = None
    histories: list[Any] = msgspec.field(default_factory=list)
    timezone: str | None = None
    labels: dict[str, str] = msgspec.field(default_factory=dict)


class SignalRequest(Input):
    name: str
    payload: Any = None
    process_inst_id: str | None = None


class MigrationRequest(Input):
    version: str | None = None
    renames: dict[str, str] = msgspec.field(default_factory=dict)
    variables: dict[str, Any] = msgspec.field(default_factory=dict)
    dry_run: bool = False


class ForkRequest(Input):
    from_: str = msgspec.field(name="from")
    variables: dict[str, Any] = msgspec.field(default_factory=dict)
    dry_run: bool = False


class ForkReply(View, omit_defaults=True):
    """A dry run has no `processInstId`, and only a dry run has the lists."""

    process_inst_id: str | None
    status: Status
    dry_run: bool = False
    kept: list[MigratedStep] | None = None
    started: list[MigratedStep] | None = None
    asks: list[AskedEffect] | None = None
    relatives: list[str] | None = None


class Paging(Input):
    cursor: str | None = None
    limit: PageSize = 50


class InstanceSearch(InstanceFilter, kw_only=True):
    cursor: str | None = None
    limit: PageSize = 50


class TaskSearch(TaskFilter, kw_only=True):
    cursor: str | None = None
    limit: PageSize = 50


class OneInstance(Input):
    id: str


class Cursor(OneInstance):
    after: EventId = 0


class TaskFollowing(Input):
    changes_only: bool = False


class VirtualPath(Input):
    path: str


@endpoint("POST /v1/instances", status=201)
async def start(call: Call, body: StartRequest) -> StartedView | Subscription:
    """Start an instance. With `Accept: text/event-stream` the reply is its stream."""
    if call.wants_stream:
        call.service.streams.require_room()
    await call.service.precedence.wait_to_start()
    instance = await call.engine.start(
        body.flow_id,
        body.variables,
        chat_id=body.chat_id,
        histories=body.histories,
        timezone=body.timezone,
        labels=body.labels,
        caller=call.caller,
        idempotency_key=call.idempotency_key,
    )
    if call.wants_stream:
        return Subscription(instance.id, await instance.reader())
    assert instance.start_status is not None
    return StartedView(process_inst_id=instance.id, status=instance.start_status)


@endpoint("GET /v1/instances")
async def list_instances(call: Call, params: InstanceSearch) -> Page[InstanceSummary]:
    """The root instances that the caller may see, newest first."""
    return await call.engine.instances(**msgspec.structs.asdict(params), caller=call.caller)


@endpoint("GET /v1/instances/<id>")
async def get_instance(call: Call, params: OneInstance) -> InstanceView:
    """An instance's state, with its open tasks."""
    return await call.engine.instance(params.id, call.caller).state()


@endpoint("GET /v1/instances/<id>/events")
async def subscribe(call: Call, params: Cursor) -> Subscription:
    """An instance's events past `Last-Event-ID`, or else past `after`, until its end."""
    return Subscription(params.id, await call.engine.instance(params.id, call.caller).reader(params.after))


@endpoint("POST /v1/instances/<id>/operations")
async def operate(call: Call, params: OneInstance, body: Operation) -> InstanceView:
    """Answer a task, or pause, resume or terminate. The reply is the state once that is committed."""
    instance = call.engine.instance(params.id, call.caller)
    call.service.precedence.note_answer()
    return await instance.operate(body, idempotency_key=call.idempotency_key)


@endpoint("POST /v1/instances/<id>/archive")
async def archive(call: Call, params: OneInstance) -> InstanceView:
    """Archive an instance that has ended. For admins."""
    return await call.engine.instance(params.id, call.caller).archive(idempotency_key=call.idempotency_key)


@endpoint("POST /v1/instances/<id>/migrate")
async def migrate(call: Call, params: OneInstance, body: MigrationRequest) -> MigrationView:
    """Move a live instance to a version of its flow, by default the latest. For admins."""
    return await call.engine.instance(params.id, call.caller).migrate(
        body.version,
        renames=body.renames,
        variables=body.variables,
        dry_run=body.dry_run,
        idempotency_key=call.idempotency_key,
    )


@endpoint("POST /v1/instances/<id>/fork", status=201)
async def fork(call: Call, params: OneInstance, body: ForkRequest) -> ForkReply:
    """Make a new instance, which is this one as it was when the activity `from` last started. For admins."""
    original = call.engine.instance(params.id, call.caller)
    if body.dry_run:
        view = await original.fork(body.from_, body.variables, dry_run=True)
        return ForkReply(process_inst_id=None, dry_run=True, **msgspec.structs.asdict(view))
    made = await original.fork(body.from_, body.variables, idempotency_key=call.idempotency_key)
    assert made.start_status is not None
    return ForkReply(process_inst_id=made.id, status=made.start_status)


@endpoint("GET /v1/instances/<id>/assignees")
async def list_assignees(call: Call, params: OneInstance) -> list[str]:
    """The users and roles that tokens and flows name, for a caller who can delegate a task here."""
    state = await call.engine.instance(params.id, call.caller).state()
    if not call.caller.is_admin and not any(
        "DELEGATE_H2H" in task.available_operations for task in state.tasks
    ):
        raise Forbidden("You have no task here that you can delegate.")
    names = {state.started_by, *(name for task in state.tasks for name in task.assignees)}
    if (tokens := call.service.access.tokens) is not None:
        names.update(
            name for token in await tokens.all() if token.state == "active" for name in token.caller.names
        )
    flows = call.engine.flows
    activities = [each for flow_id in flows.ids for each in flows.flow(flow_id).definition.activities]
    while activities:
        config = activities.pop().config
        activities += config.activities
        names.update(name for name in config.assignees if not is_template(name))
    return sorted(names)


@endpoint("GET /v1/tasks")
async def list_tasks(call: Call, params: TaskSearch) -> Page[TaskView]:
    """The caller's open tasks, oldest first."""
    return await call.engine.tasks(**msgspec.structs.asdict(params), caller=call.caller)


@endpoint(
    "GET /v1/tasks/events",
    stream="Server-sent events with no ids: `task_opened` with a `task`, `task_closed` with a `confirmId`,"
    " and `tasks_listed`.",
)
async def follow_tasks(call: Call, params: TaskFollowing) -> Subscription:
    """The caller's open tasks, unless `changesOnly`, and then each as it opens and closes."""
    return Subscription("", call.engine.task_events(changes_only=params.changes_only, caller=call.caller))


@endpoint("GET /v1/counts/instances")
async def count_instances(call: Call, params: InstanceFilter) -> InstanceCounts:
    """How many of the root instances that the caller may see match."""
    return await call.engine.count_instances(**msgspec.structs.asdict(params), caller=call.caller)


@endpoint("GET /v1/counts/tasks")
async def count_tasks(call: Call, params: TaskFilter) -> TaskCounts:
    """How many of the caller's open tasks match."""
    return await call.engine.count_tasks(**msgspec.structs.asdict(params), caller=call.caller)


@endpoint("POST /v1/signals", status=202)
async def signal(call: Call, body: SignalRequest) -> SignalView:
    """Send a signal to one instance. Without `processInstId` it is a broadcast, for admins."""
    call.service.precedence.note_answer()
    sent = await call.engine.signal(
        body.name,
        body.payload,
        instance_id=body.process_inst_id,
        caller=call.caller,
        idempotency_key=call.idempotency_key,
    )
    return SignalView(delivered=sent.delivered, filtered=sent.filtered, kept=sent.kept, error=sent.error)


@endpoint("GET /v1/vfs/<path:path>", http_only=True, replies={JSON: {}, **BYTES})
async def read_path(call: Call, params: VirtualPath) -> Response:
    """A definition, an instance, a history or one of an instance's files, by its path."""
    found = await call.engine.read_path(params.path, call.caller)
    if isinstance(found, bytes):
        return as_download(Response(found), params.path.rpartition("/")[2])
    return Response(msgspec.json.encode(found), content_type=JSON)
