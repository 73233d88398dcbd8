"""The fact by which an instance goes on under another version of its flow."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from trioflow.core.state.facts import Fact
from trioflow.core.state.family import Family, InstanceState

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
                run.started_as, run.activity = run.started_as or run.activity, renames[run.activity]
            run.took = tuple(renames.get(target, target) for target in run.took)
            if run.steered_to in renames:
                run.steered_to = renames[run.steered_to]
            if run.returned is not None and run.returned.origin in renames:
                run.returned = replace(run.returned, origin=renames[run.returned.origin])

    def _rekeyed(self, table: dict[str, T]) -> dict[str, T]:
        return {self.renames.get(activity, activity): value for activity, value in table.items()}
