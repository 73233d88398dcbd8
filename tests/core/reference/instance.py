"""How an instance moves on by itself. All that it does is worked out afresh from its standing runs."""

from itertools import count, repeat
from math import inf

from tests.core.reference.going_back import go_back_counted
from tests.core.reference.joins import Place, around, deserters, verdict
from tests.core.reference.runs import StandingRuns


class Instance(StandingRuns):
    def settle(self, paused=False):
        paused = paused or self.paused
        while self.status is None and ((not paused and self._advance()) or self._children_end(paused)):
            assert self.count < 10_000, "the model does not come to rest"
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
        """Taking a child's result needs no join, so all are taken before the next is judged."""
        ended = False
        for run_id, child in list(self.children.items()):
            run = self.runs[run_id] if run_id in self.children else None
            if run and run.state == "live" and run.task and not run.reason:
                child.settle(paused)
                if child.has_asked:
                    self._note_asking(run)
                if child.status == "completed":
                    self.complete(run)
                elif child.status:
                    self.trip(run, "activity_failed")
                ended = ended or bool(child.status)
        return ended

    def _note_asking(self, run):
        self.has_asked = True
        self.change(run, opened=True)
        if run.place.group:
            self._note_asking(self.runs[run.place.group])

    def tick(self):
        """A child that was retried in a pause starts when the engine next moves by itself."""
        if not self.paused:
            for run in self.work():
                if self.kind(run) == "SUBPROCESS" and run.state == "live" and not run.task:
                    self.change(run, state="due")
            for child in self.children.values():
                child.tick()

    def _advance(self):
        """Take one step, and say whether there was one."""
        if due := next((run for run in self.runs.values() if run.state == "due"), None):
            self.begin(due)
            return True
        if any(self._drop_surplus_jump(run) for run in self.runs.values() if run.jumped):
            return True
        if self.signals and (listeners := self.listeners()):
            self.signals -= 1
            self.match(listeners[0])
            return True
        waiting, order, verdicts, taken = self.waiting(), self.layout.order, {}, {}
        places = sorted(waiting, key=lambda place: (order.index(place.activity), (*place.passes, inf)))
        if any(self._follow_route(place, waiting) for place in places):
            return True
        groups = [run for run in self.work() if self.kind(run) == "SCENE_GROUP"]
        occupied = {place.group for place in [*places, *(run.place for run in self.work())]}
        if ended := [run for run in groups if run.id not in occupied and not run.reason]:
            self._close(ended[0])
            return True
        for place in places:
            verdicts[place], taken[place] = verdict(self, place, waiting)
            if verdicts[place] == "start":
                self.start(place, taken[place])
                return True
        asking = [place for place in places if verdicts[place] == "ask"]
        busy = {place.group for place in [*asking, *(run.place for run in self.work())]}
        for place in places:
            if place.group not in busy:
                asking.append(place)
                busy.add(place.group)
        self.asking = {place: self._escalation(place, taken[place]) for place in asking}
        return False

    def _drop_surplus_jump(self, jump):
        """At an END or a `join: EACH` it stays no arrival, even if what filled its inputs is undone later."""
        (target,) = jump.sent_to
        if self.layout.join(target) != "EACH" or (jump.id, target) in self.lost:
            return False
        if not self.adds_nothing(jump, jump.place._replace(activity=target)):
            return False
        self.undo({run.id for run in self.runs.values() if run.activity == target and jump.id in run.inputs})
        self.lost[jump.id, target] = "jump", jump.id
        return True

    def _follow_route(self, place, waiting):
        """Say whether the first arrival could be dealt with, without judging a join."""
        arrival = waiting[place][0]
        if self.layout.join(place.activity) == "EACH":
            further = (self._further_pass(place),) if self.run_at(place) else ()
            self.add(place._replace(passes=place.passes + further), [arrival])
        elif self.lose_if_late(arrival, place):
            pass
        elif started := self.run_at(place):
            self.undo({started.id})
        elif not self.layout.is_join(place.activity):
            self.start(place, verdict(self, place, waiting)[1])
        else:
            return False
        return True

    def _further_pass(self, place):
        """It has the name of one that was undone, if there is any, and so takes over its signals."""
        depth = len(place.passes)
        inner = (run.place for run in self.runs.values() if around(place, run.place))
        taken = {self.pass_names.get(each.passes[depth]) for each in inner if each.passes[depth:]}
        name = next(each for each in zip(repeat(place.activity), count()) if each not in taken)
        self.pass_names = self.pass_names | {(number := self.number()): name}
        return number

    def _escalation(self, place, arrivals):
        """It stays the same task until one of the runs that it is about is undone."""
        task, about = self.asking.get(place, (0, ()))
        if task and self._stand(about):
            return task, about
        return self.number(), arrivals + deserters(self, place, arrivals)

    def _stand(self, runs):
        return all(run.id in self.runs and self.runs[run.id].done_at == run.done_at for run in runs)

    def start(self, place, arrivals, **more):
        layout, name = self.layout, place.activity
        if isinstance(quorum := layout.join(name), int):
            arrivals = arrivals[:quorum]
        run = self.add(place, arrivals, **more)
        if self.started_early(run) and self.lacks_inputs(run):
            run = self.change(run, beaten=self.outrun_by(run))
            losers = {each for each in layout.activities if layout.leads_only_to(each, name)}
            self.cancel(losers, place, run.cause)
        return run

    def _close(self, group):
        for each in self.inside(group):
            self.stop(each, ("group", group.id))
        if self._reached_an_end(group.id):
            self.complete(group)
        else:
            self.finish(group, state="withdrawn")

    def begin(self, run):
        kind, held = self.kind(run), run.task
        run = self.change(run, state="live", task=0, reason=None)
        if kind == "HUMAN":
            self.change(run, task=self.number())
            self._note_asking(run)
        elif kind == "SCENE_GROUP":
            self.add(Place(self.layout.start_of(run.activity), run.id, run.place.passes), [run])
        elif kind == "LISTEN":
            again = self.given_back.count(self.subscription(run))
            self.given_back = tuple(name for name in self.given_back if name != self.subscription(run))
            for _ in range(again):
                self.match(run)
        elif kind == "TASK":
            self.change(run, task=held or self.number())
            self.begun += (run.id,)
        elif kind == "SUBPROCESS":
            self.change(run, task=self.number())
            self.children[run.id] = Instance(self.layouts, self.layout.activities[run.activity].config.flow)
        elif kind in ("START", "PASS", "END"):
            self.complete(run)

    def complete(self, run, action=None):
        run, routes = self.change(run, action=action), self.layout.taken(run.activity, action)
        if back := next((route for route in routes if route.backward), None):
            go_back_counted(self, self.change(run, rework=back.rework), back.target)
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
