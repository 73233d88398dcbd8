import pytest

from tests.sim.verify.support import assert_stories_replay, named, project_of
from trioflow.sim.verify.flows import verdict
from trioflow.sim.verify.flows.search import Bounds

TOLD = """
w = wait {event: x}; c = call {flow: child}; start > w; start > c > end; w > end2 {when: output > 5}
--- e = emit {event: x, payload: N}; start > e > end
"""
SKIPPED = """variables: {tell: {type: boolean, default: true}}
e = emit {event: x}; w = wait {event: xMORE}; start > w > end; start > a > e {when: tell}
e > end; a > end {otherwise: true}
"""
FLOWS = {
    "a child's payload fits": (TOLD.replace("N", "6"), set()),
    "a child's payload fits no route": (TOLD.replace("N", "1"), {"no_route_matched w"}),
    "a choice leaves out the EMIT that a WAIT needs": (SKIPPED.replace("MORE", ""), {"unsent_signal w"}),
    "that signal can also come from outside": (SKIPPED.replace("MORE", ", senders: [ann]"), set()),
    "a filter passes over the only EMIT": (
        "e = emit {event: x, payload: 1}; w = wait {event: x, filter: payload > 1}; start > e > w > end",
        {"unsent_signal w"},
    ),
    "a return to a WAIT whose signal is spent": (
        "e = emit {event: x}; w = wait {event: x}; h = ask {operations: [RETURN]}; start > e > w > h > end",
        {"unsent_signal w"},
    ),
    "a signal from outside leads to the EMIT": (
        "o = wait {event: y}; e = emit {event: x}; w = wait {event: x}; start > o > e > end; start > w > end",
        set(),
    ),
    "an echo": (
        """guards: {maxSignalChain: 3}
        l = listen {event: x}; e = emit {event: x}; f = emit {event: x}
        h = ask; start > l > e > end; start > f > h > end""",
        {"unbounded_loop e"},
    ),
    "rework emits another signal": (
        """variables: {n: {type: number, default: 0}}
        p = pass {set: [{variable: n, op: add, value: 1}]}; e = emit {event: x, payload: "{{ n }}", to: ALL}
        h = ask {operations: [RETURN]}; start > p > e > h > end""",
        {"repeated_effect e"},
    ),
    "the third reminder, and a deadline behind many": (
        """t = timer {every: 1h}; h = ask {timeout: 30d}; start > h > end; h ! late > end; start > t
        t > boss {when: output.count == 3}; t > end2 {when: output.count < 3}; boss > end2""",
        {"no_route_matched t"},
    ),
    "dates and time-outs from outside": (
        """variables: {due: {type: string, required: true}, wait: {type: number, required: true}}
        t = timer {until: "{{ due }}"}; h = ask {timeout: "{{ wait }}"}; start > t > h > end""",
        {"unhandled_deadline h", "unchecked_value t", "unchecked_value h"},
    ),
    "a time-out that is given as text": (
        """variables: {wait: {type: string, default: 2d}}
        h = ask {timeout: "{{ wait }}"}; start > h > end; h ! end2 {when: error.type == 'Timeout'}""",
        {"unchecked_value h"},
    ),
    "only the schedule gives a value that fails": (
        """variables: {day: {type: string, required: true}}
        schedule: {cron: "0 9 * * *", variables: {day: 1.3.2030}}
        t = timer {until: "{{ day }}"}; start > t > end""",
        {"expression_failed t"},
    ),
    "a date that is written": (
        "t = timer {every: 1d, until: '2030-01-01'}; h = ask; start > t > a > end; start > h > end",
        set(),
    ),
    "a source fails, and a later route reads why": (
        """w = wait {event: x, source: show, input: {amount: 1}}; start > w > end; w ! a
        a > end2 {when: errors.w.type == "Timeout"}""",
        {"no_route_matched a"},
    ),
}


@pytest.mark.parametrize(("text", "expected"), FLOWS.values(), ids=FLOWS)
def test_findings(text, expected):
    project = project_of(text)
    report = verdict.verify(project, bounds=Bounds(states=3_000))
    assert report["states"] < 3_000
    found = named(report["findings"])
    assert {each for each in found if not (expected and each.startswith("unreached"))} == expected
    assert_stories_replay(project, report)
