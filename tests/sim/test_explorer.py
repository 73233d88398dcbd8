"""The explorer itself: it tries every move, merges only what is equal, and finds what is planted."""

import pytest

from tests.core.explored_flows import explorer_of, larger_flows, task
from tests.support import child, event, flow, human, sets, work
from trioflow.core.state.facts.work import TaskClosed
from trioflow.core.state.log import encode_snapshot
from trioflow.errors import Conflict
from trioflow.sim.verify import Budget, Inputs, Observer, Violation, explorer, merging
from trioflow.sim.verify.explorer import NO_END

PLAIN = human(operations=[])
NO_FAULTS = Budget(faults=0)


class Completions(Observer):
    """Collects the orders in which activities complete."""

    def __init__(self, *activities):
        self.activities, self.orders = activities, set()

    def start(self):
        return ()

    def after(self, memory, transition):
        steps = [each for each in transition.events if getattr(each, "phase", None) == "completed"]
        memory += tuple(each.activity_id for each in steps if each.activity_id in self.activities)
        if transition.has_ended:
            self.orders.add(" ".join(memory))
        return memory


def orders(routes, activities, budget=NO_FAULTS):
    completions = Completions(*activities)
    result = explorer_of([flow(routes, activities)], budget, observers=[completions]).explore()
    assert not result.findings, str(result)
    return completions.orders


def words_tried(flows, budget, **options):
    tried = set()
    explorer_of(
        flows, budget, checks=[lambda each: each.move and tried.add(each.move.words)], **options
    ).explore()
    return tried


def test_parallel_work_ends_in_every_order():
    found = orders("start > a, b, c > end", {"a": PLAIN, "b": work(), "c": event("WAIT", event="ping")})
    assert found == {"a b c", "a c b", "b a c", "b c a", "c a b", "c b a"}


def test_timers_fire_in_every_order_that_time_allows_and_in_no_other():
    timers = {name: event("TIMER", duration=seconds) for name, seconds in {"a": 10, "b": 11, "c": 5}.items()}
    completions = Completions(*timers)
    flows = [flow("start > a, b, ask; ask > c; a, b, c > end", timers | {"ask": PLAIN})]
    explorer_of(flows, NO_FAULTS, observers=[completions]).explore()
    assert completions.orders == {"c a b", "a c b", "a b c"}


def test_every_kind_of_move_is_tried():
    ask = task("yes", "no", jumps=["end"]) | {"timeout": 60}
    routes = "start > job > ask; ask > call if output.action == 'yes'; call > end"
    flows = [flow(routes, {"ask": ask, "call": child()}), flow("start > in > end", {"in": PLAIN}, id="child")]
    assert words_tried(flows, Budget(moves_back=1, pauses=1, depth=4)) >= {
        "job succeeds",
        "job fails having done nothing",
        "job fails with an unknown outcome",
        "A restart interrupts the work under way",
        "ask sends (no)",
        "ask jumps to end (yes)",
        "ask returns to job",
        "ask is withdrawn",
        "ask is recalled",
        "Time passes until ask's deadline is due",
        "activity_failed at job is answered with RESUME",
        "no_route_matched at ask is answered with SEND to call",
        "no_route_matched at ask is answered with INTERVENE_EXCEPTION to job",
        "The child child is paused",
        "The instance is resumed",
    }


def test_a_violation_comes_with_a_shortest_story_that_can_be_followed():
    def never_three(transition):
        if transition.after.family.root.variables["count"] == 3:
            raise Violation("The count is 3.")

    activities = {"a": PLAIN | sets("count", 1, "add"), "b": task(), "other": task()}
    flows = [flow("start > other, a; a > b; b, other > end", activities, variables={"count": {"default": 0}})]
    search = explorer_of(flows, Budget(), checks=[never_three])
    [finding] = search.explore().findings
    assert finding.story == ["a sends", "b returns to a", "a sends", "b returns to a", "a sends"]
    with pytest.raises(Violation, match="The count is 3"):
        search.follow(finding.story)
    assert not explorer_of(flows, Budget(moves_back=1), checks=[never_three]).explore().findings


@pytest.mark.parametrize("bound", [{"depth": 2}, {"states": 5}, {"seconds": 0}])
def test_a_search_says_what_cut_it_short(bound):
    flows = [flow("start > a, b, c, d > end", dict.fromkeys("abcd", task()))]
    result = explorer_of(flows, Budget(**bound)).explore()
    assert ([result.cut_short], result.findings) == (list(bound), [])


def test_states_that_differ_only_in_ids_and_times_are_merged():
    """Each pause and each handing over takes new ids, so without merging there would be no end to them."""
    flows = [flow("start > a > end", {"a": human(operations=["DELEGATE_H2H"])})]
    result = explorer_of(flows, Budget(pauses=1_000)).explore()
    # Open, paused, and answered while paused; each before and after the first handing over.
    assert (result.states, result.cut_short) == (6, None)


@pytest.mark.parametrize("seed", range(4))
def test_merging_loses_no_behaviour(seed, monkeypatch):
    def behaviours():
        seen = set()

        def note(transition):
            shown = [
                (type(each), getattr(each, "activity_id", ""), getattr(each, "phase", ""))
                for each in transition.events
            ]
            seen.add((transition.move and transition.move.words, *shown))

        explorer_of(larger_flows(seed)[0], Budget(depth=3), checks=[note]).explore()
        return seen

    merged = behaviours()
    monkeypatch.setattr(merging.Merger, "key", lambda self, family, *_: encode_snapshot(family))
    assert merged == behaviours()


def test_a_deadline_that_can_pass_again_and_again_does_not_make_the_search_endless():
    result = explorer_of(
        [flow("start > a > end", {"a": PLAIN | {"timeout": 5}})], Budget(states=100)
    ).explore()
    assert (result.cut_short, result.withheld["retries"] > 0) == (None, True)


def test_a_dead_end_is_found_and_a_spent_budget_is_not_taken_for_one():
    class WrongPayloads(Inputs):
        def payloads(self, name):
            return [1]

    def dead_ends(wanted):
        activities = {
            "ask": human("wait", "leave", operations=[]),
            "w": event("WAIT", event="go", filter=wanted),
        }
        routes = "start > ask; ask > w if output.action == 'wait'; ask > end else; w > end"
        result = explorer_of([flow(routes, activities)], Budget(signals=1), inputs=WrongPayloads()).explore()
        return [(finding.message, finding.story) for finding in result.findings]

    assert dead_ends("payload == 2") == [(NO_END, ["ask sends (wait)"])]
    thrice = [flow("start > a > b > c > end", dict.fromkeys("abc", event("WAIT", event="go")))]
    result = explorer_of(thrice, Budget(signals=1)).explore()
    assert (result.findings, result.ends > 0, result.withheld["signals"] > 0) == ([], True, True)


def test_a_change_that_no_fact_records_is_found(monkeypatch):
    def decide_and_scribble(decision, command, now_ms):
        decide(decision, command, now_ms)
        decision.family.root.variables["note"] = "unrecorded"

    decide = explorer.decide
    monkeypatch.setattr(explorer, "decide", decide_and_scribble)
    [finding] = explorer_of([flow("start > a > end", {"a": PLAIN})], Budget()).explore().findings
    assert finding.message.startswith("Replay differs from the live state at family.instances.0.variables")


@pytest.mark.parametrize(
    ("error", "message"),
    [(KeyError(7), "The core raised KeyError: 7"), (Conflict("No."), "What was offered is refused: No.")],
)
def test_a_crash_or_a_refusal_of_what_was_offered_is_a_finding(error, message, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(TaskClosed, "apply", fail)
    [finding] = explorer_of([flow("start > a > end", {"a": PLAIN})], Budget()).explore().findings
    assert (finding.message, finding.story) == (message, ["a sends"])
