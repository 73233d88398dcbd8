"""Facts about signals that a filter could not read, and those of LISTENs, which rework gives back."""

from msgspec.structs import replace

from trioflow.core.state.facts import Fact
from trioflow.core.state.family import Family, InstanceState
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
