"""Facts about whole instances."""

from typing import Any

from msgspec.structs import replace

from trioflow.core.state.facts import Fact
from trioflow.core.state.facts.effects import inherit_calls
from trioflow.core.state.family import ChildRow, Family, InstanceState, Origin, Parent
from trioflow.core.state.ids import child_id
from trioflow.core.state.jobs import Interruptions
from trioflow.core.state.ledger import Ledger
from trioflow.events.contract import PausedReason, Status
from trioflow.variables import commit_changes


class Created(Fact, tag="Created"):
    """The first fact of every log. Each format tags it anew, so that an unmigrated log is never misread."""

    origin: Origin
    flow_id: str

    def family(self) -> Family:
        root = InstanceState(0, self.origin.root, self.flow_id, {}, self.origin.started_at_ms)
        return Family(self.origin, instances={0: root})


class ChildCreated(Fact, tag="ChildCreated"):
    key: int
    flow_id: str
    parent: Parent
    place: str
    at_ms: int
    item: str = ""
    """The label of its item, for a child of an EACH."""

    def apply(self, family: Family, instance: InstanceState) -> None:
        family.last_id = self.key
        child = InstanceState(
            self.key, child_id(instance.id, self.key), self.flow_id, {}, self.at_ms, self.place, self.parent
        )
        child.item_path = f"{instance.item_path}{self.item}/" if self.item else instance.item_path
        family.instances[self.key] = child
        instance.runs[self.parent.run].children[self.key] = None
        instance.waits.count_child(None, 1)


class VariablesChanged(Fact, tag="VariablesChanged"):
    assigned: dict[str, Any]
    appended: dict[str, list[Any]]

    def apply(self, family: Family, instance: InstanceState) -> None:
        commit_changes(instance.variables, self.assigned, self.appended)


class StatusChanged(Fact, tag="StatusChanged"):
    status: Status
    reason: PausedReason | None

    def apply(self, family: Family, instance: InstanceState) -> None:
        instance.status = self.status
        _set_paused_reason(family, instance, self.reason)


class PauseChanged(Fact, tag="PauseChanged"):
    by: str | None

    def apply(self, family: Family, instance: InstanceState) -> None:
        instance.paused_by = self.by


class HoldChanged(Fact, tag="HoldChanged"):
    hold: PausedReason | None

    def apply(self, family: Family, instance: InstanceState) -> None:
        instance.hold = self.hold


class LimitRaised(Fact, tag="LimitRaised"):
    limit: str
    grant: int

    def apply(self, family: Family, instance: InstanceState) -> None:
        instance.grants[self.limit] = instance.grants.get(self.limit, 0) + self.grant


class Ended(Fact, tag="Ended"):
    status: Status
    at_ms: int
    result: Any
    error: str | None
    reason_code: str | None

    def apply(self, family: Family, instance: InstanceState) -> None:
        instance.status = self.status
        instance.ended_at_ms = self.at_ms
        instance.result = self.result
        instance.error = self.error
        instance.reason_code = self.reason_code
        _set_paused_reason(family, instance, None)
        instance.paused_by = instance.hold = None
        if instance.parent is None:
            family.signals.clear()
            family.source_keys.clear()
            family.ledger = Ledger()
            family.postponed = ()
        else:
            family.instances[instance.parent.instance].ended_children.append(instance.key)


class ChildReleased(Fact, tag="ChildReleased"):
    """An ended child leaves the state, which would otherwise grow with every child there ever was."""

    key: int
    ends_round: bool = False
    """It has completed a round of a LOOP."""

    def apply(self, family: Family, instance: InstanceState) -> None:
        child = family.instances.pop(self.key)
        assert child.parent is not None
        run = instance.runs[child.parent.run]
        del run.children[self.key]
        instance.waits.count_child(None, -1)
        if family.ledger.held:
            inherit_calls(family.ledger, child, run.id, ends_round=self.ends_round)
        if child.status == "completed" and any(each.has_failure for each in child.runs.values()):
            run.recovered = True
        instance.ended_children.remove(self.key)
        instance.artifacts += child.artifacts
        if child.has_heard:
            instance.has_heard = True
            for each in child.runs.values():
                if each.heard:
                    run.hear(each.heard)
        family.ended[self.key] = ChildRow(child.id, child.flow_id, instance.key, run.activity, child.status)


class SecretsKept(Fact, tag="SecretsKept"):
    secrets: list[str]

    def apply(self, family: Family, instance: InstanceState) -> None:
        family.secrets += self.secrets


class Postponed(Fact, tag="Postponed"):
    keys: tuple[int, ...]

    def apply(self, family: Family, instance: InstanceState) -> None:
        family.postponed = self.keys


class Operated(Fact, tag="Operated"):
    """Someone paused, resumed, terminated or archived the instance."""

    entry: dict[str, Any]


class InterruptionsChanged(Fact, tag="InterruptionsChanged"):
    job: int
    interruptions: Interruptions | None

    def apply(self, family: Family, instance: InstanceState) -> None:
        family.jobs[self.job] = replace(family.jobs[self.job], interruptions=self.interruptions)


class StopExpected(Fact, tag="StopExpected"):
    """The jobs under way are stopped on purpose, by a shutdown or a move to another node."""

    not_begun: tuple[int, ...] = ()

    def apply(self, family: Family, instance: InstanceState) -> None:
        for job in list(family.jobs.values()):
            stop = "before_start" if job.id in self.not_begun else "clean"
            family.jobs[job.id] = replace(
                job, interruptions=replace(job.interruptions or Interruptions(), stop=stop)
            )


class SetAside(Fact, tag="SetAside"):
    """The family could not be loaded or decided. It is not loaded while this is the last entry of its log."""

    at_ms: int
    cause: str
    terminated_by: dict[str, str] | None = None
    receipt_key: str | None = None
    """Of the request that terminated it."""


def _set_paused_reason(family: Family, instance: InstanceState, reason: PausedReason | None) -> None:
    if instance.parent is not None:
        waits = family.instances[instance.parent.instance].waits
        waits.count_child(instance.paused_reason, -1)
        waits.count_child(reason, 1)
    instance.paused_reason = reason
