"""What an AG-UI client sends. Fields that mean nothing to a flow, such as `tools`, are let through."""

import base64
import mimetypes
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from trioflow.definition.structs import MESSAGE_VARIABLE, FlowDefinition
from trioflow.errors import InvalidInput, NotFound
from trioflow.runtime.chats.views import last_turn
from trioflow_server.http.endpoints import Call

FILES_VARIABLE = "files"


class ResumeEntry(Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class ForwardedProps(Struct):
    variables: dict[str, Any] = field(default_factory=dict)
    timezone: str | None = None


class RunAgentInput(Struct, rename="camel"):
    thread_id: str
    run_id: str
    messages: list[dict[str, Any]] = field(default_factory=list)
    state: dict[str, Any] | None = None
    forwarded_props: ForwardedProps | list[Any] | str | float | bool | None = None
    """It can be any JSON value, and only an object means something here."""
    resume: list[ResumeEntry] | None = None


class _Source(Struct, rename="camel"):
    type: str = ""
    value: str = ""
    mime_type: str = ""


class _Part(Struct):
    """Of a message's content: text, or a picture, a sound, a video or a document."""

    text: str | None = None
    source: _Source = field(default_factory=_Source)


async def start_arguments(
    call: Call, given: RunAgentInput, flow: FlowDefinition, key: str, warnings: list[str]
) -> dict[str, Any]:
    """A client sends back the state that it was last shown, which holds the internal variables too."""
    props = given.forwarded_props if isinstance(given.forwarded_props, ForwardedProps) else ForwardedProps()
    internal = {name for name, variable in flow.variables.items() if variable.internal}
    is_known = flow.chat is not None and await _is_known(call, given.thread_id)
    # A client's copy of a chat's variables may be stale or masked.
    kept = {name for name, each in flow.variables.items() if each.scope == "chat"}
    # The text and the attachments in its state are those of the turn before, which must not be said again.
    ignored = internal | kept | {MESSAGE_VARIABLE, FILES_VARIABLE} if is_known else internal
    variables = {name: value for name, value in (given.state or {}).items() if name not in ignored}
    said = [
        (message["role"], _parts(message["content"]))
        for message in given.messages
        if message.get("role") in ("user", "assistant") and message.get("content")
    ]
    if said and said[-1][0] == "user":
        if files := await _attached_files(call, said[-1][1], flow, key, warnings):
            variables[FILES_VARIABLE] = files
        if MESSAGE_VARIABLE in flow.variables.keys() - internal:
            variables[MESSAGE_VARIABLE] = _text(said.pop()[1])
    histories = [{"role": role, "content": text} for role, parts in said if (text := _text(parts))]
    return {
        "variables": variables | props.variables,
        "chat_id": given.thread_id,
        "histories": [] if is_known else histories,
        "timezone": props.timezone,
    }


async def _is_known(call: Call, chat_id: str) -> bool:
    try:
        await last_turn(call.engine.host, chat_id, call.caller)
    except NotFound:
        return False
    return True


def _parts(content: Any) -> list[_Part]:
    try:
        return [_Part(content)] if isinstance(content, str) else msgspec.convert(content, list[_Part])
    except msgspec.ValidationError as error:
        raise InvalidInput(f"A message's content is text or a list of parts: {error!s:.500}") from None


def _text(parts: list[_Part]) -> str:
    return "\n".join(part.text for part in parts if part.text is not None)


async def _attached_files(
    call: Call, parts: list[_Part], flow: FlowDefinition, key: str, warnings: list[str]
) -> list[Any]:
    """AG-UI forbids failing a run over a part that it cannot use, so such a part is skipped."""
    sources = [part.source for part in parts if part.text is None]
    declared = flow.variables.get(FILES_VARIABLE)
    if declared is None or declared.type != "file" or declared.internal:
        if sources:
            warnings.append(f"Attachments were skipped: the flow has no file variable `{FILES_VARIABLE}`.")
        return []
    files: list[Any] = []
    for number, source in enumerate(sources, 1):
        name = f"attachment-{number}{mimetypes.guess_extension(source.mime_type) or ''}"
        if len(files) == declared.max_files:
            warnings.append(f"Attachments from number {number} on were skipped: `maxFiles` is {len(files)}.")
            break
        if source.type == "data":
            content, upload_key = _decoded(source.value), f"{key}/{number}"
            files.append(
                await call.engine.files.upload(name, content, call.caller, idempotency_key=upload_key)
            )
        elif source.type == "url" and source.value.startswith(("http://", "https://")):
            files.append({"url": source.value, "name": name} if source.mime_type else source.value)
        else:
            warnings.append(f"Attachment {number} was skipped: it is neither inline data nor an HTTP URL.")
    return files


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data, validate=True)
    except ValueError:
        raise InvalidInput("The `value` of a message's inline data must be base64.") from None
