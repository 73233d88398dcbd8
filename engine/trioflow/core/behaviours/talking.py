"""A run's turns with a model, whoever wants them: an agent, an intent step or a delegated task."""

from typing import Any

import msgspec
from msgspec.structs import replace

from trioflow.core.conversation import SCHEMA_INSTRUCTION, TurnResult
from trioflow.core.facts.talks import TalkBegun, TurnTaken
from trioflow.core.jobs import request
from trioflow.core.state import Call, Talk
from trioflow.core.step import Step
from trioflow.core.traits import NO_EFFECT

MODEL_ATTEMPTS = 4
ROUNDS_FOR_ONE_ANSWER = 3
"""How often a model without tools is asked for an answer that fits."""


def talk_of(step: Step) -> Talk:
    assert step.run.talk is not None
    return step.run.talk


def begin_talk(
    step: Step,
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
    case = step.case
    case.record(TalkBegun(*step.ids, case.stored(messages), model, schema, case.stored(files)))


def ask(step: Step) -> None:
    talk = talk_of(step)
    turn, name = talk.first_turn + talk.rounds, talk.model or ""
    request(step, "model", name, {"turn": turn}, NO_EFFECT, part=f"turn{turn}", attempts=MODEL_ATTEMPTS)


def take_turn(step: Step, output: Any) -> TurnResult:
    """Only what the model wrote stays sealed, since a password may equal a count or a field's name."""
    seal = step.case.keeper.seal
    result = msgspec.convert(step.case.keeper.unseal(output), TurnResult)
    messages = [result.message]
    if result.miss is not None:
        again = f"That answer cannot be used: {result.miss}\nAnswer again, with JSON that fits the schema."
        messages.append({"role": "user", "content": again})
    calls = [
        replace(call, **{name: seal(getattr(call, name)) for name in ("id", "name", "arguments", "problem")})
        for call in msgspec.convert(result.calls, list[Call])
    ]
    step.case.record(TurnTaken(*step.ids, seal(messages), result.usage, calls))
    # A gateway can give each turn to another model.
    turn = {"model": seal(result.model), "usage": msgspec.to_builtins(result.usage)}
    step.note(turn | {"usage": msgspec.to_builtins(talk_of(step).usage)}, modelTurns=turn)
    return replace(result, data=seal(result.data))
