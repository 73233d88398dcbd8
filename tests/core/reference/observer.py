"""Makes each of the explorer's moves in the model too, and compares what users would see."""

from collections import Counter
from functools import reduce
from itertools import chain, combinations, islice, permutations, product
from typing import NamedTuple

from tests.core.reference.answers import answer, escalation_at, intervene, intervene_at_join
from tests.core.reference.going_back import recallable, return_targets
from tests.core.reference.instance import Instance
from tests.core.reference.jumps import jump_targets
from tests.core.reference.layout import Layout
from trioflow.core.commands import FinishJob, Operate, Signal, Tick
from trioflow.core.queries.views import view_instance
from trioflow.core.run_context import RunContext
from trioflow.core.state.callers import ADMIN
from trioflow.events.contract import GuardEscalation
from trioflow.sim.verify import Observer, Violation

_MOST_READINGS = 200
"""Dropping a reading can only raise a false alarm, and the likeliest, which pairs by age, comes first."""


class Item(NamedTuple):
    """A task, an escalation, an answer to recall, a skill's run or a child."""

    kind: str
    activity: str
    returns: tuple = ()
    jumps: tuple = ()

    def __str__(self):
        targets = [
            f"{name} to {'/'.join(to)}" for name, to in zip(self._fields[2:], self[2:], strict=True) if to
        ]
        return f"{self.kind} at {self.activity}" + (f" ({', '.join(targets)})" if targets else "")


class Reading(NamedTuple):
    instance: Instance
    names: dict
    """For the core's id of each item, the model's: the calling runs of its instance, and its number."""


class AgreesWithModel(Observer):
    """Items that look alike can be paired in several ways. Each is kept until a later move rules it out."""

    def __init__(self, definitions):
        self._layouts = {name: Layout(definition) for name, definition in definitions.items()}
        layouts = self._layouts.values()
        self._skills = {name for each in layouts for name in each.activities if each.kind(name) == "TASK"}

    def start(self):
        return [Reading(Instance(self._layouts, "main"), {})]

    def after(self, memory, transition):
        decision = transition.after
        view = view_instance(decision, decision.family.root, ADMIN)
        status, shown = view.status if view.ended_at else None, _shown(decision, view, self._skills)
        readings, differences = [], []
        try:
            moved = list(_moved(memory, transition))
        except (LookupError, ValueError) as error:
            raise Violation(f"The model cannot make this move: {error!r}") from error
        for instance, names in moved:
            predicted = {} if instance.status else dict(_predicted(instance, ()))
            if instance.status != status:
                differences.append(_difference([status or "going on"], [instance.status or "going on"]))
            elif difference := _compare(shown, predicted, names):
                differences.append(difference)
            else:
                pairings = islice(_pairings(shown, predicted, names), _MOST_READINGS - len(readings))
                readings += (Reading(instance, each) for each in pairings)
        if not readings:
            raise Violation(" Or: ".join(dict.fromkeys(differences)))
        return readings

    def key(self, memory):
        return sorted({_described(instance) for instance, _ in memory})


def _moved(memory, transition):
    """Effects are the Bank's matter, so the model is told at which activities a guard held a call back."""
    held = Counter(
        event.failed_activity_id
        for event in transition.events
        if type(event) is GuardEscalation and event.reason_code in ("outcome_unknown", "repeated_effect")
    )
    for earlier, names in memory:
        instance = earlier.copy()
        if transition.move:
            _make(instance, names, transition.move.command, transition.before)
        instance.settle()
        begun = {}
        for path, run in _take_begun(instance, ()):
            begun.setdefault(run.activity, []).append((path, run))
        ways = (combinations(runs, max(len(runs) - held[name], 0)) for name, runs in begun.items())
        for called in product(*ways):
            twin = instance.copy()
            for path, run in chain(*called):
                reduce(lambda parent, each: parent.children[each], path, twin).change(run, called=True)
            yield Reading(twin, names)


def _take_begun(instance, path):
    begun, instance.begun = instance.begun, ()
    yield from ((path, instance.runs[each]) for each in begun if each in instance.runs)
    for run_id, child in instance.children.items():
        yield from _take_begun(child, (*path, run_id))


def _shown(decision, view, skills):
    """Whether a skill's call is under way or before a guard is the effects' matter, so both are `work`."""
    shown, joins = {}, set()
    for task in view.tasks:
        if not task.escalation:
            returns = task.return_targets if "RETURN" in task.available_operations else ()
            targets = (tuple(sorted(each)) for each in (returns, task.config.get("specialTargets", ())))
            shown[task.confirm_id] = Item("a task", task.activity_id, *targets)
        elif task.escalation.reason_code == "join_unreachable" or task.activity_id not in skills:
            returns = tuple(sorted(task.return_targets))
            shown[task.confirm_id] = Item(task.escalation.reason_code, task.activity_id, returns)
            joins.add(task.activity_inst_id)
    shown |= {sent.confirm_id: Item("a recall", sent.activity_id) for sent in view.recallable}
    children = {each.process_inst_id: each for each in view.children if each.status in ("running", "paused")}
    shown |= {name: Item("a child", child.activity_id) for name, child in children.items()}
    inner = (
        view_instance(decision, each, ADMIN)
        for each in decision.family.instances.values()
        if each.id in children
    )
    for run in (run for each in (view, *inner) for run in each.activities):
        if run.activity_id in skills and run.activity_inst_id not in joins:
            shown[run.activity_inst_id] = Item("work", run.activity_id)
    return shown


def _predicted(instance, path):
    for run in instance.work():
        kind, config = instance.kind(run), instance.layout.activities[run.activity].config
        if run.reason:
            yield (
                (path, run.task),
                Item(run.reason, run.activity, tuple(sorted(return_targets(instance, run)))),
            )
        elif run.task and kind == "TASK":
            yield (path, run.task), Item("work", run.activity)
        elif run.task and kind == "SUBPROCESS":
            yield (path, run.task), Item("a child", run.activity)
            yield from _predicted(instance.children[run.id], (*path, run.task))
        elif run.task:
            returns = return_targets(instance, run) if "RETURN" in config.operations else ()
            targets = (tuple(sorted(each)) for each in (returns, jump_targets(instance, run)))
            yield (path, run.task), Item("a task", run.activity, *targets)
    for place, (task, _) in instance.asking.items():
        returns = return_targets(instance, escalation_at(instance, place)[1])
        yield (path, task), Item("join_unreachable", place.activity, tuple(sorted(returns)))
    for run in recallable(instance):
        yield (path, run.answered), Item("a recall", run.activity)


def _make(root, names, command, before):
    if type(command) is Signal:
        root.signal()
    elif type(command) is Tick:
        root.tick()
    elif type(command) is FinishJob and not command.failure:
        job = before.family.jobs[command.job]
        instance, _, run = _find(root, names[RunContext.at(before, job.instance, job.run).run.inst_id])
        instance.complete(run)
    elif type(command) is Operate and (name := command.operation.confirm_id):
        if name not in names:
            tasks = view_instance(before, before.family.root, ADMIN).tasks
            name = next(task.activity_inst_id for task in tasks if task.confirm_id == name)
        instance, number, run = _find(root, names[name])
        if run is None:
            place = next(place for place, (task, _) in instance.asking.items() if task == number)
            intervene_at_join(instance, place, command.operation)
        elif instance.kind(run) == "TASK" or (run.reason and number == run.task):
            intervene(instance, run, command.operation)
        else:
            answer(instance, run, command.operation)
    elif type(command) is Operate:
        if command.instance_id in names:
            parent, _, run = _find(root, names[command.instance_id])
            root = parent.children[run.id]
        root.paused = command.operation.operation == "PAUSE"


def _find(instance, name):
    path, number = name
    run = next(
        (run for run in instance.runs.values() if (*path, number)[0] in (run.task, run.answered)), None
    )
    if not path:
        return instance, number, run
    return _find(instance.children[run.id], (path[1:], number))


def _compare(shown, predicted, names):
    known = set(names.values())
    core = Counter((item, names.get(name)) for name, item in shown.items())
    model = Counter((item, name if name in known else None) for name, item in predicted.items())
    if core == model:
        return None
    sides = (core - model, model - core)
    return _difference(
        *([f"{item}, {'as before' if name else 'new'}" for item, name in side] for side in sides)
    )


def _difference(core, model):
    core, model = ("; ".join(sorted(side)) or "nothing" for side in (core, model))
    return f"Only the core has: {core}. Only the model has: {model}."


def _pairings(shown, predicted, names):
    kept = {name: names[name] for name in shown if name in names}
    alike = {}
    for name, item in predicted.items():
        if name not in kept.values():
            alike.setdefault(item, []).append(name)
    new = [name for item in alike for name in shown if name not in kept and shown[name] == item]
    for orders in product(*(islice(permutations(each), _MOST_READINGS) for each in alike.values())):
        yield kept | dict(zip(new, (name for order in orders for name in order), strict=True))


def _described(instance):
    """A number that is the same for instances that differ only in how their runs are numbered."""
    marks = {}
    for run in instance.runs.values():
        inputs = frozenset(marks.get(each) for each in run.inputs)
        facts = (
            run.state,
            run.sent_to,
            run.jumped,
            run.by_person,
            run.opened,
            run.reason,
            bool(run.answered),
            run.acted_on,
            run.came_back,
            run.called,
        )
        marks[run.id] = hash((run.activity, len(run.place.passes), inputs, facts))
    lost = frozenset(
        (marks[run], target, by[0], marks.get(by[1]))
        for (run, target), by in (*instance.lost.items(), *instance.idle)
    )
    children = frozenset(_described(child) for child in instance.children.values() if not child.status)
    return str(hash((tuple(sorted(marks.values())), lost, children, instance.signals, instance.given_back)))
