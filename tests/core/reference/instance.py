"""An instance as the manual describes it. All that it does is worked out afresh from its standing runs."""

import copy
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from tests.core.reference.joins import Place, around, deserters, fills, jumps_past, related, verdict


class Run(Struct, frozen=True):
    id: int
    place: Place
    inputs: frozenset
    """The runs whose arrivals it started on."""
    state: str = "due"
    """`due` (not yet started), `live`, `done`, `withdrawn` or `cancelled`."""
    sent_to: tuple = ()
    jumped: bool = False
    done_at: int = 0
    by_person: bool = False
    """A person started it without all its inputs."""
    skipped: bool = False
    """A person took the case past this join."""
    passed_over: frozenset = frozenset()
    """The runs of the missing branches, if it was skipped."""
    won: bool = False
    """A number started it before the pass around it had."""
    opened: bool = False
    answered: int = 0
    """The number of its own task, once that is sent."""
    task: int = 0
    reason: str | None = None
    """Of its open escalation."""
    action: str | None = None
    cancelled_by: tuple = ()
    """`jump`, `race`, `person` or `group`, and the id of that run."""
    acted_on: bool = False
    """A person withdrew it or answered its escalation, or the case came back to it."""
    is_match: bool = False

    @property
    def activity(self):
        return self.place.activity


class Instance:
    def __init__(self, layouts, flow_id):
        self.layouts, self.layout = layouts, layouts[flow_id]
        self.runs, self.children = {}, {}
        self.lost = {}
        """The arrivals that start nothing, each with the jump or the race that it was lost to."""
        self.idle = {}
        """Likewise those that were waiting at a join when it was cancelled. They count if more work comes."""
        self.asking = {}
        """The number of each join's open escalation."""
        self.moves_back, self.grants = (), ()
        self.signals = 0
        self.given_back = ()
        """For each undone match, its LISTEN."""
        self.status, self.paused, self.count = None, False, 0
        self.add(Place(self.layout.start_of(None), 0, ()), ())

    def copy(self):
        twin = copy.copy(self)
        twin.runs, twin.lost, twin.idle = dict(self.runs), dict(self.lost), dict(self.idle)
        twin.children = {run: child.copy() for run, child in self.children.items()}
        return twin

    def number(self):
        self.count += 1
        return self.count

    def add(self, place, inputs, **more):
        run = Run(self.number(), place, frozenset(each.id for each in inputs), **more)
        self.runs[run.id] = run
        return run

    def change(self, run, **changes):
        self.runs[run.id] = run = replace(self.runs[run.id], **changes)
        return run

    def kind(self, run):
        return self.layout.kind(run.activity)

    def work(self):
        return [
            run
            for run in self.runs.values()
            if run.state == "due" or (run.state == "live" and self.kind(run) != "LISTEN")
        ]

    def listeners(self):
        return [run for run in self.runs.values() if run.state == "live" and self.kind(run) == "LISTEN"]

    def run_at(self, place):
        return next((run for run in self.runs.values() if run.place == place), None)

    def inside(self, group):
        return [run for run in self.runs.values() if run.place.group == group.id]

    def lineage(self, runs):
        """The ids of these runs and of all that led to them."""
        found, left = set(), [run.id for run in runs]
        while left:
            if (each := left.pop()) not in found:
                found.add(each)
                left += self.parents(self.runs[each])
        return found

    def parents(self, run):
        """What follows a group follows all that ran in it."""
        direct = run.inputs | run.passed_over
        groups = {
            each
            for each in direct
            if self.kind(self.runs[each]) == "SCENE_GROUP" and self.runs[each].state != "cancelled"
        } - {run.place.group}
        inner = {each.id for each in self.runs.values() if each.place.group in groups} if groups else ()
        return direct.union(inner)

    def descendants(self, ids):
        """With the runs themselves."""
        found = set(ids)
        while (
            more := {run.id for run in self.runs.values() if (run.inputs | run.passed_over) & found} - found
        ):
            found |= more
        return found

    def asked_a_person(self, run):
        child = self.children.get(run.id)
        return (
            run.opened
            or any(map(self.asked_a_person, self.inside(run)))
            or (child is not None and any(map(child.asked_a_person, child.runs.values())))
        )

    def waiting(self):
        """For each place, the arrivals that nothing has started on, oldest first."""
        used = {(each, run.activity) for run in self.runs.values() if not run.is_match for each in run.inputs}
        waiting = {}
        for run in sorted(self.runs.values(), key=lambda run: run.done_at):
            for target in run.sent_to:
                if (run.id, target) not in used and (run.id, target) not in self.lost:
                    place = run.place._replace(activity=target)
                    if not (run.jumped and self._adds_nothing(run, place)):
                        waiting.setdefault(place, []).append(run)
        return {
            place: runs
            for place, runs in waiting.items()
            if not all(self._is_idle(run, place) for run in runs)
        }

    def _is_idle(self, run, place):
        cause, _ = self.idle.get((run.id, place.activity), (None, 0))
        coming = (each for each in self.work() if place.activity in self.layout.after(each.activity))
        return cause in ("race", "person") or (
            cause == "jump" and not any(related(each.place, place) for each in coming)
        )

    def _restore(self, is_restored):
        """`is_restored` gets an arrival's run and target, and what it was lost to."""
        self.lost, self.idle = (
            {key: by for key, by in each.items() if not is_restored(*key, by)}
            for each in (self.lost, self.idle)
        )

    def _adds_nothing(self, jump, place):
        """Whether a jump's target already has all the inputs that the jump stands for."""
        started, layout = self.run_at(place), self.layout
        if layout.join(place.activity) == "EACH":
            sent = (
                run
                for run in self.runs.values()
                if place.activity in run.sent_to and run.place[1:] == place[1:]
            )
            others = [run for run in sent if not run.jumped or run.done_at < jump.done_at]
        elif started:
            others = [self.runs[each] for each in started.inputs]
        else:
            return False
        filled = (fills(layout, run, place.activity) for run in others)
        return fills(layout, jump, place.activity) <= set().union(*filled)

    def settle(self, paused=False):
        paused = paused or self.paused
        while self.status is None and (self._children_end(paused) or (not paused and self._advance())):
            pass
        if paused:
            for run in self.work():
                if self.kind(run) == "TASK" and not run.task:
                    self.change(run, task=self.number())
            waiting = self.waiting()
            self.asking = {
                place: each
                for place, each in self.asking.items()
                if place in waiting and self._stand(each[1])
            }
        if self.status is None and not paused and not self.work() and not self.asking:
            self.status = "completed" if self._reached_an_end(0) else "terminated"

    def _reached_an_end(self, group):
        ends = (run for run in self.runs.values() if run.place.group == group and self.kind(run) == "END")
        return any(run.state == "done" for run in ends)

    def _children_end(self, paused):
        for run_id, child in self.children.items():
            run = self.runs[run_id]
            if run.state == "live" and not run.reason:
                child.settle(paused)
                if child.status == "completed":
                    self.complete(run)
                elif child.status:
                    self.trip(run, "activity_failed")
                if child.status:
                    return True
        return False

    def _advance(self):
        """Take one step, and say whether there was one."""
        if due := next((run for run in self.runs.values() if run.state == "due"), None):
            self.begin(due)
            return True
        for run in self.runs.values():
            jumps = (self.runs[each] for each in run.inputs if run.activity in self.runs[each].sent_to)
            if self.layout.join(run.activity) == "EACH" and any(
                jump.jumped and self._adds_nothing(jump, jump.place._replace(activity=run.activity))
                for jump in jumps
            ):
                self.undo({run.id})
                return True
        if self.signals and (listeners := self.listeners()):
            self.signals -= 1
            self.match(listeners[0])
            return True
        waiting, order, verdicts, taken = self.waiting(), self.layout.order, {}, {}
        places = sorted(waiting, key=lambda place: (order.index(place.activity), (*place.passes, inf)))
        for place in places:
            if self.layout.join(place.activity) == "EACH":
                further = (self.number(),) if self.run_at(place) else ()
                self.add(place._replace(passes=place.passes + further), waiting[place][:1])
                return True
            if started := self.run_at(place) or self._race_won_inside(place):
                self._arrive_late(started, waiting[place][0])
                return True
            verdicts[place], taken[place] = verdict(self, place, waiting)
            if verdicts[place] == "start":
                self.start(place, taken[place])
                return True
        asking = [place for place in places if verdicts[place] == "ask"]
        for group in [0, *(run.id for run in self.work() if self.kind(run) == "SCENE_GROUP")]:
            busy = [each for each in [*asking, *(run.place for run in self.work())] if each.group == group]
            stalled = [place for place in places if place.group == group]
            if stalled and not busy:
                asking.append(stalled[0])
            elif group and not busy and not self.runs[group].reason:
                self._close(self.runs[group])
                return True
        self.asking = {place: self._escalation(place, taken[place]) for place in asking}
        return False

    def _escalation(self, place, arrivals):
        """It stays the same task until one of the runs that it is about is undone."""
        task, about = self.asking.get(place, (0, ()))
        if task and self._stand(about):
            return task, about
        return self.number(), arrivals + deserters(self, place, arrivals)

    def _stand(self, runs):
        return all(run.id in self.runs and self.runs[run.id].done_at == run.done_at for run in runs)

    def _race_won_inside(self, place):
        runs = (run for run in self.runs.values() if run.activity == place.activity and run.won)
        return next((run for run in runs if around(place, run.place)), None)

    def _arrive_late(self, started, arrival):
        if started.state == "cancelled":
            self.lost[arrival.id, started.activity] = started.cancelled_by
        elif self.started_early(started):
            self.lost[arrival.id, started.activity] = self._cause(started)
        else:
            self.undo({started.id})

    def _cause(self, join):
        return "person" if join.by_person else "race", join.id

    def started_early(self, run):
        return run.by_person or (isinstance(self.layout.join(run.activity), int) and not run.skipped)

    def start(self, place, arrivals, **more):
        layout, name = self.layout, place.activity
        for jump in jumps_past(self, place):
            self.shorten(jump, name)
            arrivals = [*arrivals, jump]
        if isinstance(quorum := layout.join(name), int):
            arrivals = arrivals[:quorum]
        is_first = not any(
            each.activity == name and related(each.place, place) for each in self.runs.values()
        )
        run = self.add(place, arrivals, **more)
        if self.started_early(run):
            run = self.change(run, won=is_first and not run.by_person)
            losers = {each for each in layout.activities if layout.leads_only_to(each, name)}
            self._cancel(losers, place, self._cause(run))
        return run

    def _cancel(self, activities, near, by):
        for run in self.work():
            if run.activity in activities and related(near, run.place):
                self.stop(run, by)
        for place, arrivals in self.waiting().items():
            if place.activity in activities and related(near, place):
                self.idle |= {(run.id, place.activity): by for run in arrivals}

    def stop(self, run, by):
        if run.state in ("due", "live"):
            self.change(run, state="cancelled", cancelled_by=by, task=0, reason=None, answered=0)
            self._empty(run)

    def _empty(self, group):
        for place, arrivals in self.waiting().items():
            if place.group == group.id:
                self.lost |= {(run.id, place.activity): ("group", group.id) for run in arrivals}
        for each in self.inside(group):
            self.stop(each, ("group", group.id))

    def _close(self, group):
        self._empty(group)
        if self._reached_an_end(group.id):
            self.complete(group)
        else:
            self.change(group, state="withdrawn")

    def begin(self, run):
        kind, held = self.kind(run), run.task
        run = self.change(run, state="live", task=0, reason=None)
        if kind == "HUMAN":
            self.change(run, task=self.number(), opened=True)
        elif kind == "SCENE_GROUP":
            self.add(Place(self.layout.start_of(run.activity), run.id, run.place.passes), [run])
        elif kind == "LISTEN":
            again = self.given_back.count(run.activity)
            self.given_back = tuple(name for name in self.given_back if name != run.activity)
            for _ in range(again):
                self.match(run)
        elif kind == "TASK":
            self.change(run, task=held or self.number())
        elif kind == "SUBPROCESS":
            self.change(run, task=self.number())
            self.children[run.id] = Instance(self.layouts, self.layout.activities[run.activity].config.flow)
        elif kind in ("START", "PASS", "END"):
            self.complete(run)

    def trip(self, run, reason):
        self.change(run, state="live", task=self.number(), reason=reason)

    def finish(self, run, sent_to=(), state="done", **more):
        done = {"state": state, "task": 0, "reason": None, "done_at": self.number()}
        return self.change(run, sent_to=tuple(sent_to), **done, **more)

    def complete(self, run, action=None):
        run, routes = self.change(run, action=action), self.layout.taken(run.activity, action)
        if back := next((route for route in routes if route.backward), None):
            self.go_back_counted(run, back.target)
        elif routes or self.kind(run) == "END":
            self.finish(run, [route.target for route in routes])
        else:
            self.trip(run, "no_route_matched")

    def signal(self):
        listeners = self.listeners()
        self.signals += not listeners
        for run in listeners:
            self.match(run)

    def match(self, listener):
        place = listener.place._replace(passes=(*listener.place.passes, self.number()))
        self.complete(self.add(place, [listener], is_match=True))

    def jump_targets(self, run):
        def is_closed(name):
            runs = (
                each
                for each in self.runs.values()
                if each.activity == name and related(each.place, run.place)
            )
            return any(map(self.started_early, runs))

        targets = self.layout.activities[run.activity].config.special_targets
        return [each for each in targets if not any(map(is_closed, self.layout.between(run.activity, each)))]

    def jump(self, run, target):
        run = self.finish(run, [target], jumped=True)
        if self.layout.join(target) == "EACH" and self._adds_nothing(
            run, run.place._replace(activity=target)
        ):
            self.lost[run.id, target] = "jump", run.id
        self._cancel(self._overtaken(run.activity, target), run.place, ("jump", run.id))

    def _overtaken(self, source, target):
        layout = self.layout
        joins = list(filter(layout.is_join, layout.between(source, target)))
        return set(joins).union(*(layout.before(join) | layout.between(join, target) for join in joins))

    def shorten(self, jump, target):
        self.undo(
            {run.id for run in self.runs.values() if jump.id in run.inputs and run.place.group != jump.id}
        )
        self.change(jump, sent_to=(target,))
        still = self._overtaken(jump.activity, target)
        self._restore(lambda _, to, by: by == ("jump", jump.id) and to not in still)
        self.undo(
            {
                r.id
                for r in self.runs.values()
                if r.cancelled_by == ("jump", jump.id) and r.activity not in still
            }
        )

    def return_targets(self, run):
        behind = [self.runs[each] for each in self.lineage([run]) - {run.id}]
        finished = (each for each in behind if each.state != "live")
        return {each.activity for each in finished if self.kind(each) not in ("START", "LISTEN")}

    def undo(self, ids, *, recall=False):
        """What a jump cancelled comes back when the jump is undone, and a race's losers only by a recall."""
        fallen = self.descendants(ids)
        lifted = {(cause, each) for each in fallen for cause in ("jump", "person", "race")[: 2 + recall]}
        fallen = self.descendants(fallen | {r.id for r in self.runs.values() if r.cancelled_by in lifted})
        matches = (run for run in self.runs.values() if run.is_match and run.inputs <= fallen)
        self.given_back += tuple(run.activity for run in matches)
        self._restore(lambda source, _, by: by in lifted or source in fallen)
        for each in fallen:
            del self.runs[each]
            self.children.pop(each, None)

    def run_again(self, run, *, recall=False):
        self._reopen(run.place.group, recall)
        if run.is_match:
            self.undo({run.id})
            return
        self.given_back += tuple(
            each.activity for each in self.runs.values() if each.is_match and run.id in each.inputs
        )
        jump = "jump", run.id
        following = (
            each
            for each in self.runs.values()
            if run.id in each.inputs | each.passed_over or each.cancelled_by == jump
        )
        self.undo({each.id for each in following}, recall=recall)
        self._restore(lambda source, _, by: by == jump or source == run.id)
        self.runs[run.id] = Run(
            run.id,
            run.place,
            run.inputs,
            by_person=run.by_person,
            won=run.won,
            acted_on=run.acted_on or not recall,
        )
        self.children.pop(run.id, None)

    def _reopen(self, group_id, recall):
        if group_id and (group := self.runs[group_id]).state != "live":
            self._reopen(group.place.group, recall)
            following = (r for r in self.runs.values() if group_id in r.inputs and r.place.group != group_id)
            self.undo({run.id for run in following}, recall=recall)
            self._restore(lambda source, *_: source == group_id)
            self.change(group, state="live", sent_to=())
            for run in self.inside(group):
                if run.cancelled_by == ("group", group_id) and self.kind(run) == "LISTEN":
                    self.change(run, state="live", cancelled_by=())

    def go_back_counted(self, run, target):
        guards, own = self.layout.guards, self.layout.activities[target].max_backward
        limit = guards.max_backward if own is None else own
        if self.moves_back.count(target) >= limit * (1 + self.grants.count(target)):
            self.trip(run, "backward_exhausted")
            self.change(run, action=target)
        else:
            self.moves_back += (target,)
            self.go_back(run.place, [run], target)

    def go_back(self, place, sources, target):
        layout = self.layout
        behind = [self.runs[each] for each in sorted(self.lineage(sources), reverse=True)]
        if led_here := next((run for run in behind if run.activity == target), None):
            return self.run_again(led_here)
        for jump in [run for run in self.runs.values() if run.jumped and related(run.place, place)]:
            passed = layout.between(jump.activity, *jump.sent_to)
            if meeting := [name for name in layout.order if name in passed & layout.onward(target)]:
                self.shorten(jump, meeting[0])
        self.undo({run.id for run in behind if run.activity in layout.after(target)} & set(self.runs))
        ran = [
            run
            for run in self.runs.values()
            if run.activity == target and place.passes[: len(run.place.passes)] == run.place.passes
        ]
        if ran:
            return self.run_again(max(ran, key=lambda run: len(run.place.passes)))
        place, waiting = place._replace(activity=target), self.waiting()
        work = [*waiting.keys() - {place}, *(run.place for run in self.work())]
        if not any(related(each, place) and target in layout.onward(each.activity) for each in work):
            before = [run for run in behind if target in layout.after(run.activity)]
            self.add(place, waiting.get(place, before[:1]), by_person=place not in waiting, acted_on=True)
        return None

    def recallable(self):
        binding = self.lineage(
            self.runs[each] for run in self.runs.values() if self._binds(run) for each in self.parents(run)
        )
        return [
            run
            for run in self.runs.values()
            if run.answered
            and run.id not in binding
            and not (run.place.group and self.runs[run.place.group].state == "cancelled")
            and "WITHDRAW" in self.layout.activities[run.activity].config.operations
        ]

    def _binds(self, run):
        """Whether it has gone too far for an earlier answer to be recalled."""
        child = self.children.get(run.id)
        return (
            run.acted_on
            or run.answered
            or run.is_match
            or (self.kind(run) == "TASK" and run.state != "due")
            or (child is not None and any(map(child._binds, child.runs.values())))
        )

    def answer(self, run, operation):
        """A person's operation on a HUMAN activity's own task."""
        name, target = operation.operation, operation.target
        if operation.recall:
            self.run_again(run, recall=True)
            self.begin(run)
        elif name == "RETURN":
            self.go_back_counted(run, target)
        elif name == "WITHDRAW":
            self.finish(run, state="withdrawn", acted_on=True)
        elif name == "SEND":
            self.complete(self.change(run, answered=run.task), operation.action)
        elif name == "SPECIAL_SEND":
            self.jump(self.change(run, answered=run.task), target)

    def intervene(self, run, operation):
        """A person's answer to an activity's escalation."""
        name, target = operation.operation, operation.target
        run = self.change(run, acted_on=True)
        if name == "SEND":
            self.finish(run, [target]) if target else self.complete(run)
        elif target in self.layout.after(run.activity):
            self.jump(run, target)
        elif target:
            self.go_back(run.place, [run], target)
        elif run.reason == "backward_exhausted":
            self.grants += (run.action,)
            self.go_back_counted(run, run.action)
        elif self.kind(run) != "TASK":
            self.begin(run)

    def intervene_at_join(self, place, operation):
        name, target = operation.operation, operation.target
        _, arrivals = verdict(self, place, self.waiting())
        missing = [run for run in self.asking[place][1] if run not in arrivals]
        self.asking = {each: task for each, task in self.asking.items() if each != place}
        if name != "INTERVENE_EXCEPTION" or target == place.activity:
            self.start(place, arrivals, by_person=True)
        elif target in self.layout.after(place.activity):
            run = self.start(place, arrivals, acted_on=True, skipped=True)
            self.jump(self.change(run, passed_over=frozenset(each.id for each in missing)), target)
            name = place.activity
            self._cancel(
                self.layout.before(name) | {name} | self.layout.between(name, target), place, ("jump", run.id)
            )
        else:
            own = [run for run in missing if around(run.place, place)]
            self.go_back(place, arrivals + (own or missing), target)
