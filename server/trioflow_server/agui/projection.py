"""Native events in, AG-UI events out. Its client insists that all that is opened is closed before the end."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import msgspec

from trioflow.core.chats.transcript import is_helper
from trioflow.definition.graph import Graph, Program
from trioflow.events import contract as native

AguiEvent = dict[str, Any]
Run = tuple[str, str]
"""An instance's id, and the id of one run of an activity in it."""


class _Text:
    """What one attempt at one turn said, or thought."""

    def __init__(self, message_id: str, role: str) -> None:
        self.id = message_id
        self.role = role
        self.kind = "REASONING_MESSAGE" if role == "reasoning" else "TEXT_MESSAGE"

    def start(self) -> Iterator[AguiEvent]:
        if self.role == "reasoning":
            yield {"type": "REASONING_START", "messageId": self.id}
        yield {"type": f"{self.kind}_START", "messageId": self.id, "role": self.role}

    def end(self) -> Iterator[AguiEvent]:
        yield {"type": f"{self.kind}_END", "messageId": self.id}
        if self.role == "reasoning":
            yield {"type": "REASONING_END", "messageId": self.id}


class Projection:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._graphs: dict[str, Graph] = {}
        self._tools: set[str] = set()
        """The instances that run as an agent's tool, or within one."""
        self.given: list[dict[str, Any]] = []
        """The messages that the client sent with this run."""
        self.read_bytes = 0
        self._transcript: dict[str, dict[str, Any]] = {}
        """The messages made here. A text's content is kept in pieces."""
        self._voided: set[str] = set()
        self._attempts: dict[Run, tuple[int, int]] = {}
        self._texts: dict[Run, _Text] = {}
        self._steps: dict[Run, str] = {}
        self._step_names: set[str] = set()
        self._variables: dict[str, Any] = {}
        self._calls: dict[tuple[Run, str], str] = {}
        self.result: Any = None
        self.failure: native.FlowFailed | None = None

    def tool_call_id(self, run: Run, models_id: str | None) -> str | None:
        """Models reuse their own ids, so a call is known here by the event that made it."""
        return self._calls.get((run, models_id or ""))

    def take(self, event: native.Event) -> Iterator[AguiEvent]:
        is_root = event.parent_inst_id is None
        if isinstance(event, native.FlowStart):
            self._graphs[event.process_inst_id] = self.program.graphs[event.flow_id]
            caller = event.parent_inst_id or "", event.parent_activity_inst_id or ""
            if caller[0] in self._tools or any(run == caller for run, _ in self._calls):
                self._tools.add(event.process_inst_id)
        match event:
            case native.FlowToken() if self._is_chat(event):
                yield from self._say(event, "assistant", event.text)
            case native.FlowThinking():
                yield from self._say(event, "reasoning", event.thinking)
            case native.FlowToolCall():
                yield from self._call(event)
            case native.FlowStep():
                yield from self._step(event)
            case native.FlowStart() if is_root:
                self._variables = deepcopy(event.variables)
                yield {"type": "STATE_SNAPSHOT", "snapshot": event.variables}
            case native.UpdateVariables():
                yield self._update(event)
            case native.FlowHeartbeat():
                pass
            case _:
                if isinstance(event, native.FlowComplete) and is_root:
                    self.result = event.result
                elif isinstance(event, native.FlowFailed) and is_root:
                    self.failure = event
                yield {"type": "CUSTOM", "name": event.event_type, "value": event}

    def _is_chat(self, token: native.FlowToken) -> bool:
        """An INTENT, a delegate and an agent with a schema write JSON for the flow, and not chat."""
        node = self._graphs[token.process_inst_id].nodes[token.activity_id]
        if self.program.root.flow.chat is not None:
            return not is_helper(node, in_tool=token.process_inst_id in self._tools)
        return node.kind == "CHAT" and node.config.output_schema is None

    def close_all(self) -> Iterator[AguiEvent]:
        for run in list(self._texts):
            yield from self._texts.pop(run).end()
        yield from ({"type": "STEP_FINISHED", "stepName": name} for name in reversed(self._steps.values()))

    def reopen(self) -> Iterator[AguiEvent]:
        """For a resume, after the events that the client already has were read without being sent."""
        self._texts.clear()
        yield {"type": "STATE_SNAPSHOT", "snapshot": deepcopy(self._variables)}
        yield from ({"type": "STEP_STARTED", "stepName": name} for name in self._steps.values())

    def _step(self, event: native.FlowStep) -> Iterator[AguiEvent]:
        run = event.process_inst_id, event.activity_inst_id
        if event.phase == "executing" and run not in self._steps:
            # Two open steps may not share a name.
            name = "/".join(run) if event.activity_id in self._step_names else event.activity_id
            self._steps[run] = name
            self._step_names.add(name)
            yield {"type": "STEP_STARTED", "stepName": name}
        elif event.phase in ("completed", "failed", "cancelled") and run in self._steps:
            yield from self._end_text(run)
            self._step_names.remove(name := self._steps.pop(run))
            yield {"type": "STEP_FINISHED", "stepName": name}

    def _end_text(self, run: Run) -> Iterator[AguiEvent]:
        if run in self._texts:
            yield from self._texts.pop(run).end()

    def _say(
        self, event: native.FlowToken | native.FlowThinking, role: str, piece: str
    ) -> Iterator[AguiEvent]:
        run = event.process_inst_id, event.activity_inst_id
        turn, attempt = self._attempts.get(run, (0, 0))
        self._attempts[run] = event.turn, event.attempt
        if turn == event.turn and attempt < event.attempt:
            yield from self._end_text(run)
            self._voided.update(_message_id(run, turn, attempt, each) for each in ("assistant", "reasoning"))
            yield {"type": "MESSAGES_SNAPSHOT", "messages": self._messages()}
        if not piece:
            return
        message_id, text = _message_id(run, event.turn, event.attempt, role), self._texts.get(run)
        if text is None or text.id != message_id:
            yield from self._end_text(run)
            text = self._texts[run] = _Text(message_id, role)
            self._transcript.setdefault(message_id, {"id": message_id, "role": role, "content": []})
            yield from text.start()
        self._transcript[message_id]["content"].append(piece)
        yield {"type": f"{text.kind}_CONTENT", "messageId": message_id, "delta": piece}

    def _messages(self) -> list[dict[str, Any]]:
        """AG-UI can take text back only by sending all the messages anew."""
        made = [
            message | {"content": "".join(message["content"])} if "content" in message else message
            for message in self._transcript.values()
        ]
        earlier = [message for message in self.given if str(message.get("id")) not in self._transcript]
        return [message for message in earlier + made if str(message.get("id")) not in self._voided]

    def _call(self, event: native.FlowToolCall) -> Iterator[AguiEvent]:
        run = event.process_inst_id, event.activity_inst_id
        own_id = f"{event.process_inst_id}/{event.seq}"
        if event.done:
            call_id = self._calls.pop((run, event.tool_call_id), own_id)
            content = event.error or _as_text(event.result)
            self._transcript[own_id] = {
                "id": own_id,
                "role": "tool",
                "toolCallId": call_id,
                "content": [content],
            }
            yield {"type": "TOOL_CALL_RESULT", "messageId": own_id, "toolCallId": call_id, "content": content}
            return
        yield from self._end_text(run)
        self._calls[run, event.tool_call_id] = own_id
        function = {"name": event.tool_name, "arguments": _as_text(event.arguments)}
        call = {"id": own_id, "type": "function", "function": function}
        self._transcript[own_id] = {"id": own_id, "role": "assistant", "toolCalls": [call]}
        yield {"type": "TOOL_CALL_START", "toolCallId": own_id, "toolCallName": event.tool_name}
        yield {"type": "TOOL_CALL_ARGS", "toolCallId": own_id, "delta": function["arguments"]}
        yield {"type": "TOOL_CALL_END", "toolCallId": own_id}

    def _update(self, event: native.UpdateVariables) -> AguiEvent:
        patch = [
            {"op": "add", "path": _pointer(key), "value": value} for key, value in event.variables.items()
        ]
        self._variables.update(deepcopy(event.variables))
        for key, added in event.appended.items():
            if self._variables.get(key) is None:
                self._variables[key] = []
                patch.append({"op": "add", "path": _pointer(key), "value": []})
            self._variables[key] += added
            patch += [{"op": "add", "path": f"{_pointer(key)}/-", "value": value} for value in added]
        return {"type": "STATE_DELTA", "delta": patch}


def _message_id(run: Run, turn: int, attempt: int, role: str) -> str:
    return f"{run[0]}/{run[1]}/{turn}.{attempt}/{role}"


def _pointer(key: str) -> str:
    return "/" + key.replace("~", "~0").replace("/", "~1")


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
