"""Each instance ends with exactly one final event, after all its steps and children have closed."""

from trioflow.core.state.ids import is_within
from trioflow.events.contract import EVENT_TYPES, Event, FlowCompleted, FlowFailed, FlowStart, FlowStep
from trioflow.sim.harness.trace import Settled, Trace, on
from trioflow.sim.invariants.base import Invariant


class OneFinalEvent(Invariant):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._open_steps: dict[str, dict[str, None]] = {}
        """For each instance that has started and has not ended."""

    @on(*EVENT_TYPES.values())
    def check(self, event: Event) -> None:
        instance_id = event.process_inst_id
        if type(event) is FlowStart:
            self._open_steps[instance_id] = {}
        elif (steps := self._open_steps.get(instance_id)) is None:
            self.broken(f"A {event.event_type} came after the instance's final event, or before its first.")
        elif type(event) is FlowStep:
            if event.duration is None:
                steps[event.activity_inst_id] = None
            else:
                steps.pop(event.activity_inst_id, None)
        elif type(event) in (FlowCompleted, FlowFailed):
            del self._open_steps[instance_id]
            if steps:
                self.broken(f"The final event came while the step {next(iter(steps))} was open.")
            if any(is_within(other, instance_id) for other in self._open_steps):
                self.broken("An instance's final event came before its child's.")

    @on(Settled)
    def check_end(self, _: Settled) -> None:
        if self._open_steps:
            self.broken("An instance ended with no final event.")
