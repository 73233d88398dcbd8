"""When a call would pay twice or never, given the payments before it."""

from collections.abc import Iterable, Iterator

from trioflow.core.state.lineage import descends
from trioflow.core.state.runs import Run
from trioflow.definition.graph import Node, Program
from trioflow.sim.invariants.passes import can_avoid, can_be_skipped, repeaters
from trioflow.sim.invariants.payments.payment import Chain, Payment


def left_open(now: Payment, others: Iterable[Payment], permit: str | None) -> dict[str, str]:
    """The effects that a call with a new key would repeat."""
    repeated: dict[str, str] = {}
    for earlier in others:
        if (
            earlier.work != now.work
            or not earlier.shares_lane(now)
            or earlier.job
            or permit == "repeated_effect"
        ):
            continue
        is_replaced = earlier.standing in ("rework", "loop", "either")
        is_own = earlier.standing == "stands" and earlier.runs[0] == now.runs[0]
        is_own = is_own and not _are_side_by_side(earlier.part, now.part)
        is_in_doubt = earlier.heard is None and (is_replaced or is_own)
        why = "whose outcome is unknown" if is_in_doubt else "that going back undid"
        may_ask = not (permit or earlier.was_shown)
        if earlier.standing in ("loop", "either") and not may_ask:
            continue  # A person has said that this is the next round's.
        if earlier.input == now.input and (is_in_doubt or earlier.standing == "rework"):
            problem = f"it has the input of an earlier call {why}, and was given a new key"
        elif earlier.input == now.input and earlier.stands_in and not permit:
            problem = (
                "it has the input of an earlier call for which another was skipped, and was given a new key"
            )
        elif may_ask and (is_in_doubt or earlier.standing == "rework"):
            problem = f"its input differs from that of an earlier call {why}, and nobody was asked"
        elif may_ask and earlier.standing == "either":
            problem = "a backward route without `rework` undid an earlier call, and nobody was asked"
        else:
            continue
        repeated |= dict.fromkeys(earlier.effects, problem)
    return repeated


def may_replace(program: Program, chain: Chain, now: Payment, earlier: Payment) -> bool:
    """Whether the call is plainly one that the case could be making in place of another work's."""
    is_open = earlier.effects and not (earlier.job or earlier.was_shown or earlier.was_weighed)
    if not (is_open and earlier.is_outside and now.is_outside) or earlier.lane != now.lane:
        return False
    if earlier.work == now.work:
        return False
    origins = list(_gone_on_from(program, chain, earlier))
    if any(_is_compensated(node, run) for node, run, _ in origins):
        return False
    is_in_doubt = earlier.heard != "success" and earlier.standing in ("stands", "rework")
    if is_in_doubt and any(_is_fallback(*each) for each in origins):
        return True
    if earlier.standing == "stands":
        is_next_turn = earlier.runs[0] == now.runs[0] and not _are_side_by_side(earlier.part, now.part)
        return is_next_turn and earlier.heard is None
    if earlier.standing != "rework" or earlier.redone_from is None:
        return False
    key, targets = earlier.redone_from
    for depth, (instance, run) in enumerate(reversed(chain)):
        if instance.key == key:
            graph = program.graphs[instance.flow_id]
            node, other = graph.nodes[run.activity], graph.nodes[earlier.work.split("/")[depth]]
            if any(graph.nodes[each].onward & node.bit for each in targets) and not repeaters(graph):
                return (
                    node.kind == "CHAT" and bool(now.part)
                    if node is other
                    else can_be_skipped(graph, instance, other)
                )
    return False


def _gone_on_from(program: Program, chain: Chain, earlier: Payment) -> Iterator[tuple[Node, Run, Node]]:
    """Each activity and run that held the payment and has led to the call, with the call's own activity."""
    for instance, later in chain:
        nodes = program.graphs[instance.flow_id].nodes
        for run in filter(None, map(instance.runs.get, (*earlier.runs, *earlier.groups))):
            if run is not later and descends(later, run):
                yield nodes[run.activity], run, nodes[later.activity]


def _is_compensated(node: Node, run: Run) -> bool:
    """The flow says that what follows this failure does not do the job again."""
    said = {edge.rework for edge in node.error_routes if edge.target.id in run.took}
    return run.status == "failed" and said == {False}


def _is_fallback(node: Node, run: Run, later: Node | None) -> bool:
    """The run failed, or a person jumped from it, and its success could have led elsewhere."""
    while later is not None and later.group is not node.group:
        later = later.group
    return run.status in ("failed", "skipped") and later is not None and can_avoid([node], later)


def not_the_same(earlier: Payment, now: Payment) -> str | None:
    """Why a call must not have been given an earlier payment's key."""
    if earlier.heard == "refusal" and earlier.calls == 1:
        return "it was given the key of a call that was refused, which a service may refuse again"
    if not earlier.effects:
        return None
    if earlier.input != now.input:
        return "it was given the key of an earlier call with another input"
    if earlier.standing == "loop":
        return "it was given the key of a call in the loop's last round"
    if earlier.job or (earlier.heard == "success" and earlier.standing in ("stands", "either")):
        return "it was given the key of an earlier call that it does not replace"
    return None


def _are_side_by_side(part: str, other: str) -> bool:
    """Two tool calls of one turn. A model that asks for the same twice at once means both."""
    return part != other and part.partition(".")[0] == other.partition(".")[0]
