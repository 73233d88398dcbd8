"""Facts about a run's conversation with a model. Each message is in the log once."""

from typing import Any

from trioflow.core.conversation import Usage
from trioflow.core.facts import Fact
from trioflow.core.state import Call, Family, Instance, Talk


class TalkBegun(Fact, tag="TalkBegun"):
    run: int
    messages: list[Any]
    model: str | None
    schema: dict[str, Any] | None
    files: list[Any]

    def apply(self, family: Family, instance: Instance) -> None:
        run = instance.runs[self.run]
        # One number is left for a turn of the earlier conversation that spoke and then failed.
        first_turn = run.talk.first_turn + run.talk.rounds + 1 if run.talk else 1
        run.talk = Talk(list(self.messages), self.model, self.schema, self.files, first_turn=first_turn)


class TurnTaken(Fact, tag="TurnTaken"):
    """`messages` is the model's reply, and after it any request to try again."""

    run: int
    messages: list[Any]
    usage: Usage
    calls: list[Call]

    def apply(self, family: Family, instance: Instance) -> None:
        talk = _talk(instance, self.run)
        talk.messages += self.messages
        talk.rounds += 1
        talk.usage += self.usage
        talk.calls, talk.dispatched = list(self.calls), False


class CallsDispatched(Fact, tag="CallsDispatched"):
    run: int

    def apply(self, family: Family, instance: Instance) -> None:
        _talk(instance, self.run).dispatched = True


class CallEdited(Fact, tag="CallEdited"):
    run: int
    index: int
    call: Call

    def apply(self, family: Family, instance: Instance) -> None:
        _talk(instance, self.run).calls[self.index] = self.call


class CallAnswered(Fact, tag="CallAnswered"):
    run: int
    index: int
    content: str

    def apply(self, family: Family, instance: Instance) -> None:
        talk = _talk(instance, self.run)
        talk.results[self.index] = self.content
        if len(talk.results) == len(talk.calls):
            talk.messages += [
                {"role": "tool", "content": talk.results[index], "tool_call_id": call.id}
                for index, call in enumerate(talk.calls)
            ]
            talk.calls, talk.results = [], {}


def _talk(instance: Instance, run_id: int) -> Talk:
    talk = instance.runs[run_id].talk
    assert talk is not None
    return talk
