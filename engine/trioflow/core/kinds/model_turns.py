"""A run's turns with a model, whoever wants them: an agent, an intent step or a delegated task."""

from typing import Any

import msgspec
from msgspec.structs import replace

from trioflow.core.run_context import RunContext
from trioflow.core.state.conversations import Conversation, PendingToolCall
from trioflow.core.state.facts.conversations import ConversationBegun, TurnTaken
from trioflow.core.state.messages import MISS_PREFIX, SCHEMA_INSTRUCTION, TurnResult
from trioflow.core.work.jobs import request
from trioflow.core.work.traits import NO_EFFECT

MODEL_ATTEMPTS = 4
ROUNDS_FOR_ONE_ANSWER = 3
"""How often a model without tools is asked for an answer that fits."""


def conversation_of(ctx: RunContext) -> Conversation:
    assert ctx.run.conversation is not None
    return ctx.run.conversation


def begin_conversation(
    ctx: RunContext,
    model: str | None,
    system: list[str | None],
    prompt: str,
    schema: dict[str, Any] | None,
    files: list[Any],
) -> None:
    """The family's `histories` are put in before the prompt when a turn is sent."""
    if schema is not None:
        system = [*system, SCHEMA_INSTRUCTION + msgspec.json.encode(schema).decode()]
    instructions = "\n\n".join(filter(None, system))
    messages = [{"role": "system", "content": instructions}] if instructions else []
    messages.append({"role": "user", "content": prompt})
    decision = ctx.decision
    decision.record(
        ConversationBegun(*ctx.ids, decision.stored(messages), model, schema, decision.stored(files))
    )


def ask(ctx: RunContext) -> None:
    conversation = conversation_of(ctx)
    turn, name = conversation.first_turn + conversation.rounds, conversation.model or ""
    request(ctx, "model", name, {"turn": turn}, NO_EFFECT, part=f"turn{turn}", attempts=MODEL_ATTEMPTS)


def take_turn(ctx: RunContext, output: Any) -> TurnResult:
    """Only what the model wrote stays sealed, since a password may equal a count or a field's name."""
    seal = ctx.decision.secrets.seal
    result = msgspec.convert(ctx.decision.secrets.unseal(output), TurnResult)
    messages = [result.message]
    if result.miss is not None:
        again = f"{MISS_PREFIX}{result.miss}\nAnswer again, with JSON that fits the schema."
        messages.append({"role": "user", "content": again})
    calls = [
        replace(call, **{name: seal(getattr(call, name)) for name in ("id", "name", "arguments", "problem")})
        for call in msgspec.convert(result.calls, list[PendingToolCall])
    ]
    ctx.decision.record(TurnTaken(*ctx.ids, seal(messages), result.usage, calls))
    # A gateway can give each turn to another model.
    turn = {"model": seal(result.model), "usage": msgspec.to_builtins(result.usage)}
    ctx.note(turn | {"usage": msgspec.to_builtins(conversation_of(ctx).usage)}, modelTurns=turn)
    return replace(result, data=seal(result.data))
