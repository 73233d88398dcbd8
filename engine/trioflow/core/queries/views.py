"""Instances and tasks as one caller sees them. The structs are also the bodies of the HTTP API."""

from collections.abc import Collection, Iterator
from itertools import islice
from operator import attrgetter
from typing import Any, Generic, TypeVar

from msgspec import Struct, json

from trioflow.core.decision import Decision
from trioflow.core.flow.jumps import special_targets
from trioflow.core.indexes.listings import Listings, parent_key
from trioflow.core.people.escalations import intervene_targets, send_targets
from trioflow.core.people.guards import present_message
from trioflow.core.people.recall import can_recall, sent_in
from trioflow.core.people.tasks import instance_operations, task_operations, task_return_targets
from trioflow.core.people.visibility import can_see
from trioflow.core.queries.labels import labels_of
from trioflow.core.queries.usage import NO_USAGE, UsageView, view_usage
from trioflow.core.run_context import RunContext
from trioflow.core.state.callers import Caller
from trioflow.core.state.family import InstanceState
from trioflow.core.state.ids import is_within, parent_id
from trioflow.core.state.jobs import Job
from trioflow.core.state.tasks import Task
from trioflow.core.work import repeats
from trioflow.events.contract import FlowHeartbeat, PausedReason, ReasonCode, Status

Item = TypeVar("Item")
LARGE_FAMILY = 32
"""From this many instances on, replies share the items that have not changed."""
_KEPT_LISTINGS = 8
_TASK_VARIABLES = 8
_SHORT_BYTES = 1_000
_escalation_of = attrgetter("escalation")


class View(Struct, rename="camel", kw_only=True):
    """Passwords are masked, and times are epoch milliseconds."""


class SignalView(View):
    delivered: int
    """How many subscriptions took the signal at once."""
    filtered: int = 0
    """How many subscriptions wait for its name, and have a filter that it did not pass."""
    kept: bool = False
    """Nothing took it, and the instance keeps it for an activity that subscribes later."""
    error: str | None = None
    """Why a filter could not read a broadcast's payload, which failed that filter's activity."""


class EarlierCallView(View):
    idempotency_key: str
    input: Any
    succeeded: bool
    """False if its outcome is unknown."""
    result: Any


class EscalationView(View):
    reason_code: ReasonCode
    message: str
    limit_size: int | None
    """Of the limit that tripped, which is also what RESUME grants by default."""
    send_targets: list[str]
    """Where SEND can go: the ends of the activity's own forward routes."""
    intervene_targets: list[str]
    input: Any = None
    """Of the call that waits, for `repeated_effect` and `outcome_unknown`."""
    earlier_call: EarlierCallView | None = None
    """The effect that it would repeat."""
    relatives: tuple[str, ...] = ()
    """The original and the forks that may make the same call, unseen by this instance."""
    error: str | None = None
    """Why the activity failed, if it did."""
    has_output: bool = False
    """Its work succeeded, and does not run again."""
    output: Any = None
    conditions: list[dict[str, Any]] = []
    """Those that stopped it, each with `when`, `to`, the `values` that it read and the paths `missing`."""


class TaskView(View):
    confirm_id: str
    process_inst_id: str
    flow_id: str
    activity_id: str
    activity_name: str
    activity_inst_id: str
    type: str
    """CONFIRM, CHOICE, FORM or EXCEPTION_INTERVENTION."""
    config: dict[str, Any]
    """`prompt`, `actions`, `fields`, `specialTargets`, and for a tool call `toolName` and `arguments`."""
    assignees: list[str]
    opened_at: int
    available_operations: list[str]
    """For this caller at this moment."""
    return_targets: list[str]
    escalation: EscalationView | None
    deadline: int | None = None
    variables: dict[str, Any] = {}
    """The instance's first few short inputs, so that a list of tasks says which case each is about."""
    labels: dict[str, str] = {}
    """In a list of tasks, those of the root instance, for a caller who may see it."""


class PauseView(View):
    process_inst_id: str | None
    """The instance that was paused. None for an ancestor that the caller may not see."""
    flow_id: str | None
    by: str
    can_resume: bool


class SentTaskView(View):
    """A task that this caller has sent and can still recall."""

    confirm_id: str
    activity_id: str
    activity_name: str


class ActivityView(View):
    activity_id: str
    activity_inst_id: str
    phase: str
    """`executing`, or `paused` while it waits for a person, a signal or a timer."""
    attempt: int
    started_at: int


class ChildView(View):
    process_inst_id: str
    flow_id: str
    activity_id: str
    status: Status


class StartedView(View):
    process_inst_id: str
    status: Status


class InstanceSummary(View):
    process_inst_id: str
    flow_id: str
    status: Status
    paused_reason: PausedReason | None
    started_by: str
    started_at: int
    ended_at: int | None
    version: str = ""
    """Of the root's flow, together with the flows that it calls."""
    labels: dict[str, str] = {}
    """Only a root has any."""
    escalated: bool = False
    """It, or a descendant, has an open escalation."""


class InstanceView(InstanceSummary, kw_only=True):
    process_def_id: str
    parent_inst_id: str | None
    can_see_parent: bool
    """False for a root, and for a caller whose right begins at this child."""
    impersonator: str | None
    """Whoever started it in the name of `startedBy`."""
    variables: dict[str, Any]
    outputs: dict[str, Any]
    """Of each activity's latest standing run."""
    result: Any
    error: str | None
    reason_code: str | None
    activities: list[ActivityView]
    """The live ones."""
    children: list[ChildView]
    tasks: list[TaskView]
    """The open ones, descendants' too."""
    recallable: list[SentTaskView]
    available_operations: list[str]
    """Those of PAUSE, RESUME and TERMINATE that this caller can use now, with no task."""
    last_event_id: int
    pauses: list[PauseView] = []
    """Its own, and those of its ancestors and descendants."""
    usage: UsageView = NO_USAGE
    """What its calls to models have used and cost, with its descendants'."""


class Page(View, Generic[Item]):
    items: list[Item]
    next: str | None
    """The cursor of the following page."""


def view_instance(decision: Decision, instance: InstanceState, caller: Caller) -> InstanceView:
    family, show = decision.family, decision.secrets.preview
    listings = _listings(decision, instance, caller)
    above = family.ancestors(instance) if instance.ended_at_ms is None else ()
    parent, tasks = parent_id(instance.id), listings.tasks.as_list()
    return InstanceView(
        process_inst_id=instance.id,
        flow_id=instance.flow_id,
        status=instance.status,
        paused_reason=instance.paused_reason,
        started_by=family.origin.user,
        started_at=instance.started_at_ms,
        ended_at=instance.ended_at_ms,
        version=family.origin.version,
        labels={} if instance.parent else labels_of(decision),
        escalated=any(map(_escalation_of, tasks)),
        process_def_id=decision.graph(instance).process_def_id,
        parent_inst_id=parent,
        can_see_parent=parent is not None and can_see(family, parent, caller),
        impersonator=family.origin.impersonator,
        variables=show(decision.variables(instance).to_store_record()),
        outputs={run.activity: show(run.output) for run in instance.runs.values() if run.produced},
        result=show(instance.result),
        error=show(instance.error),
        reason_code=instance.reason_code,
        activities=[
            ActivityView(
                activity_id=run.activity,
                activity_inst_id=run.inst_id,
                phase="executing" if _is_executing(RunContext(decision, instance, run)) else "paused",
                attempt=run.attempt,
                started_at=run.started_at_ms,
            )
            for run in instance.live_runs()
        ],
        children=listings.children.as_list(),
        tasks=tasks,
        recallable=listings.recallable.as_list(),
        available_operations=instance_operations(decision, instance, caller),
        last_event_id=decision.seq,
        pauses=[_view_pause(decision, each, caller) for each in above if each.paused_by]
        + listings.pauses.as_list(),
        usage=view_usage(instance.usage, decision.secrets.mask) if instance.usage else NO_USAGE,
    )


def _listings(decision: Decision, viewed: InstanceState, caller: Caller) -> Listings:
    family, kept, known_secrets = decision.family, decision.listings, decision.secrets.preview_version
    listings = kept.pop((viewed.key, caller), None)
    if listings is not None and listings.known_secrets == known_secrets:
        listings.note(decision.facts)
        keys = listings.take_changed(family)
    else:
        listings = Listings(known_secrets)
        keys = [each.key for each in family.subtree(viewed)]
        keys += decision.ended_children.of(viewed) if family.ended else ()
    for key in keys:
        _list_instance(decision, listings, viewed, key, caller)
    if max(len(keys), len(listings.children), len(listings.tasks)) >= LARGE_FAMILY:
        kept[viewed.key, caller] = listings
        if len(kept) > _KEPT_LISTINGS:
            del kept[next(iter(kept))]
    return listings


def _list_instance(
    decision: Decision, listings: Listings, viewed: InstanceState, key: int, caller: Caller
) -> None:
    family = decision.family
    instance = family.instances.get(key)
    known = instance or family.ended[key]
    if not is_within(known.id, viewed.id):
        return
    if key != viewed.key and parent_key(family, key) == viewed.key:
        activity = (
            viewed.runs[instance.parent.run].activity
            if instance and instance.parent
            else family.ended[key].activity
        )
        child = ChildView(
            process_inst_id=known.id, flow_id=known.flow_id, activity_id=activity, status=known.status
        )
        listings.children.replace(key, {key: child})
    tasks, sent, pauses = {}, {}, {}
    if instance is not None:
        own = [family.tasks[each] for run in instance.live_runs() for each in run.tasks]
        tasks = dict(zip((task.id for task in own), view_tasks(decision, own, caller), strict=True))
        for number, ctx in enumerate(sent_in(decision, instance)):
            if ctx.run.task is not None and can_recall(ctx, caller):
                sent[key, number] = SentTaskView(
                    confirm_id=ctx.run.task.confirm_id, activity_id=ctx.node.id, activity_name=ctx.node.name
                )
        if instance.paused_by:
            pauses[key] = _view_pause(decision, instance, caller)
    listings.tasks.replace(key, tasks)
    listings.recallable.replace(key, sent)
    listings.pauses.replace(key, pauses)


def _view_pause(decision: Decision, paused: InstanceState, caller: Caller) -> PauseView:
    assert paused.paused_by is not None
    is_seen = can_see(decision.family, paused.id, caller)
    return PauseView(
        process_inst_id=paused.id if is_seen else None,
        flow_id=paused.flow_id if is_seen else None,
        by=paused.paused_by,
        can_resume="RESUME" in instance_operations(decision, paused, caller),
    )


def _is_executing(ctx: RunContext) -> bool:
    run = ctx.run
    return bool(run.jobs or run.children) or (ctx.node.start is not None and not run.tasks)


def view_tasks(decision: Decision, tasks: Collection[Task], caller: Caller) -> list[TaskView]:
    keys = {task.instance for task in tasks}
    general = {key: instance_operations(decision, decision.instance(key), caller) for key in keys}
    return [_view_task(decision, task, caller, general[task.instance]) for task in tasks]


def _view_task(decision: Decision, task: Task, caller: Caller, general: list[str]) -> TaskView:
    ctx = RunContext.at(decision, task.instance, task.run)
    targets = task_return_targets(ctx, task)
    escalation = None
    if cause := task.trip:
        escalation = EscalationView(
            reason_code=cause.reason,
            relatives=cause.relatives,
            message=decision.secrets.mask(present_message(ctx, cause)),
            limit_size=cause.size if cause.limit else None,
            send_targets=[] if cause.reason == "join_unreachable" else send_targets(ctx),
            intervene_targets=intervene_targets(ctx),
            error=decision.secrets.mask(ctx.run.error.message) if ctx.run.error else None,
            has_output=ctx.run.produced,
            output=decision.secrets.preview(ctx.run.output),
            conditions=decision.secrets.preview([each.as_record() for each in cause.conditions]),
        )
        if cause.job is not None and cause.reason in repeats.REASONS:
            escalation.input = decision.secrets.preview(cause.job.input)
        if earlier := cause.earlier:
            escalation.earlier_call = EarlierCallView(
                idempotency_key=earlier.key,
                input=decision.secrets.preview(earlier.input),
                succeeded=earlier.succeeded,
                result=decision.secrets.preview(earlier.result),
            )
    config = decision.secrets.preview(task.config)
    if escalation is not None and ctx.run.role == "parked":
        config = {**config, "prompt": escalation.message}
    if config.get("specialTargets"):
        config = {**config, "specialTargets": special_targets(ctx)}
    return TaskView(
        confirm_id=task.confirm_id,
        process_inst_id=ctx.instance.id,
        flow_id=ctx.instance.flow_id,
        activity_id=ctx.node.id,
        activity_name=ctx.node.name,
        activity_inst_id=ctx.run.inst_id,
        type=task.mode,
        config=config,
        assignees=list(task.assignees),
        opened_at=task.opened_at_ms,
        available_operations=task_operations(ctx, task, caller, targets, general),
        return_targets=targets,
        escalation=escalation,
        deadline=ctx.deadline,
        variables=decision.secrets.preview(dict(islice(_short_inputs(ctx), _TASK_VARIABLES))),
    )


def _short_inputs(ctx: RunContext) -> Iterator[tuple[str, Any]]:
    state = ctx.decision.variables(ctx.instance)
    for key, declaration in state.declarations.items():
        if declaration.internal or declaration.type == "password":
            continue
        value = state.get_store_value(key) if key in state.store else None
        # The length comes first, so that a long value is not encoded for every task in a list.
        is_sized = isinstance(value, str | list | dict)
        if value is not None and (
            not is_sized or (0 < len(value) <= _SHORT_BYTES and len(json.encode(value)) <= _SHORT_BYTES)
        ):
            yield key, value.copy() if isinstance(value, list) else value


def heartbeat_of(decision: Decision, job: Job, now_ms: int) -> FlowHeartbeat:
    ctx = RunContext.at(decision, job.instance, job.run)
    return FlowHeartbeat(
        process_inst_id=ctx.instance.id,
        timestamp=now_ms,
        parent_inst_id=parent_id(ctx.instance.id),
        meta=ctx.node.display.get("flow_heartbeat"),
        activity_id=ctx.node.id,
        activity_inst_id=ctx.run.inst_id,
        elapsed_ms=max(now_ms - ctx.run.started_at_ms, 0),
        estimated_ms=ctx.node.estimate_ms,
    )
