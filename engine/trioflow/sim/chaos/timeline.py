"""A run's moments as lines for a person. Passwords are masked in them."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from trioflow.core.state.facts.runs import Produced
from trioflow.core.state.ids import root_id
from trioflow.events import contract as events
from trioflow.events.encoding import decode_events
from trioflow.sim.harness.trace import QUOTED_CHARS, Observer, on
from trioflow.sim.harness.world import Moment


class Outputs(Observer):
    """No event has an activity's output, so this adds it to the moment of its commit."""

    @on(Produced)
    def note(self, produced: Produced) -> None:
        if self.world.moments and self.world.stopped_by is None and produced.output is not None:
            instance = self.trace.family.instances[produced.instance]
            key = (instance.id, instance.runs[produced.run].activity)
            self.world.moments[-1].outputs.setdefault(key, []).append(self.trace.shown(produced.output))


def timeline(moments: Sequence[Moment], only: int | None = None) -> list[str]:
    """Of all instances, or of `only` one. Faults are always shown."""
    lines = []
    for seconds, number, what, outputs in moments:
        if only is None or number in (None, only):
            for instance, text in [("", what)] if isinstance(what, str) else _describe(what, outputs):
                who = "" if number is None else f"#{number}{instance.removeprefix(root_id(instance))}"
                lines.append(f"{_clock(seconds)}  {who:<6} {text}")
    return lines


def _clock(seconds: float) -> str:
    minutes, hundredths = divmod(round(seconds * 100), 6_000)
    return f"{minutes // 1_440:>3}d {minutes // 60 % 24:02}:{minutes % 60:02}:{hundredths / 100:05.2f}"


def _describe(lines: bytes, outputs: Mapping[tuple[str, str], list[str]]) -> Iterator[tuple[str, str]]:
    """An output comes just before the first event that follows from it."""
    left = {key: list(each) for key, each in outputs.items()}
    for event in decode_events(lines):
        is_completion = isinstance(event, events.FlowStep) and event.phase == "completed"
        if is_completion or isinstance(event, events.GuardEscalation):
            assert isinstance(event, events.ActivityEvent)
            if given := left.get((event.process_inst_id, event.activity_id or "")):
                yield event.process_inst_id, f"{event.activity_id} gives {given.pop(0)}"
        if text := _sentence(event):
            yield event.process_inst_id, text
    for (instance, activity), given in left.items():
        yield from ((instance, f"{activity} gives {each}") for each in given)


def _quoted(value: object) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= QUOTED_CHARS else text[:QUOTED_CHARS] + "…"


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
                f": {_quoted(event.error)}"
                if event.error
                else f", which gives {_quoted(_shown(event.result))}"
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
