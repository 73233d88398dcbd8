"""Replies for conversations that no script foresaw: filler text, and values that fit a JSON Schema."""

from fractions import Fraction
from random import Random
from typing import Any

import msgspec

from trioflow.core.state.messages import SCHEMA_INSTRUCTION
from trioflow.models.interface import ModelRequest
from trioflow.sim.model_script import ModelScript, ScriptedCall, ScriptedTurn

LABEL = "[simulated]"
_WORDS = (" the", " flow", " waits", " for", " each", " answer", " and", " then", " moves", " on", " again")
_MAX_DEPTH = 8
_MAX_LENGTH = 100


def seeded_turn(request: ModelRequest, script: ModelScript, random: Random) -> ScriptedTurn:
    """Call one tool if any is offered and none was called yet. Otherwise answer."""
    thinking = "".join(_filler(script.thinking_tokens, random))
    if request.tools and not any(message.tool_calls for message in request.messages):
        tool = random.choice(request.tools)
        arguments = _example({"type": "object", **tool.parameters}, tool.parameters, random)
        return ScriptedTurn(
            thinking=thinking, tool_calls=(ScriptedCall(name=tool.name, arguments=arguments),)
        )
    if (schema := _wanted_schema(request)) is not None:
        return ScriptedTurn(
            thinking=thinking, text=msgspec.json.encode(_example(schema, schema, random)).decode()
        )
    return ScriptedTurn(thinking=thinking, text=_filler(script.reply_tokens, random))


def _filler(tokens: int, random: Random) -> tuple[str, ...]:
    return (LABEL, *random.choices(_WORDS, k=tokens - 1)) if tokens else ()


def _wanted_schema(request: ModelRequest) -> Any:
    """Over HTTP, an agent with tools states its schema only in the prompt."""
    if request.output_schema is not None:
        return request.output_schema
    _, stated, schema = request.messages[0].text.rpartition(SCHEMA_INSTRUCTION)
    return msgspec.json.decode(schema) if stated else None


def _example(schema: Any, root: Any, random: Random, depth: int = 0) -> Any:
    """Honours types, enums, bounds and local references. A pattern or a format needs a scripted reply."""
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return None

    def inner(part: Any) -> Any:
        return _example(part, root, random, depth + 1)

    if "$ref" in schema:
        target = root
        for key in schema["$ref"].split("/")[1:]:
            target = target.get(key, {})
        return inner(target)
    if "const" in schema:
        return schema["const"]
    if schema.get("enum"):
        return random.choice(schema["enum"])
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return inner(choices[0])
    kind = schema.get("type", "object" if "properties" in schema else "string")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            return {key: inner(part) for key, part in schema.get("properties", {}).items()}
        case "array":
            length = min(schema.get("minItems") or 1, schema.get("maxItems", _MAX_LENGTH), _MAX_LENGTH)
            return [inner(schema.get("items", {})) for _ in range(length)]
        case "integer" | "number" as kind:
            return _number(schema, kind == "integer", random)
        case "boolean":
            return random.random() < 0.5
        case "string":
            text = "".join(_filler(2, random)).ljust(min(schema.get("minLength", 0), _MAX_LENGTH), ".")
            return text[: schema.get("maxLength")]
    return None


def _number(schema: dict[str, Any], whole: bool, random: Random) -> float:
    step = 1 if whole else 1e-6
    low = schema["exclusiveMinimum"] + step if "exclusiveMinimum" in schema else schema.get("minimum")
    high = schema["exclusiveMaximum"] - step if "exclusiveMaximum" in schema else schema.get("maximum")
    if low is None:
        low = 0 if high is None or high > 0 else high - 100
    if high is None:
        high = low + 100
    value: float = min(max(round(random.uniform(low, high), None if whole else 2), low), high)
    if "multipleOf" in schema:
        unit = Fraction(repr(schema["multipleOf"]))
        multiple = Fraction(repr(value)) // unit * unit
        multiple += unit if multiple < Fraction(repr(low)) else 0
        return int(multiple) if multiple.denominator == 1 else float(multiple)
    return value
