"""A copy of a family on which an answer can be tried without effect."""

from msgspec.structs import replace

from trioflow.core.decision import Decision
from trioflow.core.state.facts import Fact
from trioflow.core.state.family import Family, InstanceState
from trioflow.core.state.log import encode_snapshot, replay


class _Rehearsal(Decision):
    shared: dict[int, InstanceState]
    """The instances of the real family."""

    def record(self, fact: Fact) -> None:
        if self.family.instances[fact.instance] is self.shared.get(fact.instance):
            raise AssertionError("A rehearsal must not change an instance that it shares with the family.")
        super().record(fact)


def rehearsal_of(decision: Decision, instance: InstanceState) -> Decision:
    """Until it is settled, an answer changes only its instance and that one's descendants and ancestors.

    So only those are copied, and the thousands of siblings that there may be are shared. An EMIT is the
    exception, since its signal can move any instance of the family.
    """
    family = decision.family
    graphs = decision.program.reached_from(instance.flow_id)
    if any(node.kind == "EMIT" for graph in graphs for node in graph.nodes.values()):
        return decision.with_state(replay(encode_snapshot(family)), decision.seq)
    kin = [*map(_without_children, family.ancestors(instance)), *family.subtree(instance)]
    part = replace(
        family,
        instances={each.key: each for each in kin},
        viewers={each.id: family.viewers[each.id] for each in kin if each.id in family.viewers},
        ended={},
        jobs={},
        timers={},
        tasks={},
        subscriptions={},
    )
    rehearsal = decision.with_state(replay(encode_snapshot(part)), decision.seq, _Rehearsal)
    assert isinstance(rehearsal, _Rehearsal)
    rehearsal.shared = family.instances
    _add_the_rest(rehearsal.family, family)
    return rehearsal


def _without_children(ancestor: InstanceState) -> InstanceState:
    """An answer below it never reads its batches or its lists of children."""
    slim = {run.id: replace(run, batch=None, children={}) for run in ancestor.live_runs()}
    return replace(ancestor, runs=ancestor.runs | slim)


def _add_the_rest(copy: Family, family: Family) -> None:
    """Jobs, timers, tasks and subscriptions are immutable, so the copy shares them too."""
    copy.instances = family.instances | copy.instances
    copy.jobs, copy.timers = family.jobs.copy(), family.timers.copy()
    copy.tasks, copy.subscriptions = family.tasks.copy(), family.subscriptions.copy()
