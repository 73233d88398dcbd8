"""Findings in the author's terms: a step in words, the line of a fault, and a story as a test."""

import pprint
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import msgspec

from trioflow.core.state.callers import ADMIN
from trioflow.definition.checks.subject import Subject
from trioflow.definition.expressions.compiling import strings_in
from trioflow.definition.reading.documents import Place, read_document
from trioflow.runtime.opening import Project
from trioflow.sim.verify.flows.steps import Step
from trioflow.sim.verify.flows.watcher import Fault

_OPERATIONS = {
    "RETURN": "is returned to {}",
    "WITHDRAW": "is withdrawn",
    "TERMINATE": "is answered by terminating its instance",
    "DELEGATE_H2H": "is handed to another person",
    "DELEGATE_H2A": "is handed to its model",
    "DELEGATE_H2T": "is handed to its skill",
}
_UNITS = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1))
_KEYS_BY_KIND = {"join_unreachable": "join", "write_conflict": "set", "unhandled_deadline": "timeout"}


def in_words(step: Step) -> str:
    who = step.activity_id + (f" (number {step.nth + 1} of those open)" if step.nth else "")
    value = msgspec.json.encode(step.value).decode()
    given = "" if step.value in (None, {}) else f" with {value}"
    if step.do == "operate" and step.name not in _OPERATIONS:
        answer = f"{step.action!r}{given}" if step.action else value
        words = f"{who} is answered{f' by {step.by!r}' * (step.by != ADMIN.user)}: {answer}" + (
            f", and jumps to {step.target}" if step.target else ""
        )
    elif step.do == "start" and step.name:
        words = f"{'A message interrupts it' if step.name == 'interrupt' else 'The next turn starts'}{given}"
    elif step.do == "reply":
        data = step.value.get("data")
        answer = msgspec.json.encode(step.value.get("text") if data is None else data).decode()
        words = f"{who}'s model answers {answer}"
    else:
        words = {
            "start": f"The flow starts{given or ' with no input'}",
            "succeed": f"{who}'s {step.name} returns {value}" if step.name else f"{who} returns {value}",
            "call": f"{who}'s model calls {step.name}{given}",
            "fail": f"{who} fails with {step.name}: {step.value}",
            "operate": f"{who} {_OPERATIONS.get(step.name, '').format(step.target)}",
            "recall": f"The answer to {who} is recalled",
            "signal": f"The signal {step.name} comes{given}",
            "wait": f"{who}'s {step.name}",
        }[step.do]
    if step.after_ms:
        words += f", {_duration(step.after_ms)} later"
    if step.under_way:
        words += f", while {' and '.join(step.under_way)} {'are' if step.under_way[1:] else 'is'} under way"
    return words


def _duration(milliseconds: int) -> str:
    parts = []
    for unit, size in _UNITS:
        count, milliseconds = divmod(milliseconds, size)
        parts += [f"{count}{unit}"] * bool(count)
    return " ".join(parts)


class Lines:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._subject = cache(self._read)

    def _read(self, flow_id: str) -> Subject:
        flow = self._project.flows[flow_id]
        document = read_document(flow.file, flow.source, self._project.settings.limits.definition)
        return Subject(document, flow.definition)

    def of(self, fault: Fault) -> tuple[str, int | None]:
        subject = self._subject(fault.flow_id)
        place, lines = _place(subject, fault), subject.document.lines
        prefixes = (place[:length] for length in range(len(place), -1, -1))
        return subject.document.name, next((lines[each] for each in prefixes if each in lines), None)


def _place(subject: Subject, fault: Fault) -> Place:
    if isinstance(fault.detail, int):
        return "properties", fault.detail
    entry = subject.by_id[fault.activity or ""]
    routes = [
        (at, route)
        for level in subject.levels
        for at, route in level.routes
        if route.source == fault.activity
    ]
    if fault.kind in ("expression_failed", "unchecked_value") and fault.detail:
        texts = [
            *strings_in(msgspec.to_builtins(entry.activity), entry.place),
            *((at, r.when or "") for at, r in routes),
        ]
        return next(
            (at for at, text in texts if " ".join(text.split()).startswith(fault.detail)), entry.place
        )
    fitting = {
        "no_route_matched": [at for at, route in routes if route.when and not route.on_error],
        "unbounded_loop": [at for at, route in routes if route.backward],
        "unmarked_loop": [
            at
            for at, r in routes
            if r.target == fault.detail and r.backward and r.rework is None and not r.on_error
        ],
        "effect_after_failure": [at for at, r in routes if r.target == fault.detail and r.on_error],
        "unreached_route": [at for at, route in routes if route.target == fault.detail],
    }.get(fault.kind)
    return fitting[0] if fitting else (*entry.place, _KEYS_BY_KIND.get(fault.kind, "id"))


def as_tests(findings: Sequence[Mapping[str, Any]], flow_path: str, skills: str | None) -> str:
    """A pytest module. `flow_path` is from that module's folder."""
    parts = [
        '"""Stories that `trioflow verify` found. Each test fails until its fault is mended."""\n\n'
        "from pathlib import Path\n\nfrom trioflow.testing import replay_story\n\n"
        f"FLOW = Path(__file__).parent / {flow_path!r}\n"
    ]
    option = f", skills={skills!r}" if skills else ""
    for number, finding in enumerate((each for each in findings if each["trace"]), 1):
        name = re.sub(
            r"\W", "_", f"{finding['kind']}_at_{finding['activityId'] or 'the_end'}", flags=re.ASCII
        )
        steps = ""
        for step in finding["trace"]:
            fields = {key: value for key, value in step.items() if key not in ("text", "path")}
            written = pprint.pformat(fields, width=100, sort_dicts=False).replace("\n", "\n        ")
            steps += f"        # {' '.join(step['text'].split())[:100]}\n        {written},\n"
        parts.append(
            f"def test_{number}_{name}():\n    story = [\n{steps}    ]\n"
            f'    found = replay_story(FLOW, story{option})["findings"]\n'
            f'    assert [each["message"] for each in found if each["kind"] == "{finding["kind"]}"] == []\n'
        )
    return "\n\n".join(parts)
