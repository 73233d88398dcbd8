"""SCENE_GROUP. Its entry is one run and its exit another, so that a case can go back into its middle."""

from trioflow.core.behaviours.base import Behaviour
from trioflow.core.facts.routing import BlockedChanged, GroupLeft
from trioflow.core.flow.slots import first_inside
from trioflow.core.flow.start import defer, open_scope, start
from trioflow.core.lineage import descendants
from trioflow.core.reversals import reverse_attempt
from trioflow.core.routing import complete
from trioflow.core.step import Step
from trioflow.core.stopping import cancel, final_end, stop_waiting


class Group(Behaviour):
    has_deadline = True

    def begin(self, step: Step) -> None:
        case, instance, first = step.case, step.instance, step.node.start
        assert first is not None
        reverse_attempt(step)
        inside = open_scope(case, instance, step.scope, "group", step.place)
        defer(start(case, instance, inside, first, (step.run.id,)))


def leave(group: Step) -> None:
    """No work is left inside the group."""
    case, instance, entry = group.case, group.instance, group.run
    stop_waiting(group)
    inner = descendants(instance, first_inside(instance, entry))
    listeners = [run for run in inner if run.status == "live"]
    for run in listeners:
        cancel(group.other(run), "its group has ended")
    exit_id = case.next_id()
    case.record(
        GroupLeft(instance.key, exit_id, entry.id, tuple(run.id for run in inner if not run.followers))
    )
    step = group.other(instance.runs[exit_id])
    if listeners:
        case.record(BlockedChanged(*step.ids, tuple(run.id for run in listeners)))
    nodes = case.graph(instance).nodes
    end = final_end(
        [run for run in inner if nodes[run.activity].is_end and nodes[run.activity].group is step.node]
    )
    if end is None:
        step.finish("withdrawn")
    else:
        complete(step, end.output)
