"""What was acknowledged is in the store, once. What was refused is not there at all."""

from trioflow.core.state.facts.routing import Undone
from trioflow.core.state.facts.runs import Noted, Retried
from trioflow.core.state.facts.signals import SourceHeard
from trioflow.core.state.facts.work import SignalKept, SignalTaken
from trioflow.core.state.lineage import descends
from trioflow.errors import Refused
from trioflow.events.contract import HumanOperation
from trioflow.sim.harness.trace import Began, Replied, Settled, Signalled, Trace, on
from trioflow.sim.invariants.base import Invariant


class NothingLost(Invariant):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._logged: set[str | None] = set()
        self._refused: set[str | None] = set()
        self._first_replies: dict[str | None, int] = {}
        self._signals: dict[str, set[tuple[int, int]]] = {}
        """For each sender, the entry and the subscription at which the signal came in."""
        self._taken_directly = False
        self._source_keys: set[str | None] = set()
        self._may_come_again: set[str] = set()
        """Going back gives a LISTEN the signals that came in before."""

    @on(Began)
    def check_start(self, began: Began) -> None:
        if began.root != self.trace.root:
            self.broken("A start was acknowledged, but the store does not hold that instance.")

    @on(HumanOperation)
    def note_operation(self, event: HumanOperation) -> None:
        if event.comment in self._logged:
            self.broken(f"A {event.operation} that was repeated with its idempotency key took effect twice.")
        self._logged.add(event.comment)

    @on(Replied)
    def check_reply(self, replied: Replied) -> None:
        name, request, reply = replied.operation.operation, replied.operation.comment, replied.reply
        if isinstance(reply, Refused):
            if request in self._logged and reply.code == "task_closed":
                self.broken(f"A {name} that was repeated with its idempotency key was refused: {reply}")
            self._refused.add(request)
        elif request not in self._logged or reply.last_event_id > self.trace.last_seq:
            self.broken(f"A {name} was acknowledged, but the store does not hold it.")
        elif self._first_replies.setdefault(request, reply.last_event_id) != reply.last_event_id:
            self.broken(f"A {name} that was repeated with its idempotency key got a different reply.")

    @on(Settled)
    def check_refusals(self, _: Settled) -> None:
        """A request may be refused while its copy succeeds, but then the copy's sender is told."""
        if (self._refused & self._logged) - self._first_replies.keys():
            self.broken(
                "An operation took effect, although its sender was only ever told that it was refused."
            )

    @on(SignalKept)
    def note_kept(self, kept: SignalKept) -> None:
        if kept.signal.emitter is None:
            self._came_in(kept.signal.sender.user, 0)

    @on(SignalTaken)
    def note_taken(self, taken: SignalTaken) -> None:
        self._taken_directly = not taken.signal

    @on(Noted)
    def note_sender(self, noted: Noted) -> None:
        if self._taken_directly and "signal" in noted.fields:
            self._taken_directly = False
            if "emittedBy" in noted.fields or noted.fields["by"].startswith("skill:"):
                return  # Only an outside sender has a new name for each signal.
            instance = self.trace.family.instances[noted.instance]
            runs, run = instance.runs, instance.runs[noted.run]
            if (
                noted.fields["by"] in self._may_come_again
                and self.trace.node(instance, run.id).kind == "LISTEN"
            ):
                return
            listeners = (runs[each] for each in self.trace.family.subscriptions if each in runs)
            own = (each.id for each in listeners if each.activity == run.activity and descends(run, each))
            self._came_in(noted.fields["by"], max(own, default=run.id))

    @on(SourceHeard)
    def check_key(self, heard: SourceHeard) -> None:
        if heard.key in self._source_keys:
            self.broken("A source's signal came in twice under one key.")
        self._source_keys.add(heard.key)

    @on(Undone, Retried)
    def note_rework(self, _: Undone | Retried) -> None:
        self._may_come_again.update(self._signals)

    def _came_in(self, sender: str, subscription: int) -> None:
        places, entry = self._signals.setdefault(sender, set()), self.trace.entries
        if any(earlier != entry or other == subscription for earlier, other in places):
            self.broken("A signal that was repeated with its idempotency key came in twice.")
        places.add((entry, subscription))

    @on(Signalled)
    def check_signal(self, signalled: Signalled) -> None:
        if signalled.sender not in self._signals:
            self.broken("A signal was acknowledged, but was neither taken nor kept.")
