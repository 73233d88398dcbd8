"""SCENE_GROUP. Its entry is one run and its exit another, so that a case can go back into its middle."""

from msgspec.structs import replace

from trioflow.core.behaviours.base import Behaviour
from trioflow.core.facts.runs import Arrived, Overtook, Started
from trioflow.core.lineage import inside
from trioflow.core.routing import complete
from trioflow.core.state import Arrival
from trioflow.core.step import Step
from trioflow.core.stopping import cancel_one, final_end, stop_waiting


class Group(Behaviour):
    has_deadline = True

    def begin(self, step: Step) -> None:
        run, start = step.run, step.node.start
        assert start is not None
        step.case.record(Arrived(step.instance.key, [Arrival(start.id, "", run.id, (*run.lane, run.id))]))


def has_run_out(group: Step) -> bool:
    """Whether this is a group's open entry, with no work left inside."""
    instance, run = group.instance, group.run
    if group.node.start is None or run.opened_by or run.error or run.tasks:
        return False
    return not any(run.id in arrival.lane for arrival in instance.pending_arrivals()) and not any(
        run.id in inner.lane and not group.other(inner).is_listening for inner in instance.live_runs()
    )


def leave(group: Step) -> None:
    case, instance, entry = group.case, group.instance, group.run
    stop_waiting(group)
    inner = inside(instance, entry)
    listeners = [run for run in inner if run.status == "live"]
    for run in listeners:
        cancel_one(group.other(run), "its group has ended")
    tips = {run.strand: run.id for run in reversed(inner)}
    exit_id = case.next_id()
    after = [*tips.values(), entry.id]
    case.record(Started(instance.key, exit_id, entry.activity, entry.lane, [], case.now_ms, after, entry.id))
    step = group.other(instance.runs[exit_id])
    if listeners:
        restarts = [replace(arrival, direct=True) for run in listeners for arrival in run.arrivals]
        case.record(Overtook(*step.ids, restarts, []))
    nodes = case.graph(instance).nodes
    end = final_end(
        [run for run in inner if nodes[run.activity].is_end and nodes[run.activity].group is step.node]
    )
    if end is None:
        step.finish("withdrawn")
    else:
        complete(step, end.output)
