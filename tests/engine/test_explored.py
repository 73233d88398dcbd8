"""Every state of small flows: no activity runs twice in a pass, an end can be reached, replay equals live."""

import pytest

from tests.engine.explored_flows import explorer_of, task, three_task_flow, three_task_graphs, written
from tests.engine.support import flow, work
from trioflow.sim.verify import Budget

GRAPHS = {
    f"{written(edges)} {joins}".replace(" ", ""): (edges, joins) for edges, joins in three_task_graphs()
}


@pytest.mark.parametrize("name", GRAPHS)
def test_every_graph_of_three_tasks(name):
    edges, joins = GRAPHS[name]
    # `join: EACH` makes up to seven tasks of the three, whose orders are too many to follow to the end.
    repeats = "EACH" in joins.values()
    budget = Budget(moves_back=1, detours=1, depth=4) if repeats else Budget(moves_back=2, detours=1)
    result = explorer_of([three_task_flow(edges, joins)], budget).explore(max_findings=1)
    assert not result.findings, str(result)
    assert result.cut_short is None or (repeats and result.cut_short == "depth")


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
    result = explorer_of([flow(routes, activities)], Budget(faults=0)).explore(max_findings=1)
    assert not result.findings, str(result)
    assert result.cut_short is None
