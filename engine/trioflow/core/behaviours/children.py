"""SUBPROCESS: one child, one for each item, or one after another."""

import hashlib
from collections import Counter
from typing import Any

import msgspec

from trioflow.core import effects
from trioflow.core.behaviours.base import Behaviour
from trioflow.core.case import Case
from trioflow.core.facts.work import BatchPlanned, ItemEnded, ItemTaken, RoundEnded
from trioflow.core.founding import start_child
from trioflow.core.guards import allowance, trip
from trioflow.core.routing import EVALUATION_ERRORS, complete, fail
from trioflow.core.state import Failure, Instance, Trip
from trioflow.core.step import Step
from trioflow.definition.expressions import ExpressionError
from trioflow.definition.values import kind_of
from trioflow.errors import TooLarge

_ERRORS_QUOTED = 3


def problem_of(child: Instance) -> str | None:
    if child.status == "completed":
        return None
    outcome = "failed" if child.status == "failed" else "was terminated"
    return f"The child {child.flow_id!r} {outcome}: {child.error}"


def _start(step: Step, index: int, label: str, /, **names: Any) -> None:
    assert step.node.config.flow is not None
    start_child(step, step.node.config.flow, step.render("input", **names), str(index), label)


def _digest(case: Case, item: Any) -> str:
    """Links are signed afresh and keys rotate, so it is of the shown form, which changes with neither."""
    shown = case.keeper.mask_as_format_1((item,))
    return hashlib.sha256(msgspec.json.encode(shown, order="sorted")).hexdigest()[:16]


def _index_of(child: Instance) -> int:
    assert child.parent is not None
    return int(child.parent.part)


class Call(Behaviour):
    has_deadline = True

    def begin(self, step: Step) -> None:
        self.advance_when_free(step)

    def advance(self, step: Step) -> None:
        _start(step, 0, "")

    def child_ended(self, step: Step, child: Instance) -> None:
        if problem := problem_of(child):
            # Another attempt would undo a person's decision to stop it.
            fail(step, Failure(problem, "ChildFailed", retryable=child.status == "failed"))
        else:
            self.take_result(step, child)

    def take_result(self, step: Step, child: Instance) -> None:
        complete(step, child.result)


class Loop(Call):
    def advance(self, step: Step) -> None:
        batch, config = step.run.batch, step.node.config
        [(latest, last)] = batch.results.items() if batch else [(-1, None)]
        limit = f"iterations:{step.run.id}"
        if batch and step.node.condition("until")(step.names(last=last, index=latest)):
            complete(step, last)
        elif latest + 1 >= (allowed := allowance(step, limit, config.max_iterations)):
            message = (
                f"{step.node.name!r} has used its maxIterations of {allowed}, and `until` does not hold."
            )
            trip(step, Trip("loop_limit_exceeded", message, limit, config.max_iterations))
        else:
            _start(step, latest + 1, "", last=last, index=latest + 1)

    def take_result(self, step: Step, child: Instance) -> None:
        step.case.record(RoundEnded(*step.ids, _index_of(child), child.result))
        self.advance_when_free(step)

    def output_so_far(self, step: Step) -> Any:
        return next(iter(step.run.batch.results.values())) if step.run.batch else None


class Each(Behaviour):
    has_deadline = True

    def begin(self, step: Step) -> None:
        self._plan(step)
        self.advance_when_free(step)

    def _plan(self, step: Step) -> None:
        case, items = step.case, step.render("items")
        if not isinstance(items, list):
            raise ExpressionError(f"`items` must be a list, but is {kind_of(items)}")
        if len(items) > (limit := case.surroundings.limits.each_items):
            raise TooLarge(f"{len(items):,} items is over the limit of {limit:,} (limits.each_items)")
        items = case.stored(items)
        # A child is known by its item and not by its place, so it keeps its result if the list is edited.
        seen: Counter[str] = Counter()
        labels = []
        for item in items:
            seen[label := _digest(case, item)] += 1
            labels.append(f"{label}{seen[label]}")
        case.record(BatchPlanned(*step.ids, items, labels))
        effects.match_items(step)

    def advance(self, step: Step) -> None:
        case, run, batch = step.case, step.run, step.run.batch
        assert batch is not None
        while batch.waiting and len(run.children) < step.node.config.concurrency:
            index = batch.waiting[-1]
            case.record(ItemTaken(*step.ids))
            try:
                _start(step, index, batch.labels[index], item=batch.items[index], index=index)
            except EVALUATION_ERRORS as error:
                case.record(ItemEnded(*step.ids, index, None, case.message(str(error))))
        if run.children:
            return
        if batch.errors:
            first = sorted(batch.errors.items())[:_ERRORS_QUOTED]
            quoted = " ".join(f"Item {index}: {error}" for index, error in first)
            message = f"{len(batch.errors)} of {len(batch.items)} items failed. {quoted}"
            fail(step, Failure(message, "ChildFailed"))
        else:
            complete(step, case.stored(self.output_so_far(step)))

    def child_ended(self, step: Step, child: Instance) -> None:
        step.case.record(ItemEnded(*step.ids, _index_of(child), child.result, problem_of(child)))
        self.advance_when_free(step)

    def output_so_far(self, step: Step) -> Any:
        batch = step.run.batch
        return None if batch is None else [batch.results.get(index) for index in range(len(batch.items))]
