"""Going back: undo the target's run with all that descends from it, and leave the rest standing."""

from collections.abc import Iterator, Sequence
from operator import attrgetter

from msgspec.structs import replace

from trioflow.core import effects
from trioflow.core.facts.runs import ArrivalsDropped, Arrived, GroupReopened, MovedBack, Undone
from trioflow.core.guards import allowance, trip
from trioflow.core.joins import is_by_jump, taken_at
from trioflow.core.lineage import may_meet, nearest
from trioflow.core.state import Arrival, MoveBack, Returned, Run, RunStatus, Trip
from trioflow.core.step import Step
from trioflow.core.stopping import cancel_one
from trioflow.definition.graph import Node

_identity = attrgetter("to", "via", "source")


def return_targets(step: Step) -> list[str]:
    """The activities that a person can send this run back to, oldest first."""
    nodes = step.graph.nodes
    ancestors = step.case.kin(step.instance).ancestors(step.run)
    earlier = [run for run in ancestors[:-1] if run.status not in ("live", "exited")]
    targets = (run.activity for run in earlier if nodes[run.activity].kind not in ("START", "LISTEN"))
    return list(dict.fromkeys(targets))


def move_back(step: Step, move: MoveBack, *, counted: bool = True) -> None:
    """An answer to an escalation is not `counted` against the limits, which are there to get a person."""
    case, instance, run = step.case, step.instance, step.run
    if counted and (cause := _limit_in_the_way(step, move)):
        trip(step, cause)
        return
    step.show("routing")
    status: RunStatus = "failed" if run.error else "returned" if move.by_person else "completed"
    step.finish(status)
    step.show_route("RETURNED" if move.by_person else "BACKWARD", list(move.targets))
    roots: dict[int, Run] = {}
    restarts: list[Arrival] = []
    for target in move.targets:
        case.record(MovedBack(instance.key, target, counted))
        undone, arrivals = _plan(step, step.graph.nodes[target])
        roots.update((root.id, root) for root in undone)
        restarts += arrivals
    why = f"the case went back to {' and '.join(move.targets)}"
    rewind(
        step,
        list(roots.values()),
        restarts,
        move.returned,
        why,
        rework=True if move.by_person or run.error else move.rework,
    )


def _limit_in_the_way(step: Step, move: MoveBack) -> Trip | None:
    instance, graph = step.instance, step.graph
    for target in move.targets:
        node, limit = graph.nodes[target], f"backward:{target}"
        own = node.definition.max_backward
        size = graph.guards.max_backward if own is None else own
        if instance.moves_back_to.get(target, 0) >= (allowed := allowance(step, limit, size)):
            message = (
                f"{step.node.name!r} would go back to {node.name!r} again, "
                f"but its maxBackward of {allowed} is used up."
            )
            return Trip("backward_exhausted", message, limit, size, move=move)
    size = graph.guards.max_global_backward
    if instance.moves_back >= (allowed := allowance(step, "backward", size)):
        message = (
            f"{step.node.name!r} would go back, but the flow's maxGlobalBackward of {allowed} is used up."
        )
        return Trip("global_backward_exceeded", message, "backward", size, move=move)
    return None


def _plan(step: Step, target: Node) -> tuple[list[Run], Sequence[Arrival]]:
    """The runs to undo, and the arrivals with which the target starts again."""
    instance = step.instance
    run = nearest(instance, step.run, target.id)
    if run is not None and run.match == run.id:
        return [run], []  # Its LISTEN is still subscribed, and waits for the next match.
    if run is not None and (run := _entry_of(step, run)).arrivals:
        return [run], run.arrivals
    # No run of the target led here. What went on without it is undone all the same.
    nodes = step.graph.nodes
    earlier = step.case.kin(instance).ancestors(step.run)
    roots = [each for each in earlier if target.onward & nodes[each.activity].bit]
    for beside in instance.runs_of(target.id):
        if beside.arrivals and may_meet(beside.lane, step.run.lane):
            return [*roots, beside], beside.arrivals
    if run is not None and (waited := [each for each in run.overtaken if each.to == target.id]):
        return roots, waited  # The join was parked with these, and a person jumped on from it.
    before = [each for each in earlier if nodes[each.activity].leads_to(target)]
    if not before or _is_on_its_way(step, target):
        return roots, []
    return roots, [Arrival(target.id, before[-1].activity, before[-1].id, before[-1].lane)]


def _entry_of(step: Step, run: Run) -> Run:
    return step.instance.runs[run.opened_by] if run.opened_by else run


def _is_on_its_way(step: Step, target: Node) -> bool:
    """Whether other work may yet start the target, which must not start twice."""
    instance, nodes = step.instance, step.graph.nodes
    work = [(run.activity, run.lane) for run in instance.live_runs() if not step.other(run).is_listening]
    work += [(arrival.to, arrival.lane) for arrival in instance.pending_arrivals()]
    return any(nodes[at].onward & target.bit and may_meet(lane, step.run.lane) for at, lane in work)


def rewind(
    step: Step,
    roots: list[Run],
    restarts: Sequence[Arrival],
    returned: Returned | None,
    why: str,
    *,
    rework: bool | None,
    recalling: bool = False,
) -> None:
    case, instance = step.case, step.instance
    undone = case.kin(instance).descendants(roots)
    for run in undone:
        if run.status == "live":
            cancel_one(step.other(run), why)
    is_unclear = rework is None and any(run.answered for run in undone)
    effects.undo(case, instance, undone, "rework" if rework else "unknown" if is_unclear else "loop")
    case.record(Undone(instance.key, [run.id for run in undone]))
    # Work that lost the race to a join stays lost, or it could win this time and undo the move.
    racers = [run for run in reversed(undone) if not run.absorbs or (recalling and run is not undone[-1])]
    arrivals = [replace(arrival, direct=True, returned=returned) for arrival in restarts]
    arrivals += _restored(step, undone, racers, restarts)
    if standing := [arrival for arrival in arrivals if not arrival.source or arrival.source in instance.runs]:
        # What an earlier move restored may still be waiting, and must not arrive twice.
        coming = set(map(_identity, standing))
        if waiting := [each for each in instance.pending_arrivals() if _identity(each) in coming]:
            case.record(ArrivalsDropped(instance.key, waiting))
        case.record(Arrived(instance.key, standing))
    for run in undone:
        entry = instance.runs.get(run.opened_by)
        if entry is not None and entry.status == "exited":
            _reopen(step.other(entry))
    case.agenda[instance.key] = None


def _restored(
    step: Step, undone: list[Run], racers: list[Run], restarts: Sequence[Arrival]
) -> Iterator[Arrival]:
    """What the undone runs took, and what the racers cut short. An arrival can be both, and comes once."""
    taken = [each for run in reversed(undone) for each in run.arrivals]
    superseded = [*restarts, *(each for each in taken if _jumped_over(step, each, restarts))]
    overtaken = [each for run in racers for each in run.overtaken]
    # Another move back may have restarted what was cut short.
    superseded += (each for to in {each.to for each in overtaken} for each in taken_at(step.instance, to))
    seen = set(map(_identity, superseded))
    for arrival in (*taken, *overtaken):
        if _identity(arrival) not in seen:
            seen.add(_identity(arrival))
            yield arrival


def _jumped_over(step: Step, arrival: Arrival, restarts: Sequence[Arrival]) -> bool:
    """It is a jump's over a target, which will now fill that input itself."""
    nodes = step.graph.nodes
    return is_by_jump(step.instance, arrival) and any(
        nodes[each.to].onward & nodes[arrival.via].bit for each in restarts
    )


def _reopen(group: Step) -> None:
    group.case.record(GroupReopened(*group.ids))
    group.show("executing")
    if group.node.timeout_ms is not None:
        group.set_timer("deadline", group.node.timeout_ms)
