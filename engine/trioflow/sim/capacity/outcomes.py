"""What became of each case, which is a root instance with its children."""

from collections import Counter
from dataclasses import dataclass, field

from trioflow.core.state.facts.conversations import TurnTaken
from trioflow.core.state.facts.instances import Ended
from trioflow.core.state.facts.routing import Finished
from trioflow.core.state.facts.runs import Failed
from trioflow.events.contract import GuardEscalation
from trioflow.sim.harness.counting import outcome_of
from trioflow.sim.harness.trace import Observer, Trace, on
from trioflow.sim.scenario.plan import DEFAULT_MODEL


@dataclass(slots=True)
class Case:
    began: float = 0
    ended: float = 0
    outcome: str = ""
    ends: tuple[str, ...] = ()
    """The flow's own END activities that it reached."""
    missed: tuple[str, ...] = ()
    """The activities that timed out."""
    escalations: tuple[str, ...] = ()
    unmet: tuple[str, ...] = ()
    """The expectations and properties that it broke."""
    came_true: tuple[str, ...] = ()
    """The `sometimes` properties that held for it."""
    tokens: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By model, and `input` or `output`."""


class Outcomes(Observer):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.case = Case()

    @on(Finished)
    def note_end(self, finished: Finished) -> None:
        if not finished.instance and finished.status == "completed":
            node = self.trace.node(self.trace.family.root, finished.run)
            if node.is_end and node.group is None:
                self.case.ends = _with(self.case.ends, node.id)

    @on(Failed)
    def note_deadline(self, failed: Failed) -> None:
        if failed.failure.type == "Timeout":
            label = self.trace.label(self.trace.family.instances[failed.instance], failed.run)
            self.case.missed = _with(self.case.missed, label)

    @on(GuardEscalation)
    def note_escalation(self, event: GuardEscalation) -> None:
        self.case.escalations = _with(self.case.escalations, event.reason_code)

    @on(TurnTaken)
    def note_tokens(self, turn: TurnTaken) -> None:
        conversation = self.trace.family.instances[turn.instance].runs[turn.run].conversation
        model = (conversation.model if conversation else None) or DEFAULT_MODEL
        self.case.tokens[model, "input"] += turn.usage.prompt_tokens
        self.case.tokens[model, "output"] += turn.usage.completion_tokens

    @on(Ended)
    def note_outcome(self, ended: Ended) -> None:
        if not ended.instance:
            self.case.outcome = outcome_of(ended)


def _with(names: tuple[str, ...], name: str) -> tuple[str, ...]:
    return names if name in names else (*names, name)
