"""One turn of a model: the request that a run's conversation makes, and what the reply asks for."""

import base64
import hashlib
import mimetypes
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import msgspec

from trioflow.activities.agents.answers import read_answer
from trioflow.activities.mcp.servers import McpError, McpTool
from trioflow.activities.skills.skill import Skill
from trioflow.activities.work import TokenStream, Work
from trioflow.core.state.conversations import Conversation, PendingToolCall
from trioflow.core.state.messages import Message, ToolCall, TurnResult
from trioflow.definition.schemas import variables_schema
from trioflow.definition.structs import Tool
from trioflow.errors import Refused
from trioflow.json_input import decode_json
from trioflow.models.interface import Model, ModelError, ModelRequest, ToolSchema
from trioflow.variables import file_type, key_in_link, plain
from trioflow.variables.inputs import key_for_label

MAX_INLINE_BYTES = 32 * 2**20
_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_AUDIO_FORMATS = ("wav", "mp3")


class ToolServers(Protocol):
    async def tools(self, server: str) -> list[McpTool]: ...

    async def call(self, server: str, tool: str, arguments: dict[str, Any], idempotency_key: str) -> Any: ...


class _Offer(NamedTuple):
    place: int
    schema: ToolSchema
    idempotent: bool
    read_only: bool
    lacks: tuple[str, ...]
    needs_approval: bool


async def take_turn(
    work: Work, model: Model, skills: Mapping[str, Skill[..., Any]], servers: ToolServers
) -> TurnResult:
    job = work.job
    conversation = work.conversation()
    assert conversation is not None
    messages = await _messages(work, conversation)
    offers: dict[str, _Offer] = {}
    for place, tool in enumerate(work.node.config.tools):
        for schema, idempotent, read_only in await _tools_of(work, tool, skills, servers):
            name = _name_for_model(schema.name, place, offers)
            bound, takes = work.node.tool_input(place), schema.parameters.get("properties", {})
            given = tool.input if tool.mcp is None or tool.tool else {}
            lacks = tuple(each for each in bound if each not in takes and each not in given)
            offers[name] = _Offer(
                place, _without(schema, bound), idempotent, read_only, lacks, bool(tool.confirm)
            )
    tools = tuple(msgspec.structs.replace(offer.schema, name=name) for name, offer in offers.items())
    tokens = TokenStream(work, job.input["turn"])
    turn = await model.complete(
        ModelRequest(messages, conversation.model, tools, conversation.schema), tokens.text, tokens.thinking
    )
    await tokens.end()
    calls = [_read_call(call, offers) for call in turn.message.tool_calls]
    data, miss = (
        read_answer(turn.message.text, conversation.schema)
        if conversation.schema and not calls
        else (None, None)
    )
    message = turn.message
    if not calls and miss is None:
        # A final answer never goes back to the model, so what only the provider reads need not be stored.
        message = msgspec.structs.replace(message, original=None, reasoning_details=None)
    return TurnResult(msgspec.to_builtins(message), turn.usage, turn.model, calls, data, miss)


async def _messages(work: Work, conversation: Conversation) -> tuple[Message, ...]:
    secrets = work.secrets
    messages = list(secrets.unseal(conversation.messages))
    prompt_at = next(index for index, message in enumerate(messages) if message["role"] == "user")
    if conversation.files:
        parts = [{"type": "text", "text": messages[prompt_at]["content"]}]
        parts += [await _file_part(work, link) for link in secrets.unseal(conversation.files)]
        messages[prompt_at] = {"role": "user", "content": parts}
    if work.node.definition.type == "LLM_AGENT":
        # An `original` is sent unread, so a caller's could carry instructions, which only admins may give.
        messages[prompt_at:prompt_at] = [{**message, "original": None} for message in work.histories()]
    return msgspec.convert(messages, tuple[Message, ...])


async def _file_part(work: Work, link: str) -> dict[str, Any]:
    """An upload goes inline, since the model's server may have no way to reach its link."""
    upload = work.secrets.file(key_in_link(link) or "")
    if upload is None:
        if file_type(link.partition("?")[0]) == "image":
            return {"type": "image_url", "image_url": {"url": link}}
        return {"type": "text", "text": f"A file is at {link}"}
    name, content = upload["name"], await work.read_upload(upload["key"])
    if len(content) > MAX_INLINE_BYTES:
        message = f"A model takes a file of {MAX_INLINE_BYTES:,} bytes at most, and {name!r} is larger"
        raise ModelError(message, retryable=False)
    extension = name.rpartition(".")[2].lower()
    if upload["type"] == "file" and extension != "pdf" and b"\0" not in content:
        try:
            return {"type": "text", "text": f"The file {name}:\n{content.decode('utf-8-sig')}"}
        except UnicodeDecodeError:
            pass
    encoded = base64.b64encode(content).decode()
    if extension in _AUDIO_FORMATS:
        return {"type": "input_audio", "input_audio": {"data": encoded, "format": extension}}
    if upload["type"] == "image":
        media_type = mimetypes.guess_type(name)[0] or f"image/{extension}"
        return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{encoded}"}}
    if extension == "pdf":
        return {
            "type": "file",
            "file": {"filename": name, "file_data": f"data:application/pdf;base64,{encoded}"},
        }
    message = f"A model takes UTF-8 text, an image, a PDF, WAV or MP3, and {name!r} is none of them"
    raise ModelError(message, retryable=False)


async def _tools_of(
    work: Work, tool: Tool, skills: Mapping[str, Skill[..., Any]], servers: ToolServers
) -> list[tuple[ToolSchema, bool, bool]]:
    """Each with an MCP server's hints that it is idempotent and read-only."""
    if tool.skill is not None:
        if tool.skill not in skills:
            raise ModelError(f"The skill {tool.skill!r} is no longer loaded", retryable=False)
        return [(skills[tool.skill].tool_schema, True, False)]
    if tool.flow is not None:
        flow = work.tool_flow(tool.flow)
        bound = {key_for_label(flow.variables, name) for name in tool.input}
        inputs = variables_schema(
            {key: each for key, each in flow.variables.items() if not each.internal and key not in bound}
        )
        return [(ToolSchema(flow.id, flow.description or flow.name or "", inputs), True, False)]
    assert tool.mcp is not None
    listed = [each for each in await servers.tools(tool.mcp) if tool.tool in (None, each.schema.name)]
    if tool.tool is not None and not listed:
        raise McpError(f"The MCP server {tool.mcp!r} has no tool {tool.tool!r}")
    for name in tool.input:
        # A misspelt name would leave the true argument to the model.
        if not any(name in each.schema.parameters.get("properties", {}) for each in listed):
            owner = f"The tool {tool.tool!r}" if tool.tool else "Every tool"
            message = f"{owner} of the MCP server {tool.mcp!r} lacks the argument {name!r} that `input` binds"
            raise ModelError(message, retryable=False)
    # A tool that the flow lists by name has its own entry, which may demand confirmation.
    own = {each.tool for each in work.node.config.tools if each.mcp == tool.mcp and tool.tool is None}
    return [(each.schema, each.idempotent, each.read_only) for each in listed if each.schema.name not in own]


def _without(schema: ToolSchema, bound: Mapping[str, Any]) -> ToolSchema:
    if not bound:
        return schema
    parameters = schema.parameters | {
        "properties": {
            key: each for key, each in schema.parameters.get("properties", {}).items() if key not in bound
        },
        "required": [key for key in schema.parameters.get("required", ()) if key not in bound],
    }
    return msgspec.structs.replace(schema, parameters=parameters)


def _name_for_model(name: str, place: int, taken: Mapping[str, object]) -> str:
    """Endpoints allow few characters in a tool's name."""
    if _TOOL_NAME.fullmatch(name) and name not in taken:
        return name
    suffix = hashlib.sha256(f"{place}/{name}".encode()).hexdigest()[:6]
    return f"{re.sub(r'[^A-Za-z0-9_-]+', '_', name)[:56]}_{suffix}"


def _read_call(call: ToolCall, offers: Mapping[str, _Offer]) -> PendingToolCall:
    name, written = call.function.name, call.function.arguments
    try:
        arguments = plain(decode_json(written.strip() or "{}", dict[str, Any]))
    except (msgspec.MsgspecError, RecursionError, Refused) as error:
        return PendingToolCall(
            call.id, name, written, problem=f"The arguments are not a JSON object: {error}"
        )
    if (offer := offers.get(name)) is None:
        problem = f"There is no such tool. The tools are: {', '.join(offers) or 'none'}."
        return PendingToolCall(call.id, name, arguments, problem=problem)
    return PendingToolCall(
        call.id,
        name,
        arguments,
        offer.place,
        offer.schema.name,
        offer.idempotent,
        read_only=offer.read_only,
        lacks=offer.lacks,
        schema=offer.schema.parameters if offer.needs_approval else None,
    )
