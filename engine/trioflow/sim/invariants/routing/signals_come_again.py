"""When a person sends a case back to before a LISTEN, it takes the signals of its undone matches again."""

from collections import defaultdict

from trioflow.core.state.facts.routing import Finished, Undone
from trioflow.core.state.facts.runs import Noted
from trioflow.core.state.facts.work import Subscribed
from trioflow.definition.expressions.compiling import is_template
from trioflow.sim.harness.trace import Committed, Trace, on
from trioflow.sim.invariants.base import Invariant
from trioflow.sim.invariants.passes import repeaters


class SignalsComeAgain(Invariant):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._listeners: dict[tuple[int, str], int] = {}
        """By instance and activity, the run that has subscribed."""
        self._senders: dict[int, str] = {}
        """By match. Each signal has a sender of its own."""
        self._owed: dict[tuple[int, str], set[str]] = defaultdict(set)
        self._is_returning = False

    @on(Subscribed)
    def note_listener(self, subscribed: Subscribed) -> None:
        """Only of a LISTEN that has one subscription at a time, and would take the same signals again."""
        instance = self.trace.family.instances[subscribed.instance]
        node, graph = (
            self.trace.node(instance, subscribed.run),
            self.world.plan.program.graphs[instance.flow_id],
        )
        is_steady = node.config.filter is None and not is_template(node.config.event or "")
        if node.kind == "LISTEN" and is_steady and repeaters(graph) == [node]:
            self._listeners[instance.key, node.id] = subscribed.run

    @on(Noted)
    def note_match(self, noted: Noted) -> None:
        if "signal" in noted.fields and self._listeners and "emittedBy" not in noted.fields:
            activity = self.trace.family.instances[noted.instance].runs[noted.run].activity
            self._senders[noted.run] = noted.fields["by"]
            self._owed[noted.instance, activity].discard(noted.fields["by"])

    @on(Finished)
    def note_return(self, finished: Finished) -> None:
        self._is_returning |= finished.status == "returned"

    @on(Undone)
    def note_undoing(self, undone: Undone) -> None:
        runs = self.trace.family.instances[undone.instance].runs
        for match in self._senders.keys() & undone.runs if self._is_returning else ():
            if self._listeners.get(place := (undone.instance, runs[match].activity)) in undone.runs:
                self._owed[place].add(self._senders[match])
        self._is_returning = False

    @on(Committed)
    def check(self, _: Committed) -> None:
        self._is_returning = False
        for place, senders in self._owed.items():
            if senders and self._listeners[place] in self.trace.family.subscriptions:
                self.broken(
                    f"{place[1]} listens again, and {len(senders)} of its signals have not come back."
                )
