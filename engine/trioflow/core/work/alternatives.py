"""The same call on a route that rework has not taken again.

enter > small or large > review     Both call `pay`. If `small` has paid, and a corrected amount then leads to
                                    `large`, the earlier payment is not that activity's own, yet it stands.
"""

from collections.abc import Iterator
from operator import or_

from trioflow.core.flow.slots import meeting_scopes, work_ahead
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts import run_and_callers
from trioflow.core.state.ledger import enclosing_paths
from trioflow.core.work.effects import place_of
from trioflow.definition.graph import Node


def left_behind(ctx: RunContext, work: str) -> Iterator[str]:
    """The keys of questioned calls that differ from `work` in one activity, which no work can still reach."""
    family = ctx.decision.family
    ledger = family.ledger
    tables = [
        ledger.questioned[each]
        for each in enclosing_paths(ctx.instance.item_path)
        if each in ledger.questioned
    ]
    if not tables:
        return
    for instance, run in run_and_callers(family, ctx.instance, ctx.run.id):
        caller = RunContext(ctx.decision, instance, run)
        before, after = instance.place + caller.place, work.removeprefix(place_of(caller))
        for other in caller.graph.nodes.values():
            # A request's work names only its method.
            if other is caller.node or other.config.url != caller.node.config.url:
                continue
            name = instance.first_ids.get(other.id, other.id)
            for table in tables:
                if (keys := table.get(f"{before}{name}/{after}")) and not _lies_ahead(caller, other):
                    yield from (key for key in keys if ledger.effects[key].undone_in is not None)


def _lies_ahead(ctx: RunContext, node: Node) -> bool:
    instance = ctx.instance
    around = [ctx.run, *instance.groups_around(ctx.run)]
    entered = {run.activity for run in around}
    while node.group is not None and node.group.id not in entered:
        node = node.group
    scopes = (each for run in around for each in meeting_scopes(instance, instance.scopes[run.scope]))
    return bool(or_(*work_ahead(ctx.decision.family, ctx.graph, instance, scopes)) & node.bit)
