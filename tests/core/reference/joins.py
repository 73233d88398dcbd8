"""The section "Joins" of docs/flows.md, as questions about an instance's standing runs."""

from typing import NamedTuple


class Place(NamedTuple):
    """Where an activity runs at most once."""

    activity: str
    group: int
    """The run of the group around it, or 0."""
    passes: tuple
    """The further passes that it lies in, outermost first."""


def around(outer, inner):
    return inner.passes[: len(outer.passes)] == outer.passes and outer.group == inner.group


def related(one, other):
    return around(one, other) or around(other, one)


def fills(layout, run, target):
    """The inputs that a run's arrival fills. A jump stands for each route that its branch could come by."""
    return layout.inputs[target] & layout.onward(run.activity) if run.jumped else {run.activity}


def with_an_input(layout, name, arrivals, free):
    """The arrivals that count, and the inputs that they leave free.

    Each input carries one arrival: that of its route, or else of the earliest jump.
    """
    kept, most = set(), None if layout.join(name) in (None, "ARRIVING", "ALL") else 1
    for run in sorted(arrivals, key=lambda run: run.jumped):
        if taken := [each for each in layout.order if each in fills(layout, run, name) & free][:most]:
            kept.add(run.id)
            free = free.difference(taken)
    return [run for run in arrivals if run.id in kept], free


def verdict(instance, place, waiting):
    """`start`, `wait` or `ask`, and the arrivals that the activity would start on."""
    layout, name = instance.layout, place.activity
    join, (arrivals, empty) = (
        layout.join(name),
        with_an_input(layout, name, waiting[place], layout.inputs[name]),
    )
    work = [run.place for run in instance.work()] + [each for each in waiting if each.activity != name]
    own = [each for each in work if around(place, each)]
    unfillable = empty.difference(*(layout.onward(each.activity) for each in own))
    for depth in reversed(range(len(place.passes))):
        offered = waiting.get(place._replace(passes=place.passes[:depth]), ())
        taken, left = with_an_input(layout, name, offered, unfillable)
        arrivals, empty, unfillable = arrivals + taken, empty - (unfillable - left), left
    reached = _reachable(instance, place, [each for each in work if related(place, each)], arrivals)
    coming = empty & reached
    count = len(arrivals)
    if empty and any(each.activity == name and each != place and around(place, each) for each in waiting):
        answer = "start" if isinstance(join, int) and count >= join else "wait"
    elif isinstance(join, int):
        answer = "start" if count >= join else "wait" if count + len(coming) >= join else "ask"
    elif join == "ALL":
        answer = "start" if not empty else "wait" if coming == empty else "ask"
    elif coming:
        answer = "wait"
    else:
        answer = "ask" if join is None and deserters(instance, place, arrivals) else "start"
    if answer == "start" and jumps_past(instance, place):
        answer = "ask"
    return answer, arrivals


def jumps_past(instance, place):
    layout = instance.layout
    return [
        run
        for run in instance.runs.values()
        if run.jumped
        and layout.is_join(place.activity)
        and run.place[1:] == place[1:]
        and (
            place.activity in layout.between(run.activity, *run.sent_to)
            or (run.skipped and run.place == place)
        )
    ]


def _reachable(instance, place, work, arrivals):
    layout = instance.layout
    reached = set().union(*(layout.onward(each.activity) for each in work))
    routes = [
        route
        for route in layout.backward
        if route.source not in layout.onward(place.activity)
        and not any(run.activity in layout.onward(route.target) for run in arrivals)
    ]
    for route in routes * len(routes):
        if route.source in reached:
            reached |= layout.onward(route.target)
    return reached


def _lost_for_good(instance, arrival, name):
    """It came too late for a race that has been undone since, so its branch is missing from the next."""
    cause, winner = instance.lost.get((arrival.id, name), (None, 0))
    return cause == "race" and winner not in instance.runs


def deserters(instance, place, arrivals):
    """The runs of parallel branches that opened a human task, and could have filled an empty input."""
    layout, name = instance.layout, place.activity
    if not (empty := with_an_input(layout, name, arrivals, layout.inputs[name])[1]):
        return []
    runs = instance.runs.values()
    sent = [run for run in runs if name in run.sent_to and not _lost_for_good(instance, run, name)]
    arrived = instance.lineage([*arrivals, *sent])
    gone_on = {run.activity for run in runs if run.id in arrived and layout.join(run.activity) != "EACH"}
    gone_on.update(
        *(layout.between(run.activity, *run.sent_to) for run in runs if run.jumped and run.id in arrived)
    )

    gone_on = set(filter(layout.is_join, gone_on))

    def could_fill(activity):
        return activity in empty or any(map(could_fill, layout.outputs[activity] - gone_on))

    return [
        run
        for run in runs
        if run.id not in arrived
        and run.state not in ("due", "live")
        and related(run.place, place)
        and run.opened
        and could_fill(run.activity)
    ]
