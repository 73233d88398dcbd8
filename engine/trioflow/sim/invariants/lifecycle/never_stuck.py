"""An instance that has not ended waits for something that can come. A wait for a person has a task.

`Simulation` checks the rest: once the faults have stopped, every instance must end.
"""

from trioflow.core.flow.settle import MOVES_PER_DECISION
from trioflow.core.people.guards import STEP_LIMIT
from trioflow.core.state.facts.instances import Postponed
from trioflow.sim.harness.trace import Committed, Unanswerable, on
from trioflow.sim.invariants.base import Invariant


class NeverStuck(Invariant):
    @on(Committed)
    def check(self, _: Committed) -> None:
        family = self.trace.family
        if (
            any(job.kind != "source" for job in family.jobs.values())
            or family.tasks
            or family.postponed
            or family.root.ended_at_ms is not None
        ):
            return
        if family.turn is not None and family.turn.stage != "begun":
            return
        if family.root.paused_reason in ("HUMAN", "HUMAN_ESCALATION") and not family.root.hold:
            self.broken(f"The instance is paused for {family.root.paused_reason}, but no task is open.")
        instances = family.instances
        waits = (
            self.trace.node(instances[each.instance], each.run) for each in family.subscriptions.values()
        )
        is_held = any(instance.hold for instance in instances.values())
        has_timer = any(timer.is_work or timer.purpose == "deadline" for timer in family.timers.values())
        if not (has_timer or is_held or any(node.kind == "WAIT" for node in waits)):
            self.broken("The instance has not ended, but has no work, task, timer or signal to wait for.")

    @on(Postponed)
    def check_spinning(self, postponed: Postponed) -> None:
        """Each branch may start one run past the limit, which then trips the guard."""
        for instance in filter(None, map(self.trace.family.instances.get, postponed.keys)):
            size = self.world.plan.program.graphs[instance.flow_id].guards.max_steps
            if instance.steps > 2 * (size + instance.grants.get(STEP_LIMIT, 0)) + MOVES_PER_DECISION:
                self.broken("The instance goes round and round, and its maxSteps does not stop it.")

    @on(Unanswerable)
    def check_answers(self, unanswerable: Unanswerable) -> None:
        if unanswerable.task.trip is None:
            self.broken(f"An open task refuses a proper answer: {unanswerable.refusals[0]}")
