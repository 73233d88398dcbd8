"""What must hold of the engine after every move, whatever the flow."""

from trioflow.core.state.ids import instance_key
from trioflow.core.state.log import replay
from trioflow.events.contract import FlowStep
from trioflow.sim.invariants.durability.replay_equals_live import difference
from trioflow.sim.invariants.passes import fewest_passes, standing, surplus_run
from trioflow.sim.verify.transitions import Observer, Transition, Violation

Shown = dict[tuple[str, str], frozenset[str]]


def replay_equals_live(transition: Transition) -> None:
    """Every move starts from a snapshot, so by induction the whole log adds up to the state too."""
    source, family = transition.source, transition.after.family
    replayed = replay(None if source is None else source.snapshot, [transition.entry])
    if replayed != family:
        raise Violation(f"Replay differs from the live state at {difference(replayed, family)}.")


class StartsOnce(Observer[Shown]):
    """No activity has two standing runs in one pass.

    History is slow to read. So the memory holds, for each instance and activity, the runs that events have
    shown and that may still stand, and history is read only when those are too many.
    """

    def start(self) -> Shown:
        return {}

    def after(self, memory: Shown, transition: Transition) -> Shown:
        shown, crowded, decision = dict(memory), set(), transition.after
        for event in transition.events:
            if type(event) is FlowStep:
                place = event.process_inst_id, event.activity_id
                if event.activity_inst_id not in (runs := shown.get(place, frozenset())):
                    shown[place] = runs | {event.activity_inst_id}
                    allowed = 1 if event.parent_inst_id else fewest_passes(decision.program.root, place[1])
                    if len(runs) >= allowed:
                        crowded.add(event.process_inst_id)
        for instance_id in sorted(crowded):
            past = transition.past(key := instance_key(instance_id))
            past.put_back()
            if problem := surplus_run(decision.graph(past.family.instances[key]), past.runs):
                raise Violation(problem)
            for activity in past.runs:
                runs = frozenset(run["activityInstId"] for run in standing(past.runs, activity))
                shown[instance_id, activity] = runs
        return shown

    def key(self, memory: Shown) -> None:
        """The memory only saves work."""
