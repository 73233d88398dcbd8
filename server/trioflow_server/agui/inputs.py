"""What an AG-UI client sends. Fields that mean nothing to a flow, such as `tools`, are let through."""

from typing import Any, Literal

from msgspec import Struct, field

from trioflow.definition.structs import FlowDefinition
from trioflow.errors import InvalidInput

MESSAGE_VARIABLE = "message"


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
    forwarded_props: ForwardedProps | None = None
    resume: list[ResumeEntry] | None = None


def start_arguments(given: RunAgentInput, flow: FlowDefinition) -> dict[str, Any]:
    """A client sends back the state that it was last shown, which holds the internal variables too."""
    props = given.forwarded_props or ForwardedProps()
    internal = {key for key, variable in flow.variables.items() if variable.internal}
    variables = {key: value for key, value in (given.state or {}).items() if key not in internal}
    said = [
        {"role": message["role"], "content": _text(message["content"])}
        for message in given.messages
        if message.get("role") in ("user", "assistant") and message.get("content")
    ]
    if said and said[-1]["role"] == "user" and MESSAGE_VARIABLE in flow.variables.keys() - internal:
        variables[MESSAGE_VARIABLE] = said.pop()["content"]
    return {
        "variables": variables | props.variables,
        "chat_id": given.thread_id,
        "histories": said,
        "timezone": props.timezone,
    }


def _text(content: Any) -> str:
    parts = content if isinstance(content, list) else [{"text": content}]
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
        raise InvalidInput("A message can hold only text. Upload a file, and give it in a file variable.")
    return "\n".join(part["text"] for part in parts)
