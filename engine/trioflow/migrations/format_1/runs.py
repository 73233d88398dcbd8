"""Putting format 1's runs into slots. Each keeps its id, its ancestors and its history."""

from collections.abc import Collection, Iterable, Sequence

from trioflow.core.decision import Decision
from trioflow.core.flow.slots import is_match
from trioflow.core.flow.start import open_scope, scope_for_arrival
from trioflow.core.state.facts import routing
from trioflow.core.state.facts.runs import Noted, WritersChanged
from trioflow.core.state.facts.signals import MatchDropped
from trioflow.core.state.family import InstanceState
from trioflow.core.state.ledger import Move, match_place
from trioflow.core.state.runs import Run, Scope
from trioflow.core.work import effects
from trioflow.migrations.format_1 import facts as old
from trioflow.migrations.format_1.tokens import Tokens


class Runs:
    """Of one instance. `tokens` must have seen each fact before it is translated."""

    def __init__(self, decision: Decision, instance: InstanceState) -> None:
        self.decision = decision
        self.instance = instance
        self.tokens = Tokens()
        self._nodes = decision.graph(instance).nodes
        self._retired: dict[int, tuple[int, ...]] = {}
        """The parents of each cancelled run that has given up its slot, and that format 1 left standing."""

    def start(self, fact: old.Started) -> None:
        record, key = self.decision.record, self.instance.key
        if fact.arrivals:
            run = self.fill_slot(fact.activity, fact.arrivals, fact.at_ms)
            if returned := fact.arrivals[0].returned:
                record(routing.Deferred(key, run.id, returned))
                record(routing.Begun(key, run.id))
        elif not fact.opened_by:
            after = self._standing(fact.also_after)
            came = [each for each in after if self.tokens.is_waiting(each, fact.activity)]
            scope = self._scope_after(came or after, fact.lane)
            record(routing.Parked(key, fact.run, fact.activity, scope.id, after, fact.at_ms))
        elif fact.run in fact.lane:
            outer = self._scope_after([fact.opened_by], fact.lane)
            place = outer.place + match_place(fact.activity, fact.run)
            scope = open_scope(self.decision, self.instance, outer, "match", place)
            record(routing.Started(key, fact.run, fact.activity, scope.id, (fact.opened_by,), fact.at_ms))
        else:
            after = tuple(each for each in self._standing(fact.also_after) if each != fact.opened_by)
            record(routing.GroupLeft(key, fact.run, fact.opened_by, after))

    def fill_slot(self, activity: str, arrivals: Sequence[old.Arrival], at_ms: int) -> Run:
        """Where format 1 started an activity twice, the second run gets a scope of its own."""
        decision, instance, node = self.decision, self.instance, self._nodes[activity]
        sources = self._standing(arrival.source for arrival in arrivals if arrival.source)
        scope = self._scope_after(sources, max((arrival.lane for arrival in arrivals), key=len))
        if node.group is not None and node.group.start is node:
            scope = open_scope(decision, instance, scope, "group", scope.place)
        elif node.per_arrival:
            self.retire(reader for source in sources for reader in self.readers(source, activity))
            scope = scope_for_arrival(decision, instance, scope, node)
        else:
            self.retire(reader for source in sources for reader in self.readers(source, activity))
            self.retire([instance.runs[scope.slots[activity]]] if activity in scope.slots else [])
            if activity in scope.slots:
                scope = open_scope(decision, instance, scope, "arrival", scope.place)
        basis = tuple(dict.fromkeys(self._unread_or_reader(source, activity) for source in sources))
        run_id = decision.next_id()
        decision.record(routing.Started(instance.key, run_id, activity, scope.id, basis, at_ms))
        return instance.runs[run_id]

    def readers(self, source: int, activity: str) -> list[Run]:
        """The runs of this activity that started on the source."""
        runs = self.instance.runs
        followers = map(runs.__getitem__, runs[source].followers)
        return [run for run in followers if run.activity == activity and source in run.basis]

    def _unread_or_reader(self, source: int, activity: str) -> int:
        """A route is read once. A second run on it descends from the first, and so still from its source."""
        readers = self.readers(source, activity) if activity in self.instance.runs[source].took else []
        return readers[-1].id if readers else source

    def retire(self, runs: Iterable[Run]) -> None:
        """Format 1 started cancelled work again and left the cancelled run standing, as its history says."""
        for run in list(runs):
            if run.id in self.instance.runs and run.status == "cancelled" and not run.followers:
                self._retired[run.id] = run.parents
                self._remove([run], "rework")
                self._note_undone(run.id, False)

    def _standing(self, run_ids: Iterable[int]) -> tuple[int, ...]:
        found = (
            self._standing(self._retired[each]) if each in self._retired else (each,) for each in run_ids
        )
        return tuple(dict.fromkeys(run_id for each in found for run_id in each))

    def _scope_after(self, parents: Collection[int], lane: old.Lane) -> Scope:
        """The newest among the parents' scopes, which is the innermost where they nest."""
        runs, started = self.instance.runs, self.tokens.started
        in_lane = [each for each in parents if each in started and started[each].lane == lane]
        return self.instance.scopes[max((runs[each].scope for each in in_lane or parents), default=0)]

    def finish(self, fact: old.Finished, jump_target: str | None) -> None:
        took = fact.sent_to if jump_target is None else (jump_target,)
        self.decision.record(
            routing.Finished(fact.instance, fact.run, fact.status, fact.at_ms, took, jump_target is not None)
        )

    def move_back(self, fact: routing.MovedBack) -> None:
        """In format 1 it forgave every write conflict."""
        self.decision.record(fact)
        if cleared := [name for name, writers in self.instance.writers.items() if writers]:
            self.decision.record(WritersChanged(fact.instance, {name: [] for name in cleared}))

    def undo(self, fact: old.Undone) -> None:
        runs = self.instance.runs
        falling: dict[int, Run] = {}
        listed = set(fact.runs)
        for run_id in sorted(listed, reverse=True):
            if run_id in runs and falling.keys() >= runs[run_id].followers.keys():
                falling[run_id] = runs[run_id]
            else:
                self._note_undone(run_id, True)
        if falling:
            self._remove(list(falling.values()), "rework" if fact.keeps_keys else _kind_of(falling.values()))

    def _remove(self, runs: list[Run], move: Move) -> None:
        decision, instance, falling = self.decision, self.instance, {run.id for run in runs}
        for run in runs:
            if (
                is_match(instance, run)
                and run.id in (instance.runs[run.basis[0]].heard or ())
                and run.basis[0] not in falling
            ):
                decision.record(MatchDropped(instance.key, run.basis[0], run.id))
        effects.undo(decision, instance, runs, move)
        decision.record(routing.Undone(instance.key, [run.id for run in runs]))

    def _note_undone(self, run_id: int, undone: bool) -> None:
        self.decision.record(Noted(self.instance.key, run_id, {"undone": undone}, {}))


def _kind_of(undone: Collection[Run]) -> Move:
    """Of a move along a backward route, which could not say `rework` in format 1."""
    if any(run.status == "failed" and not run.took for run in undone):
        return "rework"
    return (
        "unknown" if any((run.asked and run.produced) or run.status == "failed" for run in undone) else "loop"
    )
