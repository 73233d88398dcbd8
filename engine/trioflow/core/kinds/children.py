"""SUBPROCESS: one child, one for each item, or one after another."""

import hashlib
from collections import Counter
from typing import Any

import msgspec

from trioflow.core.create import start_child
from trioflow.core.decision import Decision
from trioflow.core.flow.conditions import read_condition
from trioflow.core.flow.routes import EVALUATION_ERRORS, complete, fail
from trioflow.core.kinds.base import Behaviour
from trioflow.core.people.guards import allowance, trip
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.work import BatchPlanned, ItemEnded, ItemTaken, RoundEnded
from trioflow.core.state.family import InstanceState
from trioflow.core.state.jobs import Failure
from trioflow.core.state.tasks import Trip
from trioflow.core.work import effects
from trioflow.definition.expressions.compiling import ExpressionError
from trioflow.definition.expressions.values import kind_of
from trioflow.errors import TooLarge

_ERRORS_QUOTED = 3


def problem_of(child: InstanceState) -> str | None:
    if child.status == "completed":
        return None
    outcome = "failed" if child.status == "failed" else "was terminated"
    return f"The child {child.flow_id!r} {outcome}: {child.error}"


def _start(ctx: RunContext, index: int, label: str, /, **names: Any) -> None:
    assert ctx.node.config.flow is not None
    inputs = ctx.render("input", **names)
    assert isinstance(inputs, dict)
    start_child(ctx, ctx.node.config.flow, inputs, str(index), label)


def _digest(decision: Decision, item: Any) -> str:
    """Links are signed afresh and keys rotate, so it is of the shown form, which changes with neither."""
    shown = decision.secrets.mask_as_format_1((item,))
    return hashlib.sha256(msgspec.json.encode(shown, order="sorted")).hexdigest()[:16]


def _index_of(child: InstanceState) -> int:
    assert child.parent is not None
    return int(child.parent.part)


class Call(Behaviour):
    has_deadline = True

    def begin(self, ctx: RunContext) -> None:
        self.advance_when_free(ctx)

    def advance(self, ctx: RunContext) -> None:
        _start(ctx, 0, "")

    def child_ended(self, ctx: RunContext, child: InstanceState) -> None:
        if problem := problem_of(child):
            # Another attempt would undo a person's decision to stop it.
            fail(ctx, Failure(problem, "ChildFailed", retryable=child.status == "failed"))
        else:
            self.take_result(ctx, child)

    def take_result(self, ctx: RunContext, child: InstanceState) -> None:
        complete(ctx, child.result)


class Loop(Call):
    def advance(self, ctx: RunContext) -> None:
        batch, config = ctx.run.batch, ctx.node.config
        [(latest, last)] = batch.results.items() if batch else [(-1, None)]
        limit = f"iterations:{ctx.run.id}"
        if batch and ctx.node.condition("until")(ctx.names(last=last, index=latest)):
            complete(ctx, last)
        elif latest + 1 >= (allowed := allowance(ctx, limit, config.max_iterations)):
            message = f"{ctx.node.name!r} has used its maxIterations of {allowed}, and `until` does not hold."
            assert config.until is not None
            until = read_condition(ctx, config.until, None, last=last, index=latest)
            trip(ctx, Trip("loop_limit_exceeded", message, limit, config.max_iterations, conditions=(until,)))
        else:
            _start(ctx, latest + 1, "", last=last, index=latest + 1)

    def take_result(self, ctx: RunContext, child: InstanceState) -> None:
        ctx.decision.record(RoundEnded(*ctx.ids, _index_of(child), child.result))
        self.advance_when_free(ctx)

    def output_so_far(self, ctx: RunContext) -> Any:
        return next(iter(ctx.run.batch.results.values())) if ctx.run.batch else None


class Each(Behaviour):
    has_deadline = True

    def begin(self, ctx: RunContext) -> None:
        self._plan(ctx)
        self.advance_when_free(ctx)

    def _plan(self, ctx: RunContext) -> None:
        decision, items = ctx.decision, ctx.render("items")
        if not isinstance(items, list):
            raise ExpressionError(f"`items` must be a list, but is {kind_of(items)}")
        if len(items) > (limit := decision.services.limits.each_items):
            raise TooLarge(f"{len(items):,} items is over the limit of {limit:,} (limits.each_items)")
        items = decision.stored(items)
        # A child is known by its item and not by its place, so it keeps its result if the list is edited.
        seen: Counter[str] = Counter()
        labels = []
        for item in items:
            seen[label := _digest(decision, item)] += 1
            labels.append(f"{label}{seen[label]}")
        decision.record(BatchPlanned(*ctx.ids, items, labels))
        effects.match_items(ctx)

    def advance(self, ctx: RunContext) -> None:
        decision, run, batch = ctx.decision, ctx.run, ctx.run.batch
        assert batch is not None
        while batch.waiting and len(run.children) < ctx.node.config.concurrency:
            index = batch.waiting[-1]
            decision.record(ItemTaken(*ctx.ids))
            try:
                _start(ctx, index, batch.labels[index], item=batch.items[index], index=index)
            except EVALUATION_ERRORS as error:
                decision.record(ItemEnded(*ctx.ids, index, None, decision.message(str(error))))
        if run.children:
            return
        if batch.errors:
            first = sorted(batch.errors.items())[:_ERRORS_QUOTED]
            quoted = " ".join(f"Item {index}: {error}" for index, error in first)
            message = f"{len(batch.errors)} of {len(batch.items)} items failed. {quoted}"
            fail(ctx, Failure(message, "ChildFailed"))
        else:
            complete(ctx, decision.stored(self.output_so_far(ctx)))

    def child_ended(self, ctx: RunContext, child: InstanceState) -> None:
        ctx.decision.record(ItemEnded(*ctx.ids, _index_of(child), child.result, problem_of(child)))
        self.advance_when_free(ctx)

    def output_so_far(self, ctx: RunContext) -> Any:
        batch = ctx.run.batch
        return None if batch is None else [batch.results.get(index) for index in range(len(batch.items))]
