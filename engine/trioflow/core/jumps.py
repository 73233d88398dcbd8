"""Jumping ahead, past the drawn routes, without making the target run twice."""

from msgspec.structs import replace

from trioflow.core.facts.runs import ArrivalsDropped, Arrived, Overtook
from trioflow.core.joins import is_marker, taken_at
from trioflow.core.lineage import may_meet
from trioflow.core.state import Arrival, RunStatus
from trioflow.core.step import Step
from trioflow.core.stopping import cancel
from trioflow.definition.graph import Node


def jump(step: Step, target: Node, status: RunStatus) -> None:
    case, instance, run, node = step.case, step.instance, step.run, step.node
    graph = step.graph
    # A jump from a join that could not start passes that join too.
    ahead = node.onward if is_marker(run) else node.onward & ~node.bit
    between = [each for each in graph.select(ahead) if each.leads_to(target)]
    passed = [each for each in between if each.inputs.bit_count() > 1]
    step.show("routing")
    step.finish(status)
    step.show_route("SPECIAL_SEND", [target.id])
    fired = (earlier for join in passed for earlier in instance.runs_of(join.id))
    if any(earlier.absorbs and may_meet(earlier.lane, run.lane) for earlier in fired):
        return  # That join has gone on without this branch, and the target is its work now.
    if passed:
        bits = sum(join.bit for join in passed)
        why = f"{node.name!r} jumped ahead to {target.name!r}"
        overtake(step, [each for each in graph.nodes.values() if each.onward & bits], why, passed)
    filled = {each.via for each in instance.arrivals.get(target.id, ()) if may_meet(each.lane, run.lane)}
    inputs = [each.id for each in graph.select(target.inputs & node.onward)]
    if not target.is_end and not target.bit & graph.repeating:
        # After a move back, the target may already have started on what this branch would bring.
        had = {each.via for each in taken_at(instance, target.id) if each.lane == run.lane}
        inputs = [via for via in inputs if via not in had]
    if target.waits:
        inputs = [via for via in inputs if via not in filled]
    if not target.waits or isinstance(target.definition.join, int):
        inputs = inputs[:1]
    case.record(Arrived(instance.key, [Arrival(target.id, via, run.id, run.lane) for via in inputs]))


def overtake(step: Step, nodes: list[Node], why: str, passed: list[Node]) -> None:
    """Cancel the other work at these activities. It starts again if this run is undone."""
    case, instance, lane = step.case, step.instance, step.run.lane
    ids = {node.id for node in nodes}
    overtaken = [each for each in instance.pending_arrivals() if each.to in ids and may_meet(each.lane, lane)]
    if overtaken:
        case.record(ArrivalsDropped(instance.key, list(overtaken)))
    for run in instance.live_runs():
        other = step.other(run)
        if (
            run.activity in ids
            and run.status == "live"
            and may_meet(run.lane, lane)
            and not other.is_listening
        ):
            overtaken += [replace(arrival, direct=True) for arrival in run.arrivals]
            cancel(other, why)
    case.record(Overtook(*step.ids, overtaken, [join.id for join in passed]))
