"""How much of the earlier turns a model is sent."""

from typing import Any

import msgspec

from trioflow.definition.graph import Node, Program
from trioflow.definition.structs import Chat

_BYTES_PER_TOKEN = 3
"""A Chinese character is three bytes and up to one token. English takes fewer tokens than this counts."""
_INSTRUCTING_ROLES = ("system", "developer")

Messages = list[dict[str, Any]]


def turns_needed(program: Program) -> int:
    """How many earlier turns a turn of this chat reads."""
    chat = program.root.flow.chat
    assert chat is not None
    return max(chat.history, *(node.config.history or 0 for node in program.nodes()))


def history_for(node: Node, chat: Chat | None, histories: Messages) -> Messages:
    """The latest turns that fit. One that is too large goes without its tool calls and their results."""
    count, budget = node.config.history, node.config.history_tokens
    if chat is not None:
        count, budget = chat.history if count is None else count, budget or chat.history_tokens
    if count is None and budget is None:
        return histories
    if count == 0:
        return []
    instructions = [message for message in histories if message["role"] in _INSTRUCTING_ROLES]
    room = float("inf") if budget is None else budget - estimate_tokens(instructions)
    kept: list[Messages] = []
    for turn in _turns(histories)[::-1][:count]:
        if node.kind == "INTENT" or (size := estimate_tokens(turn)) > room:
            turn = _without_calls(turn)
            size = estimate_tokens(turn)
        if (room := room - size) < 0:
            break
        kept.append(turn)
    return instructions + [message for turn in reversed(kept) for message in turn]


def estimate_tokens(messages: Messages) -> int:
    return -(-len(msgspec.json.encode(messages)) // _BYTES_PER_TOKEN) if messages else 0


def _turns(histories: Messages) -> list[Messages]:
    turns: list[Messages] = []
    for message in histories:
        if message["role"] not in _INSTRUCTING_ROLES:
            if message["role"] == "user" or not turns:
                turns.append([])
            turns[-1].append(message)
    return turns


def _without_calls(turn: Messages) -> Messages:
    return [message for message in turn if message["role"] != "tool" and not message.get("tool_calls")]
