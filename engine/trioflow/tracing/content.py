"""Prompts, answers and tool calls in the GenAI conventions' form, for an operator who has asked for them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from opentelemetry.trace import Span

from trioflow.activities.work import Work
from trioflow.core.state.messages import Message, TurnResult
from trioflow.errors import Refused
from trioflow.tracing.attempts import finish_reason, is_tool_call
from trioflow.variables import plain


def capture_input(span: Span, work: Work) -> None:
    """From the stored messages, in which a password is sealed wherever it came from."""
    job, mask = work.job, work.secrets.mask
    if job.kind == "model" and (conversation := work.conversation()):
        messages = [_message(each) for each in mask(conversation.messages)]
        if work.node.definition.type == "LLM_AGENT":
            prompt_at = next(index for index, each in enumerate(messages) if each["role"] == "user")
            messages[prompt_at:prompt_at] = map(_message, work.shown(work.histories()))
        span.set_attribute("gen_ai.input.messages", _json(messages))
    elif is_tool_call(work.node, job):
        arguments = job.input["arguments"] if job.kind == "mcp" else job.input
        span.set_attribute("gen_ai.tool.call.arguments", _json(mask(arguments)))


def capture_output(span: Span, work: Work, output: Any) -> None:
    if isinstance(output, TurnResult):
        message = _message(work.shown(output.message)) | {"finish_reason": finish_reason(bool(output.calls))}
        span.set_attribute("gen_ai.output.messages", _json([message]))
    elif is_tool_call(work.node, work.job):
        with suppress(Refused):  # The core fails the call for such a result.
            result = work.shown(plain(output, work.limits.value_bytes))
            span.set_attribute("gen_ai.tool.call.result", _json(result))


def _message(given: Mapping[str, Any]) -> dict[str, Any]:
    """Files and reasoning are left out."""
    message = msgspec.convert(given, Message)
    if message.role == "tool":
        parts = [{"type": "tool_call_response", "id": message.tool_call_id, "response": message.text}]
    else:
        parts = [{"type": "text", "content": message.text}] if message.text else []
    parts += [
        {"type": "tool_call", "id": call.id, "name": call.function.name, "arguments": call.function.arguments}
        for call in message.tool_calls
    ]
    return {"role": message.role, "parts": parts}


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
