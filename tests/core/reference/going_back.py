"""The section "Going back" of docs/flows.md, and returns and recall in docs/people.md."""

from functools import partial

from tests.core.reference.joins import around, related
from tests.core.reference.jumps import shorten
from tests.core.reference.runs import Run


def return_targets(instance, run):
    behind = [instance.runs[each] for each in instance.lineage(map(instance.runs.get, instance.parents(run)))]
    finished = (each for each in behind if each.state != "live")
    return {each.activity for each in finished if instance.kind(each) not in ("START", "LISTEN")}


def run_again(instance, run, *, recall=False):
    _reopen(instance, run.place.group, recall)
    if run.is_match:
        instance.undo({run.id})
        return
    instance.given_back += tuple(
        instance.subscription(each)
        for each in instance.runs.values()
        if each.is_match and run.id in each.inputs
    )
    jump = "jump", run.id
    following = (
        each
        for each in instance.runs.values()
        if run.id in each.inputs | each.passed_over or each.cancelled_by == jump
    )
    instance.undo({each.id for each in following}, recall=recall)
    instance.restore(lambda source, _, by: by == jump or source == run.id)
    instance.runs[run.id] = Run(
        run.id,
        _as_newest(instance, run.place),
        run.inputs,
        restarted_at=instance.number(),
        by_person=run.by_person,
        beaten=run.beaten,
        came_back=run.came_back or not recall,
    )
    instance.children.pop(run.id, None)


def _as_newest(instance, place):
    """A further pass whose first activity starts again is the youngest, and keeps its name."""
    name = instance.pass_names.get(place.passes[-1]) if place.passes else None
    if name is None or name[0] != place.activity:
        return place
    instance.pass_names = instance.pass_names | {(number := instance.number()): name}
    return place._replace(passes=(*place.passes[:-1], number))


def _reopen(instance, group_id, recall):
    if group_id and (group := instance.runs[group_id]).state != "live":
        _reopen(instance, group.place.group, recall)
        following = (run for run in instance.runs.values() if group_id in run.inputs | run.passed_over)
        instance.undo({run.id for run in following if run.place.group != group_id}, recall=recall)
        instance.restore(lambda source, *_: source == group_id)
        instance.change(group, state="live", sent_to=(), done_at=0)
        for run in instance.inside(group):
            if run.cancelled_by == ("group", group_id) and instance.kind(run) == "LISTEN":
                instance.change(run, state="live", cancelled_by=())


def go_back_counted(instance, run, target):
    guards, own = instance.layout.guards, instance.layout.activities[target].max_backward
    limit = guards.max_backward if own is None else own
    if instance.moves_back.count(target) >= limit * (1 + instance.grants.count(target)):
        instance.trip(run, "backward_exhausted")
        instance.change(run, action=target)
    else:
        instance.moves_back += (target,)
        before = instance.copy()
        reworked = go_back(instance, run.place, [run], target)
        if not run.rework:
            unclear = _unfinished_matches(before, run) if run.rework is None else ()
            again = (each for each in before.runs.values() if each in unclear or each.id in reworked)
            lost_listener = (each for each in again if not _listener_stands(instance, before, each))
            instance.given_back = (*before.given_back, *map(before.subscription, lost_listener))


def _unfinished_matches(instance, leaving):
    busy = [*instance.waiting(), *(run.place for run in instance.work() if run.id != leaving.id)]
    matches = (run for run in instance.runs.values() if run.is_match)
    return [run for run in matches if any(around(run.place, place) for place in busy)]


def _listener_stands(instance, before, match):
    return all(instance.runs.get(each) is before.runs[each] for each in match.inputs)


def _recency(instance, run):
    return (instance.kind(run) == "SCENE_GROUP" and run.done_at) or run.restarted_at or run.id


def go_back(instance, place, sources, target):
    """Returns the matches that fell only because a jump was taken back."""
    layout = instance.layout
    behind = [instance.runs[each] for each in instance.lineage(sources)]
    behind.sort(key=partial(_recency, instance), reverse=True)
    led_here = next((run for run in behind if run.activity == target), None)
    if led_here and not led_here.skipped:
        run_again(instance, led_here)
        return set()
    before = [run for run in behind if target in layout.after(run.activity)]
    own_place = max(before, key=lambda run: len(run.place.passes)).place._replace(activity=target)
    ran = instance.run_at(own_place)
    if led_here:
        place = led_here.place
        _reopen(instance, place.group, recall=False)
        instance.undo({led_here.id})
    instance.undo({run.id for run in behind if run.activity in layout.after(target)} & set(instance.runs))
    matches = {run.id for run in instance.runs.values() if run.is_match}
    for jump in [run for run in instance.runs.values() if run.jumped and related(run.place, place)]:
        passed = layout.between(jump.activity, *jump.sent_to)
        if jump.id not in instance.runs:
            continue
        if jump.skipped and jump.activity in layout.onward(target):
            instance.undo({jump.id})
        elif meeting := [name for name in layout.order if name in passed & layout.onward(target)]:
            shorten(instance, jump, meeting[0])
    reworked = matches - set(instance.runs)
    if winner := instance.winner_over(own_place):
        instance.change(winner, beaten=tuple(each for each in winner.beaten if each != own_place))
        instance.restore(
            lambda source, to, by: (
                by == winner.cause and instance.runs[source].place._replace(activity=to) == own_place
            )
        )
    place, waiting = own_place, instance.waiting()
    if ran and ran.inputs <= instance.runs.keys():
        instance.runs[ran.id] = ran  # If it was cancelled, it has just fallen with what cancelled it.
        run_again(instance, ran)
        return reworked
    work = [*waiting.keys() - {place}, *(run.place for run in instance.work())]
    if not any(related(each, place) and target in layout.onward(each.activity) for each in work):
        is_strict = layout.join(target) not in (None, "ARRIVING", "EACH")
        arrivals = instance.waiting(cancelled=True).get(place, before[:1])
        arrivals = arrivals[: 1 if layout.join(target) == "EACH" else None]
        instance.add(place, arrivals, by_person=is_strict, came_back=True)
    return reworked


def recallable(instance):
    bound = (run for run in instance.runs.values() if _binds(instance, run))
    binding = instance.lineage(instance.runs[each] for run in bound for each in instance.parents(run))
    return [
        run
        for run in instance.runs.values()
        if run.answered
        and run.id not in binding
        and "WITHDRAW" in instance.layout.activities[run.activity].config.operations
    ]


def _binds(instance, run):
    """Whether it has gone too far for an earlier answer to be recalled."""
    child = instance.children.get(run.id)
    return (
        run.acted_on
        or run.came_back
        or run.answered
        or run.is_match
        or run.called
        or (child is not None and any(_binds(child, each) for each in child.runs.values()))
    )
