"""Small flows move to random edits at every state, and the invariants hold to their ends."""

from collections import Counter
from random import Random

from tests.core.explored_flows import larger_flows, task
from tests.core.versions.explored_migrations import GOING_BACK, JUMPING, migrate_everywhere
from tests.support import flow, work

# Between them they have jumps, races, a group, a child, a LISTEN and a payment, in few states.
SEEDS = (13, 17, 19, 21, 27, 33, 35, 37, 41)
ACTIVITIES = {"a": task(), "b": task(), "c": task("on", "back"), "pay": work(skill="pay")}
ROUTES = (
    "start > a > pay > b > end",
    "start > a, b > pay > end",
    "start > a > pay > c; c > end if output.action == 'on'; c << a else",
)


def test_small_flows_move_to_random_edits_at_every_state():
    cases = [(larger_flows(seed, most=4)[0], JUMPING) for seed in SEEDS]
    cases += [([flow(routes, ACTIVITIES, guards={"maxBackward": 1})], GOING_BACK) for routes in ROUTES]
    outcomes = Counter()
    for seed, (flows, budget) in enumerate(cases * 3):
        result = migrate_everywhere(flows, budget, Random(seed), outcomes)
        assert not result.findings and not result.cut_short, str(result)
    kinds = Counter(outcome.partition(":")[0] for outcome in outcomes.elements())
    print(kinds)
    assert min(kinds[each] for each in ("refused", "removed", "changed", "kept")) >= 5, kinds
