"""The runs that stand, what can be read from them, and how they finish, are cancelled and fall."""

import copy

from msgspec import Struct
from msgspec.structs import replace

from tests.core.reference.joins import Place, related, with_an_input


class Run(Struct, frozen=True):
    id: int
    place: Place
    inputs: frozenset
    """The runs whose arrivals it started on."""
    state: str = "due"
    """`due` (not yet started), `live`, `done`, `withdrawn` or `cancelled`."""
    sent_to: tuple = ()
    jumped: bool = False
    restarted_at: int = 0
    done_at: int = 0
    by_person: bool = False
    """A person started it without all its inputs."""
    skipped: bool = False
    """A person took the case past this join."""
    passed_over: frozenset = frozenset()
    """The runs of the missing branches, if it was skipped."""
    beaten: tuple = ()
    """The places around its match that were still on their way when a number or a person started it."""
    opened: bool = False
    """It has opened a human task, or something in its group or child has."""
    answered: int = 0
    """The number of its own task, once that is sent."""
    task: int = 0
    reason: str | None = None
    """Of its open escalation."""
    action: str | None = None
    cancelled_by: tuple = ()
    """`jump`, `race`, `person` or `group`, and the id of that run."""
    acted_on: bool = False
    """A person withdrew it, answered its escalation, or answered it before it was cancelled."""
    came_back: bool = False
    """The case came back to it, which a recall of its answer does not change."""
    is_match: bool = False
    rework: bool | None = True
    """What its backward route says, if it took one."""
    called: bool = False
    """Its skill was called, and not held back by a guard of the effects."""

    @property
    def activity(self):
        return self.place.activity

    @property
    def cause(self):
        """What the losers of an early start are lost to."""
        return "person" if self.by_person else "race", self.id


class StandingRuns:
    def __init__(self, layouts, flow_id):
        self.layouts, self.layout = layouts, layouts[flow_id]
        self.runs, self.children = {}, {}
        self.lost = {}
        """The arrivals that start nothing, each with the jump or the race that it was lost to."""
        self.idle = frozenset()
        """Likewise those that were waiting at a join, whenever it was cancelled. They count if more comes."""
        self.asking = {}
        """The number of each join's open escalation."""
        self.moves_back, self.grants = (), ()
        self.signals = 0
        self.begun = ()
        """The skills' runs that have begun since the observer last said which of them were called."""
        self.given_back = ()
        """For each undone match, its LISTEN."""
        self.pass_names, self.has_asked = {}, False
        self.status, self.paused, self.count = None, False, 0
        self.add(Place(self.layout.start_of(None), 0, ()), ())

    def copy(self):
        twin = copy.copy(self)
        twin.runs, twin.lost = dict(self.runs), dict(self.lost)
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
        return next((run for run in self.runs.values() if run.place == place and not run.skipped), None)

    def winner_over(self, place):
        return next((run for run in self.runs.values() if place in run.beaten), None)

    def lacks_inputs(self, run):
        own = sum(self.runs[each].place[1:] == run.place[1:] for each in run.inputs)
        return own < len(self.layout.inputs[run.activity])

    def outrun_by(self, run):
        layout, (name, _, passes) = self.layout, run.place
        coming = [*self.waiting(), *(each.place for each in self.work())]
        matches = [depth for depth, each in enumerate(passes) if each not in self.pass_names]
        outer = (run.place._replace(passes=passes[:depth]) for depth in range(max(matches, default=-1) + 1))
        return tuple(
            place
            for place in outer
            if not (self.run_at(place) or self.winner_over(place))
            and any(each[1:] == place[1:] and name in layout.onward(each.activity) for each in coming)
        )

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
        groups = {each for each in direct if self.kind(self.runs[each]) == "SCENE_GROUP"} - {run.place.group}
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

    def subscription(self, run):
        """Names a LISTEN's run, or the one that made a match, alike in every round."""
        passes = run.place.passes[: -1 if run.is_match else None]
        return run.activity, tuple(map(self.pass_names.get, passes))

    def waiting(self, cancelled=False):
        """For each place, the arrivals that nothing has started on, oldest first."""
        started = (run for run in self.runs.values() if not (run.is_match or run.skipped))
        used = {(each, run.activity) for run in started for each in run.inputs}
        waiting = {}
        for run in sorted(self.runs.values(), key=lambda run: run.done_at):
            for target in run.sent_to:
                if (run.id, target) not in used and (run.id, target) not in self.lost:
                    place = run.place._replace(activity=target)
                    if not (run.jumped and self.adds_nothing(run, place)):
                        waiting.setdefault(place, []).append(run)
        idle = {arrival for arrival, _ in self.idle}
        return {
            place: runs
            for place, runs in waiting.items()
            if cancelled or not all((run.id, place.activity) in idle for run in runs)
        }

    def restore(self, is_restored):
        """`is_restored` gets an arrival's run and target, and what it was lost to."""
        self.lost = {arrival: by for arrival, by in self.lost.items() if not is_restored(*arrival, by)}
        self.idle = frozenset((arrival, by) for arrival, by in self.idle if not is_restored(*arrival, by))

    def adds_nothing(self, jump, place):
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
        arrivals = [*sorted(others, key=lambda run: run.done_at), jump]
        return jump not in with_an_input(layout, place.activity, arrivals, layout.inputs[place.activity])[0]

    def started_early(self, run):
        return run.by_person or (isinstance(self.layout.join(run.activity), int) and not run.skipped)

    def cancel(self, activities, near, by):
        for run in self.work():
            if run.activity in activities and related(near, run.place):
                self.stop(run, by)
        for place, arrivals in self.waiting().items():
            restarts = self.run_at(place) and self.layout.join(place.activity) != "EACH"
            if place.activity in activities and related(near, place) and not restarts:
                self.idle |= {((run.id, place.activity), by) for run in arrivals}

    def stop(self, run, by):
        if run.state in ("due", "live"):
            acted_on = run.acted_on or bool(run.answered)
            self.finish(run, state="cancelled", cancelled_by=by, answered=0, acted_on=acted_on)
            self.undo({each.id for each in self.inside(run)})

    def trip(self, run, reason):
        self.change(run, state="live", task=self.number(), reason=reason)

    def finish(self, run, sent_to=(), state="done", **more):
        done = {"state": state, "task": 0, "reason": None, "done_at": self.number()}
        run = self.change(run, sent_to=tuple(sent_to), **done, **more)
        for target in sent_to:
            self.lose_if_late(run, run.place._replace(activity=target))
        return run

    def lose_if_late(self, arrival, place):
        started = self.run_at(place) or self.winner_over(place)
        if is_late := started and self.started_early(started) and self.layout.join(place.activity) != "EACH":
            self.lost[arrival.id, place.activity] = (
                started.place == place and started.cancelled_by
            ) or started.cause
        return is_late

    def undo(self, ids, *, recall=False):
        """What a jump cancelled comes back when the jump is undone, and a race's losers only by a recall."""
        fallen = self.descendants(ids)
        lifted = {(cause, each) for each in fallen for cause in ("jump", "person", "race")[: 2 + recall]}
        fallen = self.descendants(fallen | {r.id for r in self.runs.values() if r.cancelled_by in lifted})
        matches = (run for run in self.runs.values() if run.is_match and run.inputs <= fallen)
        self.given_back += tuple(map(self.subscription, matches))
        self.restore(lambda source, _, by: by in lifted or source in fallen)
        for each in fallen:
            del self.runs[each]
            self.children.pop(each, None)
