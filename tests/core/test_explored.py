"""Every state of small flows: the core agrees with the reference model, no activity runs twice in a pass,
an end can be reached, and replay equals live.
"""

from random import Random

import pytest
from msgspec.structs import replace

from tests.core.explored_flows import (
    Undelegated,
    explorer_of,
    larger_flows,
    task,
    three_task_flow,
    three_task_graphs,
    written,
)
from tests.support import flow, work
from trioflow.definition.graph import Program
from trioflow.sim.verify import Budget

GRAPHS = {
    f"{written(edges)} {joins}".replace(" ", ""): (edges, joins) for edges, joins in three_task_graphs()
}


@pytest.mark.parametrize("name", GRAPHS)
def test_every_graph_of_three_tasks(name):
    edges, joins = GRAPHS[name]
    # `join: EACH` makes up to seven tasks of the three, whose orders are too many to follow to the end.
    # So all the short stories are explored, and a few random ones are followed to their ends.
    repeats = "EACH" in joins.values()
    budget = Budget(moves_back=1, detours=1, depth=4) if repeats else Budget(moves_back=2, detours=1)
    result = explorer_of([three_task_flow(edges, joins)], budget, modelled=True).explore(max_findings=1)
    assert not result.findings, str(result)
    assert result.cut_short is None or (repeats and result.cut_short == "depth")
    if repeats:
        explorer = explorer_of([three_task_flow(edges, joins)], Budget(detours=2, pauses=1), modelled=True)
        walked = explorer.walk(4, Random(name))
        assert not walked.findings, str(walked)


@pytest.mark.parametrize("seed", [1, 2, 6, 8, 13, 14, 20, 21])
def test_the_first_states_of_larger_flows(seed):
    """Between them they have groups, children, LISTENs, skills and backward routes."""
    flows, description = larger_flows(seed)
    result = explorer_of(flows, Budget(pauses=1, states=100), modelled=True).explore(max_findings=1)
    assert not result.findings, f"{description}\n{result}"


def test_the_model_notices_a_core_that_lets_a_rejection_through(monkeypatch):
    """The planted fault makes the core read every default join as ARRIVING, which breaks no invariant."""
    build = Program.__init__

    def lenient(program, flow_id, flows):
        definition = flows[flow_id]
        activities = tuple(replace(each, join=each.join or "ARRIVING") for each in definition.activities)
        build(program, flow_id, {flow_id: replace(definition, activities=activities)})

    monkeypatch.setattr(Program, "__init__", lenient)
    flows = [flow("start > a, b > c > end", dict.fromkeys("abc", task()))]
    assert not explorer_of(flows, Budget(moves_back=0)).explore().findings
    finding = explorer_of(flows, Budget(moves_back=0), modelled=True).explore().findings[0]
    assert finding.story == ["a sends", "b is withdrawn"]
    assert "Only the model has: join_unreachable at c" in finding.message
    [met] = explorer_of(flows, Budget(moves_back=0), modelled=True).walk(50, Random(0)).findings
    assert "Only the model has: join_unreachable at c" in met.message


def test_a_jump_between_two_returns_starts_nothing_twice():
    routes = """
        start > a, pay, x;  x > pay if output.action == 'pay';  x > r else;  r > end
        a, pay > j > t > end
    """
    activities = {
        "a": task(jumps=["t"], operations=[]),
        "x": task("pay", "r", operations=[]),
        "pay": work() | {"join": "ARRIVING"},
        "j": task(operations=[]),
        **dict.fromkeys("rt", task(operations=["RETURN"])),
    }
    explorer = explorer_of([flow(routes, activities)], Budget(faults=0), inputs=Undelegated())
    result = explorer.explore(max_findings=1)
    assert not result.findings, str(result)
    assert result.cut_short is None
