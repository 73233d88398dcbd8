"""A run's moments as lines for a person. They are made from stored events, in which passwords are masked."""

from collections.abc import Iterator, Sequence

import msgspec

from trioflow.core.state.ids import root_id
from trioflow.events import contract as events
from trioflow.events.encoding import decode_events
from trioflow.sim.harness.world import Moment

_QUOTED_CHARS = 140


def timeline(moments: Sequence[Moment], only: int | None = None) -> list[str]:
    """Of all instances, or of `only` one. Faults are always shown."""
    lines = []
    for seconds, number, what in moments:
        if only is None or number in (None, only):
            for child, text in [("", what)] if isinstance(what, str) else _describe(what):
                lines.append(f"{_clock(seconds)}  {'' if number is None else f'#{number}{child}':<6} {text}")
    return lines


def _clock(seconds: float) -> str:
    minutes, hundredths = divmod(round(seconds * 100), 6_000)
    return f"{minutes // 1_440:>3}d {minutes // 60 % 24:02}:{minutes % 60:02}:{hundredths / 100:05.2f}"


def _describe(lines: bytes) -> Iterator[tuple[str, str]]:
    for event in decode_events(lines):
        if text := _sentence(event):
            yield event.process_inst_id.removeprefix(root_id(event.process_inst_id)), text


def _quoted(value: object) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= _QUOTED_CHARS else text[:_QUOTED_CHARS] + "…"


def _shown(value: object) -> str:
    is_password = isinstance(value, dict) and value.keys() == {"value", "secret"}
    return "********" if is_password else msgspec.json.encode(value).decode()


def _sentence(event: events.Event) -> str | None:
    match event:
        case events.FlowStart():
            given = (f"{name}={_shown(value)}" for name, value in event.variables.items())
            return f"{event.flow_id} starts {_quoted(', '.join(given))}".strip()
        case events.FlowRoute(origin=str()):
            how = "" if event.route_action == "FORWARD" else f" ({event.route_action})"
            return f"{event.origin} -> {', '.join(event.to) or 'nowhere'}{how}"
        case events.FlowStep(phase="executing") if event.attempt > 1:
            return f"{event.activity_id} begins attempt {event.attempt}"
        case events.FlowStep(phase="failed"):
            return f"{event.activity_id} fails: {_quoted(event.error)}"
        case events.FlowStep(phase="cancelled"):
            return f"{event.activity_id} is cancelled"
        case events.FlowToolCall(done=True):
            return f"{event.activity_id} called {event.tool_name}" + (
                f": {_quoted(event.error)}" if event.error else ""
            )
        case events.FlowHook(stage="onRegistered"):
            return f"{event.activity_id} waits for {event.event}"
        case events.HumanConfirm():
            return f"{event.activity_id} asks {', '.join(event.assignees)}"
        case events.HumanOperation():
            details = " ".join(filter(None, (event.operation, event.action, event.target)))
            return f"{event.by}: {details}" + (f" at {event.activity_id}" if event.activity_id else "")
        case events.GuardEscalation():
            return f"{event.failed_activity_id} ESCALATES {event.reason_code}: {_quoted(event.message)}"
        case events.FlowCompleted():
            return "completed"
        case events.FlowFailed():
            return f"{event.status}: {_quoted(event.error)}"
    return None
