"""What a turn adds to its chat: the user's message, and its agents' answers, tool calls and results."""

from typing import Any

from trioflow.core.decision import Decision
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.chats import Said
from trioflow.core.state.messages import TurnResult
from trioflow.definition.graph import Node

NO_RESULT = "No result: the turn went on or ended without one. The call may or may not have been made."


def is_helper(node: Node, *, in_tool: bool) -> bool:
    """Whether a step's model writes for the flow, and not for the chat's user."""
    config = node.config
    if node.kind != "CHAT":
        return True
    if config.transcript is not None:
        return not config.transcript
    return in_tool or config.output_schema is not None or config.history == 0


def is_in_tool(decision: Decision, key: int) -> bool:
    while (parent := decision.instance(key).parent) is not None:
        if parent.as_tool:
            return True
        key = parent.instance
    return False


def transcribe(ctx: RunContext, result: TurnResult) -> None:
    """Add a model's reply. Its reasoning is left out, since no later turn may send that back."""
    decision = ctx.decision
    if result.miss is not None or is_helper(ctx.node, in_tool=is_in_tool(decision, ctx.instance.key)):
        return
    seal = decision.secrets.seal
    message: dict[str, Any] = {"role": "assistant", "content": seal(result.message.get("content"))}
    if calls := result.message.get("tool_calls"):
        message["tool_calls"] = [
            {
                "type": "function",
                "id": seal(call["id"]),
                "function": {part: seal(call["function"][part]) for part in ("name", "arguments")},
            }
            for call in calls
        ]
    if calls or message["content"]:
        decision.record(Said(*ctx.ids, message))


def messages_of(decision: Decision) -> list[dict[str, Any]]:
    """In their stored form. Once the turn has ended, every call has a result."""
    turn, root = decision.family.turn, decision.family.root
    assert turn is not None
    messages = [{"role": "user", "content": turn.message}] if turn.message else []
    for message in turn.messages:
        if message["role"] != "tool" or message["content"] is not None:
            messages.append(message)
        elif root.ended_at_ms is not None:
            messages.append(message | {"content": NO_RESULT})
    answer = root.result.get("text") if isinstance(root.result, dict) else root.result
    if not turn.messages and isinstance(answer, str) and answer:
        messages.append({"role": "assistant", "content": answer})
    return [*decision.family.origin.histories, *messages]
