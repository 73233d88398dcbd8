"""How many runs the invariants allow an activity."""

import pytest

from tests.core.explored_flows import SKILLS
from tests.support import flow
from trioflow.definition.graph import Program
from trioflow.definition.loading import load_flows
from trioflow.sim.invariants.passes import fewest_passes


@pytest.mark.parametrize(
    ("routes", "passes"),
    [
        ("start > a, b > left, right > last > end", 3),
        ("start > a, b > left > last > end; start > right > last", 2),
        ("start > left > last > end; start > a > right > last", 1),
    ],
)
def test_only_further_arrivals_at_each_add_passes(routes, passes):
    main = flow(routes, {"left": {"join": "EACH"}, "right": {"join": "EACH"}})
    program = Program("main", {"main": load_flows([main], SKILLS)["main"].definition})
    assert fewest_passes(program.root, "last") == passes
