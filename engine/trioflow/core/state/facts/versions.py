"""The facts by which an instance goes on under another version of its flow, or as a fork."""

from collections.abc import Iterable
from typing import Any, TypeVar

from msgspec.structs import replace

from trioflow.core.state import Value
from trioflow.core.state.facts import Fact
from trioflow.core.state.family import Family, InstanceState
from trioflow.core.state.ids import root_id
from trioflow.core.state.ledger import Effect, Outcome
from trioflow.core.state.signals import KeptSignal

T = TypeVar("T")


class Migrated(Fact, tag="Migrated"):
    """Each live instance of the family has one. No standing run is of a removed activity."""

    version: str
    renames: dict[str, str]
    removed_activities: list[str]
    removed_variables: list[str]

    def apply(self, family: Family, instance: InstanceState) -> None:
        family.origin = replace(family.origin, version=self.version)
        for name in self.removed_variables:
            instance.variables.pop(name, None)
        for activity in self.removed_activities:
            instance.by_activity.pop(activity, None)
            instance.first_ids.pop(activity, None)
        for run in instance.runs.values():
            kept = (target for target in run.late_for if target not in self.removed_activities)
            run.late_for = tuple(self.renames.get(target, target) for target in kept)
        if self.renames:
            self._rename(instance)

    def scopes_changed(self, instance: InstanceState) -> Iterable[int]:
        return list(instance.scopes)

    def _rename(self, instance: InstanceState) -> None:
        renames = self.renames
        instance.first_ids = self._rekeyed({old: old for old in renames} | instance.first_ids)
        instance.by_activity = self._rekeyed(instance.by_activity)
        instance.moves_back_to = self._rekeyed(instance.moves_back_to)
        limits = {f"backward:{old}": f"backward:{new}" for old, new in renames.items()}
        instance.grants = {limits.get(limit, limit): size for limit, size in instance.grants.items()}
        for scope in instance.scopes.values():
            scope.slots, scope.parked = self._rekeyed(scope.slots), self._rekeyed(scope.parked)
            scope.unread, scope.cancelled = self._rekeyed(scope.unread), self._rekeyed(scope.cancelled)
        for run in instance.runs.values():
            if run.activity in renames:
                run.activity = renames[run.activity]
            run.took = tuple(renames.get(target, target) for target in run.took)
            if run.steered_to in renames:
                run.steered_to = renames[run.steered_to]
            if run.returned is not None and run.returned.origin in renames:
                run.returned = replace(run.returned, origin=renames[run.returned.origin])

    def _rekeyed(self, table: dict[str, T]) -> dict[str, T]:
        return {self.renames.get(activity, activity): value for activity, value in table.items()}


class RunRemoved(Fact, tag="RunRemoved"):
    """A finished run leaves a chain without being undone. Its only parent takes its routes and followers."""

    run: int

    def apply(self, family: Family, instance: InstanceState) -> None:
        run = instance.runs.pop(self.run)
        before, scope = instance.runs[run.parents[0]], instance.scopes[run.scope]

        def relinked(ids: Iterable[int]) -> tuple[int, ...]:
            return tuple(before.id if each == run.id else each for each in ids)

        del instance.by_activity[run.activity][run.id], scope.slots[run.activity], before.followers[run.id]
        before.took = (*(each for each in before.took if each != run.activity), *run.took)
        before.followers |= run.followers
        for follower in map(instance.runs.__getitem__, run.followers):
            follower.parents, follower.basis = relinked(follower.parents), relinked(follower.basis)
            # A backward route over it still undoes an answer, and a recall is still too late.
            follower.answered, follower.acted = follower.answered or run.answered, follower.acted or run.acted
            follower.recovered = follower.recovered or run.has_failure
        for target in scope.unread.keys() & run.took:
            scope.unread[target] = list(relinked(scope.unread[target]))


class InheritedEffect(Value, frozen=True):
    key: str
    work: str
    input: Any
    item_path: str
    outcome: Outcome
    result: Any


class Forked(Fact, tag="Forked"):
    """A fork of this instance or of a relative is about to be made. One that has ended is told too."""

    fork: str

    def apply(self, family: Family, instance: InstanceState) -> None:
        family.ledger.relatives += (self.fork,)
        family.ledger.allowed.clear()


class EffectsInherited(Fact, tag="EffectsInherited"):
    """All that a fork's relatives have done. What does not stand in the fork is open, to questions only."""

    effects: list[InheritedEffect]
    relatives: tuple[str, ...] = ()
    """Those that may do more."""

    def apply(self, family: Family, instance: InstanceState) -> None:
        ledger = family.ledger
        ledger.permits, ledger.allowed, ledger.relatives = {}, {}, self.relatives
        ledger.allowed_beside = {}
        known = {each.key for each in self.effects}
        for effect in [each for each in ledger.effects.values() if each.key not in known]:
            if effect.outcome != "done":
                ledger.forget(effect)  # It was under way at the fork's beginning, and came to nothing.
        for each in self.effects:
            effect = ledger.effects.setdefault(each.key, Effect(each.key, each.work, each.input))
            stands = effect.outcome == "done" and effect.reusable_in is None and effect.questioned_in is None
            effect.is_inherited = effect.is_certain = True
            if not stands:
                effect.outcome = "done" if each.outcome == "done" else "unknown"
                effect.item_path, effect.result, effect.undone_in = each.item_path, each.result, ""
                ledger.note_work(each.work)
                ledger.hold(effect, (instance.key,))
                ledger.file(effect, None, "")


class SignalsInherited(Fact, tag="SignalsInherited"):
    """The signals that a fork holds were addressed to its original, and are now its own."""

    def apply(self, family: Family, instance: InstanceState) -> None:
        def own_id(instance_id: str) -> str:
            return family.origin.root + instance_id.removeprefix(root_id(instance_id))

        def own(signal: KeptSignal) -> KeptSignal:
            emitter = signal.emitter
            if emitter is not None and emitter.key:
                emitter = replace(emitter, instance_id=own_id(emitter.instance_id))
            return replace(signal, instance_id=own_id(signal.instance_id), emitter=emitter)

        family.signals = {key: own(signal) for key, signal in family.signals.items()}
        taken = (run.heard for each in family.instances.values() for run in each.runs.values() if run.heard)
        for table in (*taken, *family.given_back.values()):
            table.update({key: replace(heard, signal=own(heard.signal)) for key, heard in table.items()})
