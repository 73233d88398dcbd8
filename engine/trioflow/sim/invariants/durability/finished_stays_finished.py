"""Work starts only once it is committed, ends only by its own result, and then never runs again."""

from trioflow.core.state.facts.runs import Produced
from trioflow.core.state.facts.work import JobAdded, TaskOpened
from trioflow.core.state.ledger import WITHIN_FAMILY
from trioflow.sim.harness.trace import Answered, Called, Trace, on
from trioflow.sim.invariants.base import Invariant


class FinishedStaysFinished(Invariant):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._uncalled: set[int] = set()
        self._answered: set[int] = set()
        self._awaited: dict[int, int] = {}
        """For each run, the attempt whose result it waits for."""

    @on(JobAdded)
    def check_new_work(self, added: JobAdded) -> None:
        job, instance = added.job, self.trace.family.instances[added.instance]
        run = instance.runs[job.run]
        is_done = run.status != "live" or (run.produced and not job.part)
        if run.conversation is not None and job.kind == "model":
            is_done |= job.input["turn"] <= run.conversation.rounds
        elif run.conversation is not None and job.part.startswith("call"):
            turn, index = map(int, job.part.removeprefix("call").split("."))
            is_done |= turn < run.conversation.rounds or index in run.conversation.results
        if is_done:
            self.broken(f"Work of {self.trace.label(instance, job.run)} that had finished is to run again.")
        if job.kind == WITHIN_FAMILY:
            return  # It ends in the decision that began it.
        self._uncalled.add(job.id)
        if not job.part:
            self._awaited[job.run] = job.id

    @on(Called)
    def check_call(self, called: Called) -> None:
        if called.work.job.id not in self._uncalled:
            self.broken(f"An attempt at {called.work.node.id} was made twice, or before it was committed.")
        self._uncalled.remove(called.work.job.id)

    @on(Answered)
    def note_answer(self, answered: Answered) -> None:
        self._answered.add(answered.job.id)

    @on(TaskOpened)
    def leave_it_to_a_person(self, opened: TaskOpened) -> None:
        self._awaited.pop(opened.task.run, None)

    @on(Produced)
    def check_result(self, produced: Produced) -> None:
        if (job := self._awaited.pop(produced.run, None)) is not None and job not in self._answered:
            label = self.trace.label(self.trace.family.instances[produced.instance], produced.run)
            self.broken(f"{label} took a stale result: its latest attempt has not answered.")
