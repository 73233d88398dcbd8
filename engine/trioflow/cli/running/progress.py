"""Events as a person reads them: a line for each thing that happened, over a live row for each activity."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from rich.console import Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from trioflow.cli.running.terminal import Terminal, harmless
from trioflow.core.state.ids import depth_of
from trioflow.definition.expressions.values import as_text
from trioflow.definition.graph import Graph, Node, Program
from trioflow.events import contract as events

_MAX_LIVE_ROWS = 12
_MAX_VALUE_CHARS = 200
_CLOSINGS = {"completed": ("✓", "green"), "failed": ("✗", "red"), "cancelled": ("-", "dim")}
_MOVES = {"BACKWARD": "back to", "RETURNED": "returned to", "SPECIAL_SEND": "ahead to"}


@dataclass
class _Row:
    name: str
    started_at_ms: int
    is_waiting: bool = False
    note: str = ""
    turn: tuple[int, int] = (0, 0)
    """The model's turn and attempt that `tokens` belong to."""
    tokens: list[str] = field(default_factory=list)


class Progress:
    def __init__(self, terminal: Terminal, program: Program) -> None:
        self._console = terminal.console
        self._program = program
        self._graphs: dict[str, Graph] = {}
        self._rows: dict[str, _Row] = {}
        self._lines: list[Text] = []
        self._started_at_ms = 0
        self._spinner = Spinner("dots", style="cyan")
        self._live: Live | None = None
        self._is_held = False

    def take(self, event: events.Event) -> None:
        match event:
            case events.FlowStart():
                graph = self._graphs[event.process_inst_id] = self._program.graphs[event.flow_id]
                if event.parent_inst_id is None:
                    self._started_at_ms = event.timestamp
                    self._write(event, (graph.name, "bold"), (f"  {event.process_inst_id}", "dim"))
            case events.FlowCompleted() if event.parent_inst_id is None:
                elapsed = _duration(event.timestamp - self._started_at_ms)
                self._write(event, ("Completed", "bold green"), (f" in {elapsed}", "dim"))
            case events.FlowFailed():
                self._write(event, (event.status.capitalize(), "bold red"), (f": {event.error}", ""))
            case events.FlowRoute() if event.route_action in _MOVES:
                names = ", ".join(self._node(event, each).name for each in event.to)
                self._write(event, (f"→ {_MOVES[event.route_action]} {names}", "yellow"))
            case events.HumanOperation():
                what = " ".join(filter(None, (event.operation, event.action, event.target)))
                self._write(event, (f"• {what} by {event.by}", "cyan"), (_after(": ", event.comment), ""))
            case events.HumanConfirm():
                name = self._node(event, event.activity_id).name
                self._write(event, ("? ", "yellow"), (f"{name} is for {', '.join(event.assignees)}", ""))
            case events.GuardEscalation():
                self._write(event, (f"! {event.reason_code}", "bold yellow"), (f": {event.message}", ""))
            case events.FlowStep():
                self._take_step(event)
            case events.ActivityEvent() if event.activity_inst_id in self._rows:
                self._take_detail(event, self._rows[event.activity_inst_id])

    def _take_step(self, event: events.FlowStep) -> None:
        node = self._node(event, event.activity_id)
        row = self._rows.setdefault(event.activity_inst_id, _Row(node.name, event.timestamp))
        row.is_waiting = event.phase == "paused"
        if event.phase in _CLOSINGS:
            self._write_tokens(event, self._rows.pop(event.activity_inst_id))
            if node.definition.type not in ("START", "END") or event.phase != "completed":
                mark, style = _CLOSINGS[event.phase]
                elapsed = "cancelled" if event.phase == "cancelled" else _duration(event.duration or 0)
                pieces = (f"{mark} ", style), (node.name, ""), (f"  {elapsed}", "dim")
                self._write(event, *pieces, (_after("  ", event.error), "red"))
        elif event.error:
            self._write(event, ("↻ ", "yellow"), (node.name, ""), (f"  {event.error}", "yellow"))

    def _take_detail(self, event: events.ActivityEvent, row: _Row) -> None:
        match event:
            case events.Progress():
                row.note = f"{event.percent:.0f}% {event.message}"
            case events.FileProgress():
                row.note = f"{event.percent:.0f}% {event.file_path}"
            case events.SkillStep():
                row.note = event.name
            case events.FlowThinking():
                row.note = "thinking"
            case events.FlowHook(stage="onRegistered"):
                row.note = f"waits for {event.event}"
            case events.FlowToken():
                if event.turn != row.turn[0]:
                    self._write_tokens(event, row)
                elif event.attempt != row.turn[1]:
                    row.tokens.clear()
                row.turn = event.turn, event.attempt
                row.tokens.append(event.text)
            case events.FlowToolCall():
                self._write_tokens(event, row)
                row.note = "" if event.done else event.tool_name
                if event.done:
                    outcome = (event.error, "red") if event.error else (_brief(event.result), "dim")
                    self._write(event, (f"  {event.tool_name} {_brief(event.arguments)} → ", "dim"), outcome)
            case events.FlowArtifact():
                self._write(event, (f"  {event.artifact.get('action')} {event.artifact.get('path')}", "dim"))

    def _node(self, event: events.Event, activity_id: str) -> Node:
        return self._graphs[event.process_inst_id].nodes[activity_id]

    def _write_tokens(self, event: events.Event, row: _Row) -> None:
        for line in "".join(row.tokens).strip().split("\n") if row.tokens else ():
            self._write(event, ("  │ ", "dim"), (line.removesuffix("\r"), "italic"))
        row.tokens.clear()

    def _write(self, event: events.Event, *pieces: tuple[str, str]) -> None:
        indent = "  " * depth_of(event.process_inst_id)
        self._lines.append(Text.assemble(indent, *((harmless(text), style) for text, style in pieces)))

    def draw(self) -> None:
        """Drawing costs far more than taking an event, so it is done now and then, for all that has come."""
        if self._is_held:
            return
        if self._lines:
            lines, self._lines = self._lines, []
            self._console.print(Text("\n").join(lines), soft_wrap=True)
        if self._live is None and self._rows and self._console.is_interactive:
            self._live = Live(console=self._console, auto_refresh=False, transient=True)
            self._live.start()
        if self._live is not None:
            rows = [self._render(row) for row in islice(self._rows.values(), _MAX_LIVE_ROWS)]
            if hidden := len(self._rows) - len(rows):
                rows.append(Text(f"  and {hidden:,} more", "dim"))
            self._live.update(Group(*rows), refresh=True)

    def _render(self, row: _Row) -> Text:
        now = time.time()
        mark = Text("…", "dim") if row.is_waiting else self._spinner.render(now)
        assert isinstance(mark, Text)
        note = "".join(row.tokens[-20:])[-self._console.width // 2 :] or row.note
        details = f"  {max(now - row.started_at_ms / 1000, 0):.0f} s  {' '.join(harmless(note).split())}"
        return Text.assemble(
            mark, f" {harmless(row.name)}", (details, "dim"), no_wrap=True, overflow="ellipsis"
        )

    def close(self) -> None:
        """Write what is left, and take the live rows away."""
        try:
            self.draw()
        finally:
            if self._live is not None:
                self._live.stop()
                self._live = None

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep still while a person types."""
        self.close()
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = False


def _after(separator: str, text: str | None) -> str:
    return separator + text if text else ""


def _brief(value: Any) -> str:
    text = " ".join(as_text(value)[: _MAX_VALUE_CHARS + 1].split())
    return text if len(text) <= _MAX_VALUE_CHARS else f"{text[:_MAX_VALUE_CHARS]}…"


def _duration(elapsed_ms: int) -> str:
    if elapsed_ms < 1000:
        return f"{elapsed_ms} ms"
    minutes, seconds = divmod(elapsed_ms / 1000, 60)
    return f"{minutes:,.0f} min {int(seconds)} s" if minutes else f"{seconds:.1f} s"
