"""Facts about a run's conversation with a model. Each message is in the log once."""

from typing import Any

from trioflow.core.state.conversations import Conversation, PendingToolCall
from trioflow.core.state.facts import Fact
from trioflow.core.state.family import Family, InstanceState
from trioflow.core.state.messages import Usage
from trioflow.core.state.usage import Charge, with_charge


class ConversationBegun(Fact, tag="TalkBegun"):
    run: int
    messages: list[Any]
    model: str | None
    schema: dict[str, Any] | None
    files: list[Any]

    def apply(self, family: Family, instance: InstanceState) -> None:
        run = instance.runs[self.run]
        # One number is left for a turn of the earlier conversation that spoke and then failed.
        first_turn = run.conversation.first_turn + run.conversation.rounds + 1 if run.conversation else 1
        run.conversation = Conversation(
            list(self.messages), self.model, self.schema, self.files, first_turn=first_turn
        )


class TurnTaken(Fact, tag="TurnTaken"):
    """`messages` is the model's reply, and after it any request to try again."""

    run: int
    messages: list[Any]
    usage: Usage
    calls: list[PendingToolCall]

    def apply(self, family: Family, instance: InstanceState) -> None:
        conversation = _conversation(instance, self.run)
        conversation.messages += self.messages
        conversation.rounds += 1
        conversation.usage += self.usage
        conversation.calls, conversation.dispatched = list(self.calls), False


class ModelCharged(Fact, tag="ModelCharged"):
    model: str
    charge: Charge

    def apply(self, family: Family, instance: InstanceState) -> None:
        for each in (*family.ancestors(instance), instance):
            each.usage = with_charge(each.usage, instance.flow_id, self.model, self.charge)


class CallsDispatched(Fact, tag="CallsDispatched"):
    run: int

    def apply(self, family: Family, instance: InstanceState) -> None:
        _conversation(instance, self.run).dispatched = True


class CallEdited(Fact, tag="CallEdited"):
    run: int
    index: int
    call: PendingToolCall

    def apply(self, family: Family, instance: InstanceState) -> None:
        _conversation(instance, self.run).calls[self.index] = self.call


class CallAnswered(Fact, tag="CallAnswered"):
    run: int
    index: int
    content: str
    has_failed: bool = False
    """The tool failed, or a person rejected the call."""

    def apply(self, family: Family, instance: InstanceState) -> None:
        if self.has_failed:
            instance.runs[self.run].recovered = True
        conversation = _conversation(instance, self.run)
        conversation.results[self.index] = self.content
        if (turn := family.turn) is not None and self.run in turn.first_result:
            turn.messages[turn.first_result[self.run] + self.index]["content"] = self.content
        if len(conversation.results) == len(conversation.calls):
            conversation.messages += [
                {"role": "tool", "content": conversation.results[index], "tool_call_id": call.id}
                for index, call in enumerate(conversation.calls)
            ]
            conversation.calls, conversation.results = [], {}


def _conversation(instance: InstanceState, run_id: int) -> Conversation:
    conversation = instance.runs[run_id].conversation
    assert conversation is not None
    return conversation
