"""Facts about a family as a turn of a chat."""

from typing import Any

from trioflow.core.state.chats import ChatTurn, Stage
from trioflow.core.state.facts import Fact
from trioflow.core.state.family import Family, InstanceState


class ChatJoined(Fact, tag="ChatJoined"):
    number: int
    stage: Stage
    given: tuple[str, ...]
    message: str

    def apply(self, family: Family, instance: InstanceState) -> None:
        family.turn = ChatTurn(self.number, self.stage, self.given, self.message)
        # The wait for earlier turns needs no person, and keeps an instance with no run from ending.
        instance.waits.moving += self.stage != "begun"


class TurnBegun(Fact, tag="ChatTurnBegun"):
    def apply(self, family: Family, instance: InstanceState) -> None:
        assert family.turn is not None
        family.turn.stage = "begun"
        instance.waits.moving -= 1


class Said(Fact, tag="Said"):
    run: int
    message: dict[str, Any]

    def apply(self, family: Family, instance: InstanceState) -> None:
        turn = family.turn
        assert turn is not None
        turn.messages.append(self.message)
        turn.first_result[self.run] = len(turn.messages)
        turn.messages += [
            {"role": "tool", "content": None, "tool_call_id": call["id"]}
            for call in self.message.get("tool_calls", ())
        ]
