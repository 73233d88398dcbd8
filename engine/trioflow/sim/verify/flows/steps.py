"""One step of a story. It holds no id, so it means the same to the search and to a real engine."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from trioflow.activities.failures import failure_of
from trioflow.activities.http.request import HttpError
from trioflow.activities.skills.loading import Skills
from trioflow.core.commands import Command, FinishJob, Operate, Operation, Signal, Tick
from trioflow.core.decision import Decision
from trioflow.core.people.recall import can_recall, sent_tasks
from trioflow.core.state.callers import ADMIN, Caller
from trioflow.core.state.jobs import Job, Timer
from trioflow.core.state.tasks import Task
from trioflow.definition.graph import Program
from trioflow.errors import FinalError
from trioflow.models.interface import ModelError
from trioflow.sim.verify.moves import model_turn


class Step(Struct, frozen=True, rename="camel", omit_defaults=True, forbid_unknown_fields=True, gc=False):
    do: Literal["start", "succeed", "reply", "call", "fail", "operate", "recall", "signal", "wait"]
    activity_id: str = ""
    """A child flow's activity is `FLOW.ID`."""
    nth: int = 0
    """Which of that activity's open jobs or tasks, from the oldest."""
    name: str = ""
    """Of the operation, signal, tool or error."""
    value: Any = None
    """The input, output, form, payload, arguments or error message."""
    action: str | None = None
    target: str | None = None
    by: str = ADMIN.user
    after_ms: int = 0
    unchecked: str = ""
    """The name of the part of `value` that its type allows, but that may not suit its use."""
    under_way: tuple[str, ...] = ()
    """The activities whose skills have read their idempotency keys by now, and so may have had an effect."""


class NotOnOffer(LookupError):
    """The story has come to a step that the flow does not allow here."""


def unchecked_in(story: Iterable[Step]) -> str:
    return next((step.unchecked for step in story if step.unchecked), "")


def label(program: Program, flow_id: str, activity: str) -> str:
    return activity if flow_id == program.root.flow.id else f"{flow_id}.{activity}"


def label_of(decision: Decision, waiting: Job | Task | Timer) -> str:
    instance = decision.family.instances[waiting.instance]
    return label(decision.program, instance.flow_id, instance.runs[waiting.run].activity)


def open_tasks(decision: Decision) -> list[Task]:
    """Nobody answers an escalation."""
    return [task for task in decision.family.tasks.values() if task.trip is None]


def recallable_tasks(decision: Decision) -> list[Task]:
    sent = sent_tasks(decision, decision.family.root)
    return [ctx.run.task for ctx in sent if ctx.run.task is not None and can_recall(ctx, ADMIN)]


def jobs_reading_keys(step: Step, decision: Decision, command: Command, skills: Skills) -> list[Job]:
    """The skills that show themselves to be effects just before the step."""
    ending = command.job if type(command) is FinishJob else None
    return [
        job
        for job in decision.family.jobs.values()
        if job.effect is None
        and (job.id == ending or label_of(decision, job) in step.under_way)
        and skills[job.name].reads_key
    ]


def command_for(step: Step, decision: Decision) -> Command:
    family, caller = decision.family, Caller(step.by, ADMIN.roles)
    if step.do == "wait":
        return Tick()
    if step.do == "signal":
        return Signal(caller, family.root.id, step.name, step.value)
    if step.do in ("operate", "recall"):
        task = _pick(
            step, decision, open_tasks(decision) if step.do == "operate" else recallable_tasks(decision)
        )
        name: Any = step.name
        operation = Operation(
            operation=name,
            confirm_id=task.confirm_id,
            action=step.action,
            data=step.value,
            recall=step.do == "recall",
            **{"to" if name == "DELEGATE_H2H" else "target": step.target},  # type: ignore[arg-type]
        )
        return Operate(caller, family.instances[task.instance].id, operation)
    job = _pick(step, decision, list(family.jobs.values()))
    if step.do == "fail":
        return FinishJob(job.id, None, failure_of(error_for(step, job)))
    if (job.kind == "model") != (step.do != "succeed"):
        raise NotOnOffer
    return FinishJob(job.id, step.value if step.do == "succeed" else _turn(step, decision, job))


def _pick(step: Step, decision: Decision, waiting: list[Any]) -> Any:
    named = [each for each in waiting if label_of(decision, each) == step.activity_id]
    if step.nth >= len(named):
        raise NotOnOffer
    return named[step.nth]


def _turn(step: Step, decision: Decision, job: Job) -> Any:
    if step.do == "reply":
        return model_turn(step.value.get("data"), text=step.value.get("text", ""))
    instance = decision.family.instances[job.instance]
    tools = decision.graph(instance).nodes[instance.runs[job.run].activity].config.tools
    for place, tool in enumerate(tools):
        if step.name == (tool.skill or tool.flow or tool.tool or tool.mcp):
            return model_turn(
                calls=[[f"call-{job.part}", step.name, step.value, place, step.name, not tool.mcp]]
            )
    raise NotOnOffer


def error_for(step: Step, job: Job) -> Exception:
    """A time-out leaves the outcome unknown. Any other failure is final, and did nothing."""
    is_timeout = step.name == "Timeout"
    if job.kind == "http" and not is_timeout:
        return HttpError(step.value, refused=True)
    if job.kind == "model" and not is_timeout:
        return ModelError(step.value, retryable=False)
    error: Exception = type(step.name, (Exception if is_timeout else FinalError,), {})(step.value)
    return error
