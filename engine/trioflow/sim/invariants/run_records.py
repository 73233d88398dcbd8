"""The part of history that the invariants read, updated with each commit.

The engine reads history from the whole log, which would be too slow after every commit.
"""

from collections import defaultdict

from trioflow.core.queries.history import Record, listeners_of
from trioflow.core.state.facts.routing import Finished, MatchesFolded, Undone
from trioflow.core.state.runs import Run
from trioflow.events.contract import FlowHook, FlowRoute, FlowStep, GuardEscalation, HumanOperation
from trioflow.sim.harness.trace import Observer, Trace, on


class RunRecords(Observer):
    """Records have history's own keys, and under `to` the activities to which the run's routes went."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._by_id: dict[str, Record] = {}
        self._by_instance: dict[str, dict[str, list[Record]]] = defaultdict(dict)
        self._last_shown: dict[tuple[str, str | None], Record] = {}
        self._folded: dict[int, list[Run]] = defaultdict(list)
        """By LISTEN, the runs of finished matches that have left the state."""

    def of(self, instance_id: str) -> dict[str, list[Record]]:
        return self._by_instance[instance_id]

    def _record(self, instance_id: str, activity: str, inst_id: str) -> Record:
        if (record := self._by_id.get(inst_id)) is None:
            record = {
                "activityInstId": inst_id,
                "status": "live",
                "undone": False,
                "operations": [],
                "to": (),
            }
            self._by_id[inst_id] = record
            self._by_instance[instance_id].setdefault(activity, []).append(record)
        return record

    @on(Finished)
    def note_status(self, finished: Finished) -> None:
        instance = self.trace.family.instances[finished.instance]
        run = instance.runs[finished.run]
        self._record(instance.id, run.activity, run.inst_id)["status"] = finished.status

    @on(MatchesFolded)
    def note_folding(self, folded: MatchesFolded) -> None:
        instance = self.trace.family.instances[folded.instance]
        for run_id, listener in listeners_of(folded, instance).items():
            self._folded[listener].append(instance.runs[run_id])

    @on(Undone)
    def note_undoing(self, undone: Undone) -> None:
        instance = self.trace.family.instances[undone.instance]
        folded = [run for run_id in undone.runs for run in reversed(self._folded.pop(run_id, []))]
        for run in (*folded, *map(instance.runs.__getitem__, undone.runs)):
            if record := self._by_id.get(run.inst_id):
                # A group's exit is shown under its entry's id. With only the exit undone, it is open again.
                is_exit = run.inst_id != f"{run.activity}-{run.id}"
                record.update({"status": "live", "to": ()} if is_exit else {"undone": True})
                if not is_exit:
                    # Otherwise a long loop would make every later check slower.
                    self.of(instance.id)[run.activity].remove(record)

    @on(FlowStep)
    def note_step(self, event: FlowStep) -> None:
        record = self._record(event.process_inst_id, event.activity_id, event.activity_inst_id)
        self._last_shown[event.process_inst_id, event.activity_id] = record

    @on(FlowRoute)
    def note_route(self, event: FlowRoute) -> None:
        record = self._last_shown.get((event.process_inst_id, event.origin))
        if record is not None and event.route_action == "FORWARD" and record["status"] != "live":
            record["to"] = event.to

    @on(FlowHook)
    def note_signal(self, event: FlowHook) -> None:
        if event.stage == "onMatched":
            self._by_id[event.activity_inst_id]["signal"] = event.event

    @on(GuardEscalation)
    def note_escalation(self, event: GuardEscalation) -> None:
        self._by_id[event.activity_inst_id].setdefault("escalations", []).append(
            {"reasonCode": event.reason_code}
        )

    @on(HumanOperation)
    def note_operation(self, event: HumanOperation) -> None:
        if record := self._by_id.get(event.activity_inst_id):
            record["operations"].append({"operation": event.operation, "target": event.target})
