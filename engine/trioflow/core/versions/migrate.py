"""Carrying out a migration: stop what no longer fits, record the new version, and settle."""

from trioflow.core.commands import Migrate
from trioflow.core.decision import Decision
from trioflow.core.flow.back import replace
from trioflow.core.flow.settle import settle
from trioflow.core.flow.start import defer
from trioflow.core.flow.undo import undo
from trioflow.core.queries.views import View
from trioflow.core.run_context import RunContext
from trioflow.core.state.callers import Caller
from trioflow.core.state.facts.instances import Operated, VariablesChanged
from trioflow.core.state.facts.routing import Parked, Rerouted, Started
from trioflow.core.state.facts.versions import Migrated
from trioflow.core.state.log import encode_snapshot, replay
from trioflow.core.versions.effects import lost_effects
from trioflow.core.versions.mapping import ActivityMapping
from trioflow.core.versions.plan import Plan
from trioflow.core.versions.removal import remove_finished
from trioflow.definition.graph import Program
from trioflow.errors import Conflict, Forbidden
from trioflow.events.contract import UpdateVariables

_PROBLEMS_SHOWN = 10
_WHY = "the instance moved to another version of its flow"


class MigratedStep(View):
    process_inst_id: str
    activity_id: str


class MigrationView(View, kw_only=True):
    process_inst_id: str
    from_version: str
    version: str
    dry_run: bool
    standing: list[MigratedStep] = []  # noqa: RUF012 - msgspec copies it
    """The runs that stay, finished or not, with their tasks."""
    restarted: list[MigratedStep] = []  # noqa: RUF012
    cancelled: list[MigratedStep] = []  # noqa: RUF012
    """By their ids in the old version."""
    removed: list[MigratedStep] = []  # noqa: RUF012
    """Finished activities that the new version lacks."""
    started: list[MigratedStep] = []  # noqa: RUF012
    skipped: list[MigratedStep] = []  # noqa: RUF012
    """New activities on a stretch that the instance has passed."""


def require_admin(caller: Caller) -> None:
    if not caller.is_admin:
        raise Forbidden("Only an admin can migrate an instance.")


def migrate(decision: Decision, command: Migrate, program: Program, now_ms: int) -> MigrationView:
    """`program` is the command's version. A dry run is the same migration, made on a copy."""
    require_admin(command.caller)
    if decision.unfinished(command.instance_id).parent is not None:
        raise Conflict("A child is migrated with its root instance.", code="cannot_migrate")
    view = MigrationView(
        process_inst_id=command.instance_id,
        from_version=decision.program.version,
        version=program.version,
        dry_run=command.dry_run,
    )
    if view.from_version == view.version:
        return view  # So that a repeat, with its `renames`, does nothing.
    # Planning takes removed activities out of the state, so a refusal must come while it is only a copy.
    copy = decision.with_state(replay(encode_snapshot(decision.family)), decision.seq)
    plans = _plans(copy, command, program)
    decision, plans = (copy, plans) if command.dry_run else (decision, _plans(decision, command, program))
    decision.now_ms = max(decision.now_ms, now_ms)
    entry = {"operation": "MIGRATE", **command.caller.credit, "at": decision.now_ms}
    versions = {"fromVersion": view.from_version, "version": view.version, "renames": command.renames}
    decision.record(Operated(0, entry | versions | {"lastEventId": decision.seq}))
    for plan in plans:
        _describe(plan, view)
        _stop(decision, plan)
    decision.change_program(program)
    for plan in plans:
        _go_on(decision, plan)
    recorded = len(decision.facts)
    stuck = [
        (plan.instance, run) for plan in plans for run in plan.instance.live_runs() if run.role == "parked"
    ]
    settle(decision)
    for instance, run in stuck:
        if run.id not in instance.runs:  # Work can now reach the join, so its escalation is closed.
            step = MigratedStep(process_inst_id=instance.id, activity_id=run.activity)
            view.standing = [each for each in view.standing if each != step]
            view.cancelled.append(step)
    view.started = [
        MigratedStep(process_inst_id=decision.instance(fact.instance).id, activity_id=fact.activity)
        for fact in decision.facts[recorded:]
        if isinstance(fact, Started | Parked)
    ]
    return view


def _plans(decision: Decision, command: Migrate, program: Program) -> list[Plan]:
    family, old = decision.family, decision.program
    plans, problems = [], []
    if program.root.flow.id != family.root.flow_id:
        problems.append(f"That is a version of the flow {program.root.flow.id!r}.")
    elif family.turn is not None or program.root.flow.chat is not None:
        problems.append("A chat's turn ends on its own version, and the next turn starts on the latest.")
    elif family.postponed or any(each.ended_children for each in family.instances.values()):
        problems.append("It is in the middle of a long step. Try again.")
    else:
        root = ActivityMapping(old.root, program.root, command.renames)
        children = {
            flow_id: ActivityMapping(graph, program.graphs[flow_id], {})
            for flow_id, graph in old.graphs.items()
            if flow_id in program.graphs
        }
        for instance in family.instances.values():
            if (flow_id := instance.flow_id) not in program.graphs:
                problems.append(f"A child runs the flow {flow_id!r}, which is no longer called.")
                continue
            mapping, given = (root, command.variables) if instance.parent is None else (children[flow_id], {})
            removed = remove_finished(decision, instance, mapping)
            plans.append(Plan(decision, instance, mapping, removed, given))
            where = "" if instance.parent is None else f"In the flow {flow_id!r}: "
            problems += (where + problem for problem in plans[-1].problems)
        problems += lost_effects(family, root, children)
    if problems:
        reasons = " ".join(list(dict.fromkeys(problems))[:_PROBLEMS_SHOWN])
        raise Conflict(f"The instance cannot move to {program.version}. {reasons}", code="cannot_migrate")
    return plans


def _describe(plan: Plan, view: MigrationView) -> None:
    def steps(activities: list[str]) -> list[MigratedStep]:
        owner = plan.instance.id
        return [MigratedStep(process_inst_id=owner, activity_id=each) for each in dict.fromkeys(activities)]

    stopped = plan.cancelled.keys() | {run.id for run in plan.restarted}
    standing = (run for run in plan.instance.runs.values() if run.id not in stopped and run.role != "mark")
    view.standing += steps([plan.mapping[run.activity].id for run in standing])
    view.restarted += steps([plan.mapping[run.activity].id for run in plan.restarted])
    view.cancelled += steps([run.activity for run in plan.cancelled.values()])
    view.removed += steps(plan.removed_runs)
    view.skipped += steps(list(plan.skipped))


def _stop(decision: Decision, plan: Plan) -> None:
    """This comes before the change of version, since closing a run reads its old activity."""
    instance = plan.instance
    undo(decision, instance, plan.cancelled.values(), _WHY)
    for run in plan.restarted:
        for restarted in replace(RunContext(decision, instance, run), [run], _WHY, "rework"):
            defer(restarted, run.returned)
    for run_id, (kept, _) in plan.routes.items():
        decision.record(Rerouted(instance.key, run_id, kept))


def _go_on(decision: Decision, plan: Plan) -> None:
    instance, version = plan.instance, decision.program.version
    decision.record(
        Migrated(instance.key, version, plan.renames, plan.removed_activities, plan.removed_variables)
    )
    if plan.new_variables:
        decision.record(VariablesChanged(instance.key, plan.new_variables, {}))
        decision.announce(instance, UpdateVariables(variables=plan.new_variables, appended={}))
    for run_id, (_, gained) in plan.routes.items():
        decision.record(Rerouted(instance.key, run_id, [*instance.runs[run_id].took, *gained]))
