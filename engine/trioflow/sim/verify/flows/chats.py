"""Stories of several turns: what a chat's next turn can start from."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from trioflow.core.chats.records import FIRST_TURN, ChatPosition, chat_variables, record_of
from trioflow.core.decision import Decision


def can_be_followed(decision: Decision) -> bool:
    """Whether a next turn could begin now. A queued one begins at the end, like one that is sent then."""
    chat = decision.program.root.flow.chat
    return chat is not None and (decision.family.root.ended_at_ms is not None or chat.if_busy == "INTERRUPT")


def after(previous: Decision | None) -> ChatPosition:
    if previous is None or previous.family.turn is None:
        return FIRST_TURN
    record = record_of(previous)
    whole = replace(record, messages=[*previous.earlier_messages, *record.messages])
    return ChatPosition(previous.family.turn.number + 1, "begun", [whole])


def carried_key(decision: Decision) -> bytes:
    """The turn's number and the chat's variables. Transcripts are not told apart."""
    if (turn := decision.family.turn) is None:
        return b""
    variables = decision.family.root.variables
    return msgspec.json.encode([turn.number, *map(variables.get, chat_variables(decision))])


def later_inputs(previous: Decision, inputs: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Each input without the chat's variables, which are then carried, and as it is."""
    carried, seen = chat_variables(previous), set()
    for given in inputs:
        for variables in ({key: value for key, value in given.items() if key not in carried}, given):
            if (encoded := msgspec.json.encode(variables)) not in seen:
                seen.add(encoded)
                yield variables
