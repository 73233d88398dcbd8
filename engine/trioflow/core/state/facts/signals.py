"""Facts about signals from flows and sources, unreadable ones, and those that rework gives back."""

from msgspec.structs import replace

from trioflow.core.state.facts import Fact
from trioflow.core.state.family import Family, InstanceState
from trioflow.core.state.ledger import Effect
from trioflow.core.state.signals import Heard


class SignalHeard(Fact, tag="SignalHeard"):
    """`run` is the LISTEN, which keeps the signal for as long as its match is not undone."""

    run: int
    match: int
    heard: Heard

    def apply(self, family: Family, instance: InstanceState) -> None:
        instance.runs[self.run].hear({self.match: self.heard})
        instance.has_heard = True


class MatchDropped(Fact, tag="MatchDropped"):
    """A match has gone back to its own LISTEN, and so is done with its signal."""

    run: int
    match: int

    def apply(self, family: Family, instance: InstanceState) -> None:
        instance.runs[self.run].forget_heard(self.match)


class SignalsGivenBack(Fact, tag="SignalsGivenBack"):
    run: int
    matches: list[int]

    def apply(self, family: Family, instance: InstanceState) -> None:
        for heard in map(instance.runs[self.run].forget_heard, self.matches):
            family.given_back.setdefault(heard.listener, {})[heard.number] = heard


class GivenBackTaken(Fact, tag="GivenBackTaken"):
    listener: str
    number: int

    def apply(self, family: Family, instance: InstanceState) -> None:
        del family.given_back[self.listener][self.number]
        if not family.given_back[self.listener]:
            del family.given_back[self.listener]


class SignalUnreadable(Fact, tag="SignalUnreadable"):
    signal: int

    def apply(self, family: Family, instance: InstanceState) -> None:
        family.signals[self.signal] = replace(family.signals[self.signal], was_unreadable=True)


def taking_of(key: str) -> str:
    """The `work` under which the ledger holds that a WAIT took the family's own signal with this key."""
    return f"taken:{key}"


class EmittedTaken(Fact, tag="EmittedTaken"):
    """A run took the signal of an EMIT. With a `key` the ledger holds that, to tell when rework undoes it."""

    run: int
    chain: int
    key: str

    def apply(self, family: Family, instance: InstanceState) -> None:
        instance.runs[self.run].chain = self.chain
        if self.key:
            taking = Effect(f"{self.key}/{self.run}", taking_of(self.key), None, outcome="done")
            family.ledger.effects[taking.key] = taking
            family.ledger.hold(taking, (self.run,))


class EmittedAgain(Fact, tag="EmittedAgain"):
    takings: list[str]

    def apply(self, family: Family, instance: InstanceState) -> None:
        for key in self.takings:
            family.ledger.forget(family.ledger.effects[key])


class SourceHeard(Fact, tag="SourceHeard"):
    """A source has delivered, so its failures and interruptions are counted anew."""

    job: int
    listener: str
    key: str | None

    def apply(self, family: Family, instance: InstanceState) -> None:
        family.jobs[self.job] = replace(family.jobs[self.job], failures=0, interruptions=None)
        if self.key is not None:
            family.source_keys.setdefault(self.listener, {})[self.key] = None
