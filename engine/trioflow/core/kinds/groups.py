"""SCENE_GROUP. Its entry is one run and its exit another, so that work can go back into its middle."""

from trioflow.core.flow.reversals import reverse_attempt
from trioflow.core.flow.routes import complete
from trioflow.core.flow.start import defer, open_scope, start
from trioflow.core.kinds.base import Behaviour
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.routing import BlockedChanged, GroupLeft
from trioflow.core.state.lineage import descendants
from trioflow.core.work.cancel import cancel, final_end, stop_waiting


class Group(Behaviour):
    has_deadline = True

    def begin(self, ctx: RunContext) -> None:
        decision, instance, first = ctx.decision, ctx.instance, ctx.node.start
        assert first is not None
        reverse_attempt(ctx)
        inside = open_scope(decision, instance, ctx.scope, "group", ctx.place)
        defer(start(decision, instance, inside, first, (ctx.run.id,)))


def leave(group: RunContext) -> None:
    """No work is left inside the group."""
    decision, instance, entry = group.decision, group.instance, group.run
    stop_waiting(group)
    inner = descendants(instance, instance.first_inside(entry))
    listeners = [run for run in inner if run.status == "live"]
    for run in listeners:
        cancel(group.other(run), "its group has ended")
    exit_id = decision.next_id()
    decision.record(
        GroupLeft(instance.key, exit_id, entry.id, tuple(run.id for run in inner if not run.followers))
    )
    ctx = group.other(instance.runs[exit_id])
    if listeners:
        decision.record(BlockedChanged(*ctx.ids, tuple(run.id for run in listeners)))
    nodes = decision.graph(instance).nodes
    end = final_end(
        [run for run in inner if nodes[run.activity].is_end and nodes[run.activity].group is ctx.node]
    )
    if end is None:
        ctx.finish("withdrawn")
    else:
        complete(ctx, end.output)
