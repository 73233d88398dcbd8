"""Flows for the explorer: every graph of three tasks, and seeded larger ones with every feature."""

import json
from itertools import combinations, permutations, product
from random import Random

from tests.core.reference import AgreesWithModel
from tests.support import child, event, flow, group, human, sets, work
from trioflow.activities.skills.skill import Skill
from trioflow.definition.graph import Program
from trioflow.definition.loading import load_flows
from trioflow.sim.verify import Explorer, Inputs
from trioflow.sim.verify.checks import StartsOnce, replay_equals_live

BACK = ["RETURN", "WITHDRAW"]


class Undelegated(Inputs):
    """Handing a task to a deputy changes no route, and doubles the states for each task."""

    def allows(self, task, operation):
        return operation != "DELEGATE_H2H"


def explorer_of(flows, budget, *, checks=(), observers=(), skills=None, modelled=False, **options):
    """With the checks that hold for any flow, and if `modelled` the comparison with the reference model."""
    skills = SKILLS | (skills or {})
    loaded = load_flows(flows, skills)
    definitions = {name: each.definition for name, each in loaded.items()}
    program = Program("main", definitions)
    checks, observers = [replay_equals_live, *checks], [StartsOnce(), *observers]
    if modelled:
        observers.append(AgreesWithModel(definitions))
        options["inputs"] = Undelegated()
    return Explorer(program, budget, checks=checks, observers=observers, skills=skills, **options)


def task(*actions, jumps=(), operations=BACK):
    if not jumps:
        return human(*actions, operations=operations)
    return human(*actions, operations=[*operations, "SPECIAL_SEND"], specialTargets=list(jumps))


CHILD = flow("start > bill > ask > end", {"bill": work(skill="pay"), "ask": task()}, id="child")


def joins_for(inputs):
    """A quorum of all the inputs is left out, since it is the same as ALL."""
    return [None] if inputs < 2 else [None, "ARRIVING", "ALL", "EACH", *range(1, inputs)]


def ahead(edges, name):
    """All that routes lead to."""
    following = [target for source, target in edges if source == name]
    return sorted({*following, *(each for target in following for each in ahead(edges, target))})


def three_task_graphs():
    """Each as its routes and joins. Of those that differ only in their tasks' names, one is given."""
    seen = set()
    for inputs in product(*(_subsets(["start", *"abc"[:at]]) for at in range(3))):
        edges = [(source, name) for name, sources in zip("abc", inputs, strict=True) for source in sources]
        edges += [(name, "end") for name in "abc" if not ahead(edges, name)]
        for kinds in product(*(joins_for(len(sources)) for sources in inputs)):
            joins = {name: kind for name, kind in zip("abc", kinds, strict=True) if kind}
            if _shape(edges, joins, "abc") not in seen:
                seen.update(_shape(edges, joins, names) for names in permutations("abc"))
                yield edges, joins


def three_task_flow(edges, joins):
    """Every task can return, be withdrawn or recalled, and jump to anything ahead."""
    tasks = {name: task(jumps=ahead(edges, name)) | {"join": joins.get(name)} for name in "abc"}
    return flow(written(edges), tasks)


def written(edges):
    return "; ".join(f"{source} > {target}" for source, target in edges)


def _subsets(names):
    return [each for size in range(1, len(names) + 1) for each in combinations(names, size)]


def _shape(edges, joins, names):
    new = dict(zip("abc", names, strict=True))
    routes = frozenset((new.get(source, source), new.get(target, target)) for source, target in edges)
    return routes, frozenset((new[name], kind) for name, kind in joins.items())


def larger_flows(seed, most=7, fewest=4, *, span=7, every_feature=False):
    """Flows of `fewest` to `most` activities, and a description from which to write them again.

    A route goes at most `span` activities ahead. A short one makes fewer parallel branches, so fewer states.
    """
    random = Random(seed)
    names = list("abcdefg"[: random.randint(fewest, most)])
    edges = []
    for at, name in enumerate(names):
        earlier = ["start", *names[:at]][-span:]
        count = min(random.choice([1, 1, 2, 2, 3]), len(earlier))
        edges += [(source, name) for source in sorted(random.sample(earlier, count))]
    edges += [(name, "end") for name in names if not ahead(edges, name) or random.random() < 0.1]
    features = [each for each in ("group", "child", "listen", "pay", "backward") if random.random() < 0.45]
    features = (
        ["group", "child", "listen", "backward", "pay"] if every_feature else features[: len(names) - 1]
    )
    roles = dict(zip(random.sample(names, len(names)), features, strict=False))
    activities, routes, notes = {}, [], []
    for name in names:
        role, onward = roles.get(name, "task"), ahead(edges, name)
        targets = [target for source, target in edges if source == name]
        jumps = random.sample(onward, min(random.choice([0, 1, 1, 2]) or every_feature, len(onward)))
        lines = [f"{name} > {', '.join(targets)}"]
        if role == "backward":
            back = random.choice([name, *(each for each in names if name in ahead(edges, each))])
            lines = [f"{lines[0]} if output.action == 'on'", f"{name} < {back} else"]
            activities[name] = task("on", "back", jumps=jumps)
        elif role == "task" and len(targets) > 1 and random.random() < 0.5:
            lines = [f"{name} > {target} if output.action == '{target}'" for target in targets]
            activities[name] = task(*targets, jumps=jumps)
        else:
            activities[name] = task(jumps=jumps) if role == "task" else _special(role, name, random)
        join = random.choice(joins_for(sum(target == name for _, target in edges)))
        activities[name] = activities[name] | {"join": join}
        routes += lines
        jumping = f" jumps to {'/'.join(jumps)}" if jumps and role in ("task", "backward") else ""
        notes.append(f"{name}: {role}{jumping}" + (f", join {join}" if join else ""))
    text = "; ".join([written([edge for edge in edges if edge[0] == "start"]), *routes])
    activities[names[0]] |= sets("total", 1, "add")
    main = flow(text, activities, guards={"maxBackward": 2}, variables={"total": {"default": 0}})
    rework = random.choice([None, True, False])
    return [with_rework(main, rework), CHILD], f"{text}\n{'; '.join(notes)}; rework: {rework}"


def full_flows(size):
    """A flow with every feature, narrow enough for all its states to be explored, and its description."""
    forward, target, rework, activities = _FULL[size]
    routes = f"{forward}; check > end if output.action == 'on'; check < {target} else"
    usual = {
        "group": group("start_group > inner > end_group", {"inner": task()}) | sets("total", 1, "add"),
        "child": child(),
        "listen": event("LISTEN", event="ping"),
        "pay": work(skill="pay", amount="{{ total }}"),
        "check": task("on", "back", jumps=["end"]),
    }
    merged = {name: usual.get(name, {}) | activities.get(name, {}) for name in usual | activities}
    main = flow(routes, merged, guards={"maxBackward": 1}, variables={"total": {"default": 0}})
    return [with_rework(main, rework), CHILD], f"{routes}\nrework: {rework}"


_FULL = {
    4: ("start > group > child > listen, check; listen > check", "child", True, {}),
    5: ("start > enter, group > child > listen > check", "enter", None, {"enter": task(jumps=["listen"])}),
    6: (
        "start > enter > pay, group > child > listen > check",
        "listen",
        False,
        {"enter": task(jumps=["child", "listen"]), "child": {"join": "ALL"}},
    ),
    7: (
        "start > enter > child > fast, group > pay > listen > check",
        "fast",
        None,
        {"enter": task(), "fast": task(jumps=["check"]), "pay": {"join": 1}},
    ),
}
"""By size: the forward routes, where `check` goes back to and whether as rework, and what is not usual."""


def with_rework(text, rework):
    """The flow with `rework` on each of its backward routes."""
    written = json.loads(text.text)
    for route in written["routes"]:
        if route["backward"] and not route["onError"]:
            route["rework"] = rework
    return text._replace(text=json.dumps(written))


def _special(role, name, random):
    if role == "group":
        first, second = f"{name}1", f"{name}2"
        between = random.choice([" > ", ", "])
        return group(f"start_{name} > {first}{between}{second} > end_{name}", {first: task(), second: task()})
    payment = work(skill=random.choice(["pay", "pay", "send"]), amount=random.choice([1, "{{ total }}"]))
    return {"child": child(), "listen": event("LISTEN", event="ping"), "pay": payment}[role]


def _work(**arguments):
    """The explorer chooses a job's outcome, and never calls its skill."""


SKILLS = {
    "work": Skill(_work, "work"),
    "pay": Skill(_work, "pay", effect=True),
    "send": Skill(_work, "send", idempotent=False),
}
