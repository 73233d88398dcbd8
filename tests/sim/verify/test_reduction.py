"""The reduced search finds what the full one does, and stays small where work is independent."""

from random import Random

import pytest

from tests.sim.verify.support import project_of
from trioflow.sim.verify.flows import verdict
from trioflow.sim.verify.flows.search import Bounds, Search

UPDATES = [
    "{variable: k, op: add, value: 1}",
    "{variable: k, value: 5}",
    "{variable: k, op: multiply, value: 2}",
    "{variable: seen, op: append, value: NAME}",
    "{variable: other, value: '{{ 1 / (k - 2) }}'}",
]
GROUP = (
    "activities: [{id: NAMEs, type: START}, "
    "{id: NAMEh, type: HUMAN, set: [{variable: k, op: add, value: 1}]}, "
    "{id: NAMEe, type: END}], routes: [{from: NAMEs, to: NAMEh}, {from: NAMEh, to: NAMEe}]"
)
PROPERTIES = [
    "{atEnd: variables.k != 3}",
    "{atEnd: result != 'b'}",
    "{sometimes: \"variables.seen | first | default('') == 'b0'\"}",
    "{before: a0, holds: k == 1}",
    "{before: end, holds: k < 4}",
    "{atEnd: effects.post | length != 1}",
    "{before: j, holds: seen | length != 1}",
]


def random_flow(dice):
    """Two or three branches that may share variables, time, signals and endings."""
    lines = [
        "variables: {k: {type: number, default: 1}, other: {merge: LAST}, seen: {type: array, default: []}}"
    ]
    join = dice.choice(["", "", "", "{join: ALL}", "{join: 1}", "{join: EACH}", "{join: ARRIVING}"])
    lines += [f"j = pass {join}", "j > end"]
    lines.append(f"guards: {{maxBackward: 1, onTrip: {dice.choice(['ESCALATE'] * 5 + ['FAIL'])}}}")
    branches = "abc"[: dice.choice([2, 2, 3])]
    for branch in branches:
        previous = "start"
        for index in range(dice.choice([1, 2]) if len(branches) == 2 else 1):
            name = f"{branch}{index}"
            kind = dice.choice(
                ["work", "work", "post", "ask", "ask", "choice", "timer", "wait", "call", "each", "group"]
            )
            keys = {"timer": ["duration: 90m"], "wait": ["event: e"], "call": ["flow: child"]}.get(kind, [])
            if kind == "each":
                keys = ["flow: child, items: [1, 2]"] if branch == "a" else ["flow: child, items: [1]"]
            elif kind == "group":
                keys = [GROUP.replace("NAME", name), *["timeout: 100m"] * (dice.random() < 0.3)]
            elif kind == "wait" and branch == "b" and dice.random() < 0.5:
                kind = "listen"
            if dice.random() < 0.4:
                keys.append(f"set: [{dice.choice(UPDATES).replace('NAME', name)}]")
            if kind == "ask" and dice.random() < 0.25:
                keys.append(f"operations: [{dice.choice(['RETURN', 'WITHDRAW'])}]")
            if is_timed := kind in ("ask", "wait") and dice.random() < 0.5:
                keys.append(f"timeout: {dice.choice(['1h', '2h'])}")
            lines += [f"{name} = {kind} {{{', '.join(keys)}}}", previous.replace("NEXT", name)]
            if previous == "start":
                lines[-1] = f"start > {name}"
            previous, way_out = f"{name} > NEXT", f"{name}x"
            if kind == "choice" and branch == "a" and dice.random() < 0.4:
                previous += " {when: output.action == 'yes'}"
                lines += [f"{name} < a0 {{otherwise: true}}"]
                continue
            if kind == "choice":
                previous += " {when: output.action == 'yes'}"
                lines.append(f"{name} > {way_out} {{otherwise: true}}")
            elif dice.random() < (0.8 if is_timed else 0.15) and kind in ("work", "post", "ask"):
                lines.append(f"{name} ! {way_out}")
            else:
                continue
            ending = dice.choice(["fail", "stop", "end", "end", "end"])
            lines.append(f"{way_out} = {ending} " + (ending != "fail") * f"{{output: {branch}}}")
        lines.append(previous.replace("NEXT", "j"))
    usable = [each for each in PROPERTIES if "post" not in each or any("= post" in line for line in lines)]
    lines.append(f"properties: [{', '.join(dice.sample(usable, dice.choice([0, 1, 1, 2])))}]")
    return (
        "\n".join(lines)
        + "---"
        + dice.choice(["start > w > end", "h = ask {timeout: 1h}; start > h > end; h ! end2"])
    )


def outcome(project, *, reduces):
    search = Search(project, verdict.program_of(project), Bounds(unusual=1), reduces=reduces)
    search.run()
    assert search.cut_short is None
    faults = {fault.identity for fault, _ in search.faults()}
    return search.states, (faults, search.reached, search.taken, search.stepper.properties.applied)


def test_the_reduced_search_finds_what_the_full_one_does():
    reduced_states = full_states = with_faults = 0
    for seed in range(80):
        project = project_of(text := random_flow(Random(seed)))
        reduced, full = outcome(project, reduces=True), outcome(project, reduces=False)
        assert reduced[1] == full[1], f"Seed {seed}:\n{text}"
        reduced_states, full_states = reduced_states + reduced[0], full_states + full[0]
        with_faults += bool(full[1][0])
    assert with_faults > 20
    assert reduced_states < full_states * 0.7


@pytest.mark.parametrize(
    "branch",
    [
        "start > N > j",
        "N = ask; start > N > j",
        "N = work {set: [{variable: k, op: add, value: 1}]}; start > N > j",
        "N = work {set: [{variable: seen, op: append, value: N}]}; start > N > j",
        "N = choice; start > N > j {when: output.action == 'yes'}; N > no {otherwise: true}; no = fail",
    ],
)
def test_seventeen_parallel_branches_are_not_permuted(branch):
    head = "variables: {k: {default: 0}, seen: {default: []}}; j = pass; j > end\n"
    report = verdict.verify(project_of(head + "\n".join(branch.replace("N", f"b{i}") for i in range(17))))
    assert report["verdict"] == "pass"
    assert report["states"] < 60


def test_a_chain_of_500_steps_has_a_state_for_each():
    report = verdict.verify(project_of("start > " + " > ".join(f"s{i}" for i in range(500)) + " > end"))
    assert (report["verdict"], report["states"]) == ("pass", 501)


def test_paths_that_meet_again_are_merged():
    diamonds = [
        f"s{i} > l{i} {{when: output.ok}}; s{i} > s{i + 1} {{otherwise: true}}; l{i} > s{i + 1}"
        for i in range(25)
    ]
    report = verdict.verify(project_of("\n".join(["start > s0; s25 > end", *diamonds])))
    assert report["verdict"] == "pass"
    assert report["states"] < 100


def test_a_story_leaves_out_the_branches_that_it_does_not_need():
    project = project_of("start > a > a2 > end; start > b > end {when: output.ok}")
    [finding] = verdict.verify(project)["findings"]
    assert [step["text"] for step in finding["trace"]] == [
        "The flow starts with no input",
        'b returns {"ok":false}',
    ]
