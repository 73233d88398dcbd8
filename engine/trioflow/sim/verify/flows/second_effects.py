"""Effects that the engine makes unasked, although the flow has not said that they are meant.

pay > wait < pay      The route does not say `rework`, so it is a loop, and the same payment is made again.
child ! wire          The child has paid and then failed, and its error route pays too.

The search forgets past runs and finished calls when it merges states, so a story carries what these need.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from trioflow.core.decision import Decision
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts import run_and_callers
from trioflow.core.state.facts.effects import EffectsUndone
from trioflow.core.state.jobs import Job
from trioflow.core.state.ledger import callee_of, is_within_family, without_passes
from trioflow.core.state.lineage import descends
from trioflow.core.work.effects import place_of
from trioflow.definition.graph import Edge, Node, with_groups


class Looped(NamedTuple):
    """An effect of a round that a backward route ended without saying `rework`."""

    instance: int
    source: str
    target: str
    work: str
    fingerprint: bytes


class FailedAfter(NamedTuple):
    """A child's or an agent's run that took an error route after an effect had succeeded in it."""

    instance: int
    run: int
    callee: str


class Suspect(NamedTuple):
    """A route that has led to a second effect."""

    kind: str
    flow_id: str
    source: str
    target: str
    message: str


Earlier = tuple[Looped | FailedAfter, ...]


class SecondEffects:
    """It follows one step of a story. `earlier` is what the steps so far have left."""

    def __init__(self, earlier: Earlier) -> None:
        self.earlier = earlier
        self._unmarked: Edge | None = None

    def moved_back(self, ctx: RunContext, target: Node) -> None:
        """`ctx` has just finished. Any move but an unmarked route decides for the loops within it too."""
        edge = _route_back(ctx, target) if ctx.run.status == "completed" else None
        if edge is not None and edge.rework is None:
            self._unmarked = edge
            return
        self.earlier = tuple(
            each
            for each in self.earlier
            if not (isinstance(each, Looped) and each.instance == ctx.instance.key)
            or not any(target.onward & node.bit for node in with_groups(ctx.graph.nodes[each.target]))
        )

    def run_started(self) -> None:
        self._unmarked = None

    def undoing(self, decision: Decision, fact: EffectsUndone) -> None:
        """Before the fact is applied, while the runs that fall still hold their effects."""
        if (edge := self._unmarked) is None or fact.move != "loop":
            return
        ledger, fingerprint = decision.family.ledger, decision.questioned_index.fingerprint
        looped = (
            Looped(
                fact.instance,
                edge.source.id,
                edge.target.id,
                without_passes(each.work),
                fingerprint(each.input),
            )
            for holder in fact.heirs
            for each in ledger.held_by(holder)
            if each.outcome == "done"
        )
        self.earlier = tuple(dict.fromkeys((*self.earlier, *looped)))

    def run_failed(self, ctx: RunContext) -> None:
        if ctx.node.kind not in ("CALL", "EACH", "LOOP", "CHAT") or _unmarked_error_route(ctx) is None:
            return
        ledger = ctx.decision.family.ledger
        for each in (*ledger.held_by(ctx.run.id), *ledger.held_by(-ctx.run.id)):
            if (
                each.outcome == "done"
                and each.work.startswith(place_of(ctx))
                and not is_within_family(each.work)
            ):
                self.earlier += (FailedAfter(*ctx.ids, callee_of(each.work)),)
                return

    def instance_ended(self, key: int) -> None:
        self.earlier = tuple(each for each in self.earlier if each.instance != key)

    def suspects(self, ctx: RunContext, job: Job) -> Iterator[Suspect]:
        """For an effect that is about to be made under a new key."""
        decision = ctx.decision
        callers = {
            instance.key: RunContext(decision, instance, run)
            for instance, run in run_and_callers(decision.family, ctx.instance, ctx.run.id)
        }
        for each in self.earlier:
            if (caller := callers.get(each.instance)) is None:
                continue
            if isinstance(each, FailedAfter):
                yield from _after_failure(each, caller, ctx, job)
            elif each[3:] == (without_passes(job.work), decision.questioned_index.fingerprint(job.input)):
                source, target = (caller.graph.nodes[name].name for name in (each.source, each.target))
                message = (
                    f"The backward route from {source!r} to {target!r} does not say `rework`, so it is "
                    f"taken as a loop: {ctx.node.name!r} makes the same call again under a new key, and "
                    "nobody is asked. Write `rework: true` on it if it redoes the work, or `rework: false` "
                    "if each round is a new job."
                )
                yield Suspect("unmarked_loop", caller.instance.flow_id, each.source, each.target, message)


def _after_failure(failed: FailedAfter, caller: RunContext, ctx: RunContext, job: Job) -> Iterator[Suspect]:
    run = caller.instance.runs.get(failed.run)
    if run is None or not descends(caller.run, run) or is_within_family(job.work):
        return
    origin = caller.other(run)
    edge = _unmarked_error_route(origin)
    if edge is not None and _always_after(origin.node).isdisjoint(with_groups(caller.node)):
        message = (
            f"{origin.node.name!r} can fail after its call to {failed.callee} has succeeded. Its error route "
            f"then leads to {ctx.node.name!r}, which makes another effect, and nobody is asked. If that only "
            "compensates or notifies, write `rework: false` on the route. Otherwise check what was done."
        )
        yield Suspect("effect_after_failure", caller.instance.flow_id, run.activity, edge.target.id, message)


def _route_back(ctx: RunContext, target: Node) -> Edge | None:
    """Of the run's backward routes to the target, the one that it took."""
    edges = [edge for edge in ctx.node.routes if edge.backward and edge.target is target]
    edges.sort(key=lambda edge: (edge.otherwise, edge.when is not None))
    names = ctx.names(output=ctx.run.output)
    return next((edge for edge in edges if edge is edges[-1] or edge.when is None or edge.when(names)), None)


def _unmarked_error_route(ctx: RunContext) -> Edge | None:
    taken = (edge for edge in ctx.node.error_routes if edge.target.id in ctx.run.took)
    return next((edge for edge in taken if edge.rework is not False), None)


@lru_cache(maxsize=1024)
def _always_after(node: Node) -> frozenset[Node]:
    """What its success leads to under no condition, and so is no replacement for it."""
    found: set[Node] = set()
    unvisited = [node]
    while unvisited:
        each = unvisited.pop()
        for edge in each.group.routes if each.is_end and each.group else each.routes:
            if not (edge.condition or edge.otherwise or edge.backward or edge.target in found):
                found.add(edge.target)
                unvisited.append(edge.target)
    return frozenset(found)
