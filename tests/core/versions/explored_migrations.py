"""At every state of a random flow, the family moves to a random edit and goes on to its end.

For more than the tests have time for: `python -m tests.core.versions.explored_migrations --help`.
"""

import argparse
import json
import re
import time
from collections import Counter
from itertools import count
from random import Random

from msgspec.structs import replace

from tests.core.explored_flows import SKILLS, Undelegated, explorer_of, larger_flows, task
from tests.support import work
from trioflow.core.commands import Migrate
from trioflow.core.decide import decide
from trioflow.core.queries.views import view_instance
from trioflow.core.state.callers import ADMIN
from trioflow.core.state.log import encode_snapshot, replay
from trioflow.core.versions.migrate import migrate
from trioflow.definition.graph import Program
from trioflow.definition.loading import DefinitionError, load_flows
from trioflow.errors import Conflict, Refused
from trioflow.sim.invariants.passes import surplus_run
from trioflow.sim.verify import Budget
from trioflow.sim.verify.moves import moves_in
from trioflow.sim.verify.transitions import Transition


def edit(text, random):
    """One random change, and its renames."""
    written = json.loads(text)
    activities, routes = written["activities"], written["routes"]
    forward = [route for route in routes if not route["backward"]]
    route, activity = random.choice(forward), random.choice(activities)
    name, new = activity["id"], f"n{random.randrange(10**6)}"
    added = {"id": new, **random.choice([task(), work(skill="pay")])}
    match random.choice(["rename", "insert", "branch", "remove", "link", "unlink", "change", "join"]):
        case "rename":
            return text.replace(f'"{name}"', f'"{new}"'), {name: new}
        case "insert":
            activities.append(added)
            routes.append({"from": new, "to": route["to"], "backward": False})
            route["to"] = new
        case "branch":
            activities.append(added)
            routes += [route | {"to": new}, {"from": new, "to": route["to"], "backward": False}]
        case "remove":
            activities.remove(activity)
            onward = next((each["to"] for each in forward if each["from"] == name), name)
            kept = (each for each in routes if each["from"] != name)
            written["routes"] = [each | {"to": onward} if each["to"] == name else each for each in kept]
        case "link":
            routes.append({"from": route["from"], "to": name, "backward": False})
        case "unlink":
            routes.remove(route)
        case "change":
            activity["timeout"] = "9d"
        case "join":
            activity["join"] = random.choice(["ALL", "ARRIVING", "EACH", 1])
    return json.dumps(written), {}


def edited_programs(flows, random, left):
    while left:
        text, renames = edit(flows[0].text, random)
        try:
            loaded = load_flows([flows[0]._replace(text=text), *flows[1:]], SKILLS)
        except DefinitionError:
            continue
        left -= 1
        yield Program("main", {name: each.definition for name, each in loaded.items()}), renames


def migrate_and_finish(transition, program, renames, random):
    before = transition.after
    snapshot = encode_snapshot(before.family)
    decision = before.with_state(replay(snapshot), before.seq)
    try:
        view = migrate(decision, Migrate(ADMIN, "case", program.version, renames), program, before.now_ms)
    except Conflict as refusal:
        assert not decision.facts and decision.family == before.family
        return "refused: " + re.sub("'[^']*'", "X", str(refusal).split(". ")[1]).rstrip(".")
    family, past = decision.family, transition.past()
    finished = {run.id for run in before.family.root.runs.values() if run.status == "completed"}
    keys = {key for key, effect in before.family.ledger.effects.items() if effect.outcome != "nothing"}
    if family.root.ended_at_ms is None:
        assert keys <= family.ledger.effects.keys()
        assert (
            view.restarted
            or view.cancelled
            or view.started
            or before.family.tasks.keys() <= family.tasks.keys()
        )
        removed = {each.activity_id for each in view.removed}
        assert all(
            each in family.root.runs or before.family.root.runs[each].activity in removed for each in finished
        )
    # History keeps an operation's target as it was given, and passes are counted by the new version's ids.
    for run in (run for runs in past.runs.values() for run in runs):
        run["operations"] = [
            each | {"target": renames[each["target"]]} if each.get("target") in renames else each
            for each in run.get("operations", ())
        ]
    entries, story = [], []
    for _ in range(500):
        step = Transition(None, None, None, decision)
        entries.append(step.entry)
        past.take(step.facts)
        view_instance(decision, family.root, ADMIN)
        assert not surplus_run(
            program.root, {key: runs for key, runs in past.runs.items() if key in program.root.nodes}
        )
        if family.root.ended_at_ms is not None:
            break
        moves = list(moves_in(decision, Undelegated()))
        free = [each for each in moves if not each.cost]
        move = random.choice(free if free and random.random() < 0.85 else moves)
        story.append(move.words)
        try:
            decide(decision, move.command, move.at_ms)
        except Refused:
            assert move.may_be_refused
    else:
        raise AssertionError(f"It does not end: {story[-8:]}")
    assert replay(snapshot, entries) == family
    return (
        "removed"
        if view.removed
        else "changed"
        if view.restarted or view.cancelled or view.started
        else "kept"
    )


def migrate_everywhere(flows, budget, random, outcomes, edits=12):
    """After every move that the explorer finds, one migration is counted in `outcomes`."""

    def check(transition):
        if not transition.has_ended:
            outcomes[migrate_and_finish(transition, *random.choice(programs), random)] += 1

    explorer = explorer_of(flows, budget, checks=[check], inputs=Undelegated())
    programs = list(edited_programs(flows, random, edits))
    return explorer.explore()


JUMPING = Budget(moves_back=0, detours=1, retries=0, signals=1, faults=0)
GOING_BACK = replace(JUMPING, moves_back=1, detours=0)
BOTH = Budget(moves_back=1, detours=1, retries=1, signals=1, faults=1)


def main():
    parser = argparse.ArgumentParser(description="Migrate generated flows at every state, and print counts.")
    parser.add_argument("--seed", type=int, default=0, help="of the first flow")
    parser.add_argument("--seconds", type=float, default=60, help="of processor time, in all")
    parser.add_argument("--states", type=int, default=1_000, help="for each flow")
    parser.add_argument("--most", type=int, default=5, choices=range(4, 8), help="activities in a flow")
    given = parser.parse_args()
    totals, outcomes, deadline = Counter(), Counter(), time.process_time() + given.seconds
    for seed in count(given.seed):
        if (left := deadline - time.process_time()) <= 0:
            break
        budget = replace((JUMPING, GOING_BACK, BOTH)[seed % 3], states=given.states, seconds=left)
        try:
            result = migrate_everywhere(larger_flows(seed, given.most)[0], budget, Random(seed), outcomes)
        except KeyboardInterrupt:
            break
        except DefinitionError:
            continue  # Some seeds give a join that no path can satisfy.
        totals.update(
            flows=1, complete=not result.cut_short, states=result.states, findings=len(result.findings)
        )
        if result.findings:
            print(f"Seed {seed}: {result}", flush=True)
    for name, number in [*totals.items(), ("migrations", outcomes.total()), *outcomes.most_common()]:
        print(f"{number:>8,} {name}")


if __name__ == "__main__":
    main()
