"""Facts about what a run waits for: jobs, timers, tasks, signals and children."""

from collections.abc import Iterable
from typing import Any

from trioflow.core.state.facts import Fact, run_and_callers, without
from trioflow.core.state.facts.effects import begin_call, interrupt_call
from trioflow.core.state.family import Family, InstanceState
from trioflow.core.state.jobs import Job, Timer
from trioflow.core.state.runs import Batch
from trioflow.core.state.signals import KeptSignal, Subscription
from trioflow.core.state.tasks import Task

_CLOSED_TASKS_REMEMBERED = 256


class JobAdded(Fact, tag="JobAdded"):
    job: Job

    def apply(self, family: Family, instance: InstanceState) -> None:
        job = self.job
        family.last_id = job.id
        family.jobs[job.id] = job
        run = instance.runs[job.run]
        run.jobs += (job.id,)
        if job.kind == "source":
            return  # It is part of a subscription, which alone says whether the run is work.
        instance.waits.moving += 1
        if not job.part:
            run.attempt = job.attempt
        if job.effect is not False:
            begin_call(family.ledger, instance, job)
        if instance.parent:
            _mark_acted(family, instance, job.run)
        run.acted = True


class JobEnded(Fact, tag="JobEnded"):
    job: int

    def apply(self, family: Family, instance: InstanceState) -> None:
        job = family.jobs.pop(self.job)
        run = instance.runs[job.run]
        run.jobs = without(run.jobs, self.job)
        instance.waits.moving -= job.kind != "source"
        if job.key in family.ledger.effects:
            interrupt_call(family.ledger, job)


class TimerSet(Fact, tag="TimerSet"):
    timer: Timer

    def apply(self, family: Family, instance: InstanceState) -> None:
        family.last_id = self.timer.id
        family.timers[self.timer.id] = self.timer
        instance.runs[self.timer.run].timers += (self.timer.id,)
        instance.waits.moving += self.timer.is_work

    def scopes_changed(self, instance: InstanceState) -> Iterable[int]:
        return (instance.runs[self.timer.run].scope,) if self.timer.purpose == "repeat" else ()


class TimerEnded(Fact, tag="TimerEnded"):
    timer: int

    def apply(self, family: Family, instance: InstanceState) -> None:
        timer = family.timers.pop(self.timer)
        instance.waits.moving -= timer.is_work
        run = instance.runs[timer.run]
        run.timers = without(run.timers, self.timer)


class TaskOpened(Fact, tag="TaskOpened"):
    task: Task

    def apply(self, family: Family, instance: InstanceState) -> None:
        task = self.task
        family.last_id = task.id
        family.tasks[task.confirm_id] = task
        family.viewers.setdefault(instance.id, {}).update(dict.fromkeys(task.assignees))
        run = instance.runs[task.run]
        run.tasks += (task.confirm_id,)
        instance.waits.count_task(task, 1)
        if task.trip is None and not task.part:
            run.task = task
            for owner, asking in run_and_callers(family, instance, task.run):
                for each in (asking, *owner.groups_around(asking)):
                    each.asked = True
        if task.strategy == "CRITICAL_PAUSE" and run.id not in instance.critical_runs:
            instance.critical_runs += (run.id,)


class TaskClosed(Fact, tag="TaskClosed"):
    confirm_id: str
    outcome: str
    by: str | None = None
    sent: bool = False
    comment: str | None = None

    def apply(self, family: Family, instance: InstanceState) -> None:
        task = family.tasks.pop(self.confirm_id)
        instance.waits.count_task(task, -1)
        run = instance.runs[task.run]
        run.tasks = without(run.tasks, self.confirm_id)
        family.closed_tasks[self.confirm_id] = (instance.id, self.outcome)
        if len(family.closed_tasks) > _CLOSED_TASKS_REMEMBERED:
            del family.closed_tasks[next(iter(family.closed_tasks))]
        if self.by is not None:
            _mark_acted(family, instance, run.id)
        if self.sent:
            run.sent_by, run.comment = self.by, self.comment
        # Whoever hands a task to a model or a skill gives it their answer.
        if self.sent or (self.by is not None and task.trip is None and not task.part):
            for _, answered in run_and_callers(family, instance, run.id):
                answered.answered = True


class Subscribed(Fact, tag="Subscribed"):
    run: int
    event: str
    senders: tuple[str, ...] = ()

    def apply(self, family: Family, instance: InstanceState) -> None:
        family.subscriptions[self.run] = Subscription(self.instance, self.run, self.event, self.senders)
        instance.waits.subscribed[self.run] = None

    def scopes_changed(self, instance: InstanceState) -> Iterable[int]:
        return (instance.runs[self.run].scope,)


class Unsubscribed(Fact, tag="Unsubscribed"):
    run: int

    def apply(self, family: Family, instance: InstanceState) -> None:
        del family.subscriptions[self.run], instance.waits.subscribed[self.run]


class SignalKept(Fact, tag="SignalKept"):
    signal: KeptSignal

    def apply(self, family: Family, instance: InstanceState) -> None:
        family.last_id = self.signal.id
        family.signals[self.signal.id] = self.signal


class SignalTaken(Fact, tag="SignalTaken"):
    run: int
    signal: int

    def apply(self, family: Family, instance: InstanceState) -> None:
        family.signals.pop(self.signal, None)
        _mark_acted(family, instance, self.run)


class BatchPlanned(Fact, tag="BatchPlanned"):
    """Every item is to run, except those that had a result in an earlier attempt."""

    run: int
    items: list[Any]
    labels: list[str]

    def apply(self, family: Family, instance: InstanceState) -> None:
        run = instance.runs[self.run]
        earlier = run.batch or Batch()
        done = {earlier.labels[index]: result for index, result in earlier.results.items()}
        results = {index: done[label] for index, label in enumerate(self.labels) if label in done}
        waiting = [index for index in reversed(range(len(self.items))) if index not in results]
        run.batch = Batch(self.items, self.labels, waiting, results)


class ItemTaken(Fact, tag="ItemTaken"):
    run: int

    def apply(self, family: Family, instance: InstanceState) -> None:
        _batch(instance, self.run).waiting.pop()


class ItemEnded(Fact, tag="ItemEnded"):
    run: int
    index: int
    result: Any
    error: str | None

    def apply(self, family: Family, instance: InstanceState) -> None:
        batch = _batch(instance, self.run)
        if self.error is None:
            batch.results[self.index] = self.result
        else:
            batch.errors[self.index] = self.error


class RoundEnded(Fact, tag="RoundEnded"):
    """A LOOP keeps only its latest result."""

    run: int
    index: int
    result: Any

    def apply(self, family: Family, instance: InstanceState) -> None:
        instance.runs[self.run].batch = Batch(results={self.index: self.result})


def _batch(instance: InstanceState, run_id: int) -> Batch:
    batch = instance.runs[run_id].batch
    assert batch is not None
    return batch


def _mark_acted(family: Family, instance: InstanceState, run_id: int) -> None:
    for _, run in run_and_callers(family, instance, run_id):
        run.acted = True
