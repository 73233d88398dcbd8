"""Facts that fill and empty slots. They alone keep the indexes in `Scope`, `Instance` and `Run.followers`."""

from collections.abc import Iterable, Sequence

from trioflow.core.state.facts import Fact, without
from trioflow.core.state.family import Family, InstanceState
from trioflow.core.state.lineage import new_lineage
from trioflow.core.state.runs import Run, RunStatus, Scope, ScopeKind
from trioflow.core.state.tasks import Returned


class ScopeOpened(Fact, tag="ScopeOpened"):
    """The run that the next fact adds is its first, and has the same id."""

    scope: int
    parent: int
    kind: ScopeKind
    place: str

    def apply(self, family: Family, instance: InstanceState) -> None:
        instance.scopes[self.scope] = Scope(self.scope, self.parent, self.kind, self.place)
        instance.scopes[self.parent].inner[self.scope] = None


class Started(Fact, tag="Started"):
    run: int
    activity: str
    scope: int
    basis: tuple[int, ...]
    at_ms: int

    def apply(self, family: Family, instance: InstanceState) -> None:
        run = _add_run(family, instance, self.run, self.activity, self.scope, self.basis, self.at_ms)
        _fill_slot(instance, run, self.basis)
        _make_live(instance, run)
        instance.steps += 1

    def scopes_changed(self, instance: InstanceState) -> Iterable[int]:
        return (self.scope, *_source_scopes(instance, self.activity, self.scope, self.basis))


class StartedEarly(Fact, tag="StartedEarly"):
    run: int
    forced: bool = False

    def apply(self, family: Family, instance: InstanceState) -> None:
        run = instance.runs[self.run]
        run.early, run.forced = True, self.forced


class Deferred(Fact, tag="Deferred"):
    """The run holds its slot, and its work begins when the instance next moves, which a pause puts off."""

    run: int
    returned: Returned | None = None

    def apply(self, family: Family, instance: InstanceState) -> None:
        instance.deferred[self.run] = None
        if self.returned is not None:
            run = instance.runs[self.run]
            run.returned, run.returned_at = self.returned, run.id


class Begun(Fact, tag="Begun"):
    run: int

    def apply(self, family: Family, instance: InstanceState) -> None:
        del instance.deferred[self.run]


class Parked(Fact, tag="Parked"):
    """A join cannot start. The run that carries its escalation takes neither the slot nor any route."""

    run: int
    activity: str
    scope: int
    after: tuple[int, ...]
    at_ms: int

    def apply(self, family: Family, instance: InstanceState) -> None:
        run = _add_run(family, instance, self.run, self.activity, self.scope, self.after, self.at_ms)
        run.role = "parked"
        instance.scopes[run.scope].parked[run.activity] = run.id
        _make_live(instance, run)
        instance.steps += 1


class GroupLeft(Fact, tag="GroupLeft"):
    """The group's exit takes the slot over from its entry, and descends from all that was inside."""

    run: int
    entry: int
    after: tuple[int, ...]

    def apply(self, family: Family, instance: InstanceState) -> None:
        entry = instance.runs[self.entry]
        parents = (*self.after, entry.id)
        run = _add_run(family, instance, self.run, entry.activity, entry.scope, parents, entry.started_at_ms)
        run.role, run.entry, run.attempt, run.asked = "exit", entry.id, entry.attempt, entry.asked
        run.inst_id = entry.inst_id
        instance.scopes[run.scope].slots[run.activity] = run.id
        _finish(instance, entry, "exited")
        _make_live(instance, run)


class Preempted(Fact, tag="Preempted"):
    """A jump or a quorum has made this work pointless before it started. A mark keeps its slot from it."""

    run: int
    activity: str
    scope: int
    basis: tuple[int, ...]
    after: tuple[int, ...] = ()

    def apply(self, family: Family, instance: InstanceState) -> None:
        run = _add_run(family, instance, self.run, self.activity, self.scope, self.basis + self.after, 0)
        run.role, run.status = "mark", "cancelled"
        _fill_slot(instance, run, self.basis)

    def scopes_changed(self, instance: InstanceState) -> Iterable[int]:
        return (self.scope, *_source_scopes(instance, self.activity, self.scope, self.basis))


class RouteCancelled(Fact, tag="RouteCancelled"):
    """While this mark stands, the waiting route counts only beside one that has not been cancelled."""

    run: int
    activity: str
    source: int

    def apply(self, family: Family, instance: InstanceState) -> None:
        scope = instance.scopes[instance.runs[self.source].scope]
        run = _add_run(family, instance, self.run, self.activity, scope.id, (self.source,), 0)
        run.role, run.status = "mark", "cancelled"
        scope.cancelled.setdefault(self.activity, {})[run.id] = self.source

    def scopes_changed(self, instance: InstanceState) -> Iterable[int]:
        return (instance.runs[self.source].scope,)


class BlockedChanged(Fact, tag="BlockedChanged"):
    run: int
    blocked: tuple[int, ...]

    def apply(self, family: Family, instance: InstanceState) -> None:
        instance.runs[self.run].blocked = self.blocked


class LosersKept(Fact, tag="LosersKept"):
    run: int
    losers: tuple[int, ...]

    def apply(self, family: Family, instance: InstanceState) -> None:
        instance.runs[self.run].losers = self.losers


class Finished(Fact, tag="Finished"):
    run: int
    status: RunStatus
    at_ms: int
    took: Sequence[str] = ()
    jumped: bool = False

    def apply(self, family: Family, instance: InstanceState) -> None:
        run = instance.runs[self.run]
        _finish(instance, run, self.status)
        _take_routes(instance, run, self.took)
        if self.jumped:
            run.jumped = True
            instance.scopes[run.scope].jumps += (run.id,)

    def scopes_changed(self, instance: InstanceState) -> Iterable[int]:
        return (instance.runs[self.run].scope,)


class Rerouted(Fact, tag="Rerouted"):
    """A finished run's routes change. No run may stand on one that it loses."""

    run: int
    took: Sequence[str]
    late_for: tuple[str, ...] = ()

    def apply(self, family: Family, instance: InstanceState) -> None:
        run = instance.runs[self.run]
        run.late_for += self.late_for
        for target in run.took:
            if target not in self.took:
                _mark_read(instance, run, target)
        _take_routes(instance, run, [target for target in self.took if target not in run.took])
        run.took = tuple(self.took)

    def scopes_changed(self, instance: InstanceState) -> Iterable[int]:
        return (instance.runs[self.run].scope,)


class Undone(Fact, tag="Undone"):
    """The runs, newest first, no longer stand. They include all that descends from them."""

    runs: list[int]

    def apply(self, family: Family, instance: InstanceState) -> None:
        _remove_runs(instance, self.runs)

    def scopes_changed(self, instance: InstanceState) -> Iterable[int]:
        runs = instance.runs
        return sorted({runs[each].scope for run in self.runs for each in (run, *runs[run].parents)})


class Reopened(Fact, tag="Reopened"):
    """A group's entry or a LISTEN is live again, since what ended it has been undone."""

    run: int

    def apply(self, family: Family, instance: InstanceState) -> None:
        run = instance.runs[self.run]
        run.status, run.error = "live", None
        _make_live(instance, run)

    def scopes_changed(self, instance: InstanceState) -> Iterable[int]:
        run = instance.runs[self.run]
        return (run.scope, *(first.id for first in instance.first_inside(run)))


class MatchesFolded(Fact, tag="MatchesFolded"):
    """Finished matches that nothing can read or return to leave the state. They are not undone."""

    scope: int
    kept: tuple[int, ...]
    runs: list[int]

    def apply(self, family: Family, instance: InstanceState) -> None:
        instance.scopes[self.scope].finished_matches = self.kept
        for run in map(instance.runs.__getitem__, self.runs):
            match = instance.scopes[run.scope]
            while match.parent != self.scope:
                match = instance.scopes[match.parent]
            listener = instance.runs[instance.runs[match.id].basis[0]]
            listener.acted = True
            listener.answered = listener.answered or run.answered
            listener.recovered = listener.recovered or run.has_failure
        _remove_runs(instance, self.runs)


class MovedBack(Fact, tag="MovedBack"):
    target: str
    counted: bool

    def apply(self, family: Family, instance: InstanceState) -> None:
        if self.counted:
            instance.moves_back += 1
            instance.moves_back_to[self.target] = instance.moves_back_to.get(self.target, 0) + 1


def _source_scopes(instance: InstanceState, activity: str, own: int, basis: tuple[int, ...]) -> set[int]:
    """The other scopes whose routes a new run at the activity takes."""
    sources = map(instance.runs.__getitem__, basis)
    return {source.scope for source in sources if source.scope != own and activity in source.took}


def _add_run(
    family: Family,
    instance: InstanceState,
    run_id: int,
    activity: str,
    scope: int,
    parent_ids: tuple[int, ...],
    at_ms: int,
) -> Run:
    family.last_id = run_id
    runs = instance.runs
    if len(parent_ids) == 1 and not (only := runs[parent_ids[0]]).followers:
        parents, strand, seen = [only], only.strand, only.seen  # A chain, which is the commonest case.
    else:
        parents = list(map(runs.__getitem__, parent_ids))
        strand, seen = new_lineage(run_id, parents)
    run = runs[run_id] = Run(run_id, activity, scope, parent_ids, at_ms, strand, seen, f"{activity}-{run_id}")
    instance.by_activity.setdefault(activity, {})[run_id] = None
    for parent in parents:
        parent.followers[run_id] = None
        if parent.returned_at > run.returned_at:
            run.returned_at = parent.returned_at
    return run


def _fill_slot(instance: InstanceState, run: Run, basis: tuple[int, ...]) -> None:
    slots = instance.scopes[run.scope].slots
    assert run.activity not in slots, f"{run.activity} would start twice"
    slots[run.activity] = run.id
    run.basis = basis
    for source in basis:
        _mark_read(instance, instance.runs[source], run.activity)


def _make_live(instance: InstanceState, run: Run) -> None:
    instance.live[run.id] = instance.scopes[run.scope].live[run.id] = None


def _finish(instance: InstanceState, run: Run, status: RunStatus) -> None:
    scope = instance.scopes[run.scope]
    run.status = status
    if run.batch or run.conversation:
        run.batch = run.conversation = None
    del instance.live[run.id], scope.live[run.id]
    if run.role == "parked":
        del scope.parked[run.activity]
    if instance.deferred:
        instance.deferred.pop(run.id, None)
    if run.id in instance.critical_runs:
        instance.critical_runs = without(instance.critical_runs, run.id)


def _take_routes(instance: InstanceState, run: Run, targets: Iterable[str]) -> None:
    run.took = tuple(targets)
    unread = instance.scopes[run.scope].unread
    for target in run.took:
        unread.setdefault(target, []).append(run.id)


def _mark_read(instance: InstanceState, source: Run, target: str) -> None:
    unread = instance.scopes[source.scope].unread
    if source.id in (waiting := unread.get(target, ())):
        if len(waiting) == 1:
            del unread[target]
        else:
            unread[target].remove(source.id)


def _is_read(instance: InstanceState, source: Run, target: str) -> bool:
    """Going back can start the target on a run whose route another pass has already taken."""
    candidates = min(source.followers, instance.by_activity[target], key=len)
    runs = map(instance.runs.__getitem__, candidates)
    return any(run.activity == target and source.id in run.basis for run in runs)


def _remove_runs(instance: InstanceState, run_ids: list[int]) -> None:
    runs, scopes = instance.runs, instance.scopes
    for run_id in run_ids:
        run = runs.pop(run_id)
        scope = scopes[run.scope]
        assert not run.followers and run.status != "live", f"{run.activity} is still needed"
        del instance.by_activity[run.activity][run_id]
        for parent in run.parents:
            runs[parent].followers.pop(run_id, None)
        for target in run.took:
            _mark_read(instance, run, target)
        # Its inputs came before any that wait now, which matters to a quorum. A further arrival stays behind
        # the first, if that has been undone too.
        at = int(run_id == scope.id and run.activity not in scopes[scope.parent].slots)
        for source in map(runs.__getitem__, reversed(run.basis)):
            if run.activity in source.took and not _is_read(instance, source, run.activity):
                scopes[source.scope].unread.setdefault(run.activity, []).insert(at, source.id)
        if run.role == "exit":
            scope.slots[run.activity] = run.entry
        elif run_id in scope.cancelled.get(run.activity, ()):
            del scope.cancelled[run.activity][run_id]
            if not scope.cancelled[run.activity]:
                del scope.cancelled[run.activity]
        elif run.role != "parked":
            del scope.slots[run.activity]
        if run.jumped:
            scope.jumps = without(scope.jumps, run_id)
        for name, displaced in (run.displaced or {}).items():
            if run_id in (writers := instance.writers[name]):
                instance.writers[name] = [*displaced, *(other for other in writers if other != run_id)]
        if run_id == scope.id:
            assert not scope.slots and not scope.inner, f"the scope of {run.activity} is still needed"
            del scopes[run_id], scopes[scope.parent].inner[run_id]
