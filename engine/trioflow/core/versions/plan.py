"""What a new version changes in one instance, and the reasons for which it cannot be taken."""

from typing import Any

from trioflow.core.decision import Decision
from trioflow.core.flow.slots import is_match
from trioflow.core.state.family import InstanceState
from trioflow.core.state.runs import Run
from trioflow.core.versions.mapping import ActivityMapping, forward_routes
from trioflow.core.versions.new_variables import first_values, misleading_defaults
from trioflow.definition.graph import Node
from trioflow.variables.values import VariableError


class Plan:
    """Making it records nothing. It may be carried out only if it has no `problems`."""

    def __init__(
        self,
        decision: Decision,
        instance: InstanceState,
        mapping: ActivityMapping,
        removed_runs: list[str],
        variables: dict[str, Any],
    ) -> None:
        self.removed_runs = removed_runs
        self._decision, self.instance, self.mapping = decision, instance, mapping
        self.problems: list[str] = []
        self.restarted: list[Run] = []
        self.cancelled: dict[int, Run] = {}
        self.routes: dict[int, tuple[list[str], list[str]]] = {}
        """By finished run, the targets that it keeps, by their old ids, and those that it gains."""
        self.skipped: dict[str, None] = {}
        """New activities on a stretch that the instance has passed."""
        self.new_variables: dict[str, Any] = {}
        ran = instance.by_activity
        self.removed_activities = [each for each in ran if each not in mapping]
        known = dict.fromkeys([*ran, *(each for run in instance.runs.values() for each in run.took)])
        self.renames = {
            each: mapping[each].id for each in known if each in mapping and mapping[each].id != each
        }
        self.removed_variables = [key for key in instance.variables if key not in mapping.new.flow.variables]
        self._plan_variables(variables)
        self._check_renames()
        for run in instance.runs.values():
            self._plan_run(run)
        if not self.problems:
            self._check_shortcuts()
        if not self.problems:
            for run in instance.runs.values():
                if run.took and not run.jumped:
                    self._plan_routes(run)
            self.restarted = [run for run in self.restarted if run.id not in self.cancelled]
        if not self.problems:
            self._check_order()
        self.problems += misleading_defaults(instance, mapping, self.skipped, variables)

    def _plan_variables(self, given: dict[str, Any]) -> None:
        instance, decision = self.instance, self._decision
        old, new = self.mapping.old.flow.variables, self.mapping.new.flow.variables
        for key in (key for key in old if key in new):
            if (old[key].type, old[key].items) != (new[key].type, new[key].items):
                self.problems.append(f"The variable {key!r} has another type.")
        runs, tasks = instance.runs.values(), decision.family.tasks
        needed = {each.variable for run in runs for each in (*run.reversals, *(run.inner_reversals or ()))}
        trips = (tasks[each].trip for run in instance.live_runs() for each in run.tasks)
        needed.update(name for cause in trips if cause for name in cause.variables)
        for key in (key for key in self.removed_variables if key in needed):
            self.problems.append(f"The variable {key!r} is removed, and an update of it may yet be reversed.")
        try:
            self.new_variables = first_values(decision, instance, self.mapping, given)
        except VariableError as error:
            self.problems.append(f"A new variable needs a default, or a value in `variables`: {error}.")

    def _check_renames(self) -> None:
        mapping, instance = self.mapping, self.instance
        for activity in self.renames:
            node = mapping.old.nodes[activity]
            if activity in instance.by_activity and (_holds_runs(node) or node.definition.join == "EACH"):
                self.problems.append(f"{activity!r} has begun and opens scopes, so it cannot be renamed.")
        first_ids = {each: each for each in self.renames} | instance.first_ids
        kept = {mapping[each].id: first for each, first in first_ids.items() if each in mapping}
        for activity, first in kept.items():
            if first in mapping.new.nodes and first not in kept:
                self.problems.append(
                    f"{activity!r} began as {first!r}, so no other activity can have that id."
                )

    def _plan_run(self, run: Run) -> None:
        mapping, activity = self.mapping, run.activity
        before = mapping.old.nodes[activity]
        if run.role == "parked":
            if not mapping.keeps_inputs(activity):
                self.cancelled[run.id] = run
        elif activity not in mapping and run.status == "live":
            self._cancel(run, "is removed")
        elif activity not in mapping:
            self.problems.append(
                f"{activity!r} has run, and is removed. If its id changed, give `renames`. Otherwise it can "
                "go only if it set no variable, and the activity before it now leads to where it went."
            )
        elif not mapping.keeps_group(activity):
            self.problems.append(f"{activity!r} has begun, and has moved into or out of a group.")
        elif before.definition.join != mapping[activity].definition.join:
            self.problems.append(f"{activity!r} has begun, and has another `join`.")
        elif run.status != "live" or run.produced or _holds_runs(before) or _holds_runs(mapping[activity]):
            if before.kind != mapping[activity].kind:
                self.problems.append(f"{activity!r} has run, and is another kind of activity.")
            elif _holds_runs(before) and run.status == "live" and not mapping.keeps_work(activity):
                self.problems.append(f"{activity!r} is open, and its settings have changed.")
            elif run.status == "live":
                self._check_pending_moves(run)
        elif mapping.keeps_work(activity) or run.id in self.instance.deferred:
            self._check_pending_moves(run)
        elif self._can_stop(run, "has changed"):
            self.restarted.append(run)

    def _check_pending_moves(self, run: Run) -> None:
        """An escalation remembers where its run was about to go."""
        mapping, tasks = self.mapping, self._decision.family.tasks
        node = mapping[run.activity]
        trips = (tasks[each].trip for each in run.tasks)
        back = [target for cause in trips if cause and cause.move for target in cause.move.targets]
        steered = run.steered_to
        if any(mapping.ids([each]) != [each] or not mapping[each].onward & node.bit for each in back) or (
            steered is not None
            and (mapping.ids([steered]) != [steered] or not node.leads_to(mapping[steered]))
        ):
            self.problems.append(f"{run.activity!r} is about to go to an activity that has changed.")

    def _cancel(self, run: Run, change: str) -> None:
        if self._can_stop(run, change):
            self.cancelled[run.id] = run

    def _can_stop(self, run: Run, change: str) -> bool:
        """Only a run that waits, and has no result to lose, can be stopped."""
        node, ledger = self.mapping.old.nodes[run.activity], self._decision.family.ledger
        effects = ledger.held_by(run.id) + ledger.held_by(-run.id)
        if run.jobs or run.children or _holds_runs(node):
            why = "its work is under way"
        elif node.definition.type != "TASK" and any(effect.outcome != "nothing" for effect in effects):
            # A TASK is one call, which the guard matches with the earlier one as after any rework.
            why = "it may have had an effect"
        elif run.produced or run.followers or (node.definition.type == "SUBPROCESS" and run.acted):
            why = "it has done work"
        elif run.early or not any(run.activity in self.instance.runs[each].took for each in run.basis):
            why = "it was started out of turn"
        else:
            return True
        self.problems.append(f"{run.activity!r} {change}, and {why}. Migrate once it has ended.")
        return False

    def _reached(self) -> set[str]:
        """The activities that have a run, or at which a route waits."""
        runs = self.instance.runs.values()
        return {run.activity for run in runs} | {target for run in runs for target in run.took}

    def _check_shortcuts(self) -> None:
        """Jumps, races and matches were decided on the old routes, so the routes that they read stay."""
        mapping, old = self.mapping, self.mapping.old
        if not (decided := self._decided()):
            return
        reached = sum(old.nodes[each].bit for each in self._reached())
        now_decided = sum(mapping[node.id].bit for node in old.select(decided) if node.id in mapping)
        for node in old.nodes.values():
            if node.onward & ~node.bit & reached and not mapping.keeps_targets(node.id):
                leads_there = node.id in mapping and mapping[node.id].onward & now_decided
                if leads_there or node.onward & decided or node.group is not None:
                    self.problems.append(
                        f"The routes of {node.id!r} have changed, and a jump, a race or a LISTEN's match "
                        "was decided on them."
                    )

    def _decided(self) -> int:
        """As bits, where a race was run, and all that lies past a jump or a match, other than the ENDs."""
        old, decided = self.mapping.old, 0
        for run in self.instance.runs.values():
            node = old.nodes[run.activity]
            if run.early or run.role == "mark":
                decided |= node.bit
            if run.jumped or is_match(self.instance, run) or (node.opens_matches and run.acted):
                decided |= node.onward & ~old.ends | node.bit
            if run.jumped:
                decided |= sum(old.nodes[each].bit for each in run.took)
        return decided

    def _plan_routes(self, run: Run) -> None:
        mapping, failed = self.mapping, run.status == "failed"
        before = forward_routes(mapping.old.nodes[run.activity], on_error=failed)
        after = forward_routes(mapping[run.activity], on_error=failed)
        targets = {edge.target.id for edge in after}
        kept = [each for each in run.took if each in mapping and mapping[each].id in targets]
        earlier = mapping.ids(edge.target.id for edge in before)
        gained = [
            edge.target
            for edge in after
            if edge.condition is None and not edge.otherwise and edge.target.id not in earlier
        ]
        for target in [each for each in run.took if each not in kept]:
            started = [self.instance.runs[each] for each in run.followers]
            started = [each for each in started if each.activity == target and each.role != "parked"]
            conditions = {(edge.condition, edge.otherwise) for edge in before if edge.target.id == target}
            heirs = [edge.target for edge in after if (edge.condition, edge.otherwise) in conditions]
            if not conditions or any(each.status != "live" for each in started):
                between = self._passed(run, target)
                kept.append(target)
                gained = [node for node in gained if node.id not in between]
            elif run.steered_to is None and (len(heirs) == 1 or (heirs and conditions == {(None, False)})):
                gained += (node for node in heirs if node.id not in earlier or conditions != {(None, False)})
                for each in started:
                    if each.id not in self.cancelled:
                        self._cancel(each, f"no longer follows {run.activity!r}")
            else:
                self.problems.append(
                    f"{run.activity!r} took a route to {target!r}, and no route has its condition now."
                )
        names = [each for each in dict.fromkeys(node.id for node in gained) if each not in mapping.ids(kept)]
        if names and run.steered_to is not None:
            self.problems.append(f"A person chose where {run.activity!r} went, and it has a new route.")
        elif names or len(kept) < len(run.took):
            self.routes[run.id] = kept, names

    def _passed(self, run: Run, target: str) -> list[str]:
        """The new activities between two that have both run. They do not run in this pass."""
        mapping, source = self.mapping, self.mapping[run.activity]
        if target in mapping and source.leads_to(end := mapping[target]) and not end.waits:
            between = [node for node in mapping.new.select(source.onward & ~source.bit) if node.leads_to(end)]
            onward = end.onward | mapping.new.ends | sum(node.bit for node in between)
            reached = mapping.ids(self._reached())
            if not any(node.id in reached or node.onward & ~onward for node in between):
                self.skipped |= dict.fromkeys(node.id for node in between)
                return [node.id for node in between]
        self.problems.append(f"{target!r} has run after {run.activity!r}, and no longer follows it.")
        return []

    def _check_order(self) -> None:
        """A new way to an activity that has begun would start it again."""
        mapping, old = self.mapping, self.mapping.old
        runs = [run for run in self.instance.runs.values() if run.id not in self.cancelled]
        begun = {run.activity for run in runs if run.role != "parked"}
        waiting = {each for run in runs for each in self.routes.get(run.id, (run.took,))[0]}
        begun_bits = sum(mapping[each].bit for each in begun)
        for activity in sorted(begun | waiting):
            if activity not in mapping:
                self.problems.append(f"A jump has gone to {activity!r}, which is removed.")
                continue
            before = (node.id for node in old.select(old.nodes[activity].onward) if node.id in begun)
            moved = (mapping[activity].onward & begun_bits) ^ sum(mapping[each].bit for each in before)
            if others := mapping.new.select(moved & ~mapping.new.ends):
                self.problems.append(
                    f"It has reached {activity!r} and {others[0].id!r}, and their order has changed."
                )
        for target in (each for _, gained in self.routes.values() for each in gained):
            if others := mapping.new.select(
                mapping.new.nodes[target].onward & begun_bits & ~mapping.new.ends
            ):
                self.problems.append(f"The new route to {target!r} would start {others[0].id!r} again.")


def _holds_runs(node: Node) -> bool:
    return node.start is not None or node.opens_matches
