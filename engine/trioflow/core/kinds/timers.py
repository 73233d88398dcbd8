"""TIMER: waiting for a time, or starting a new branch at each interval."""

from trioflow.core.kinds.agent_events import fire, open_match, show_registered, stop_at_step_limit
from trioflow.core.kinds.base import Behaviour
from trioflow.core.run_context import RunContext
from trioflow.core.state import jobs
from trioflow.core.state.facts.work import TimerSet
from trioflow.core.work.cancel import stop_waiting
from trioflow.definition.durations import period_ms
from trioflow.definition.graph import milliseconds

_TIMER = "timer"


class Timer(Behaviour):
    has_deadline = True

    def begin(self, ctx: RunContext) -> None:
        config, now_ms = ctx.node.config, ctx.decision.now_ms
        if config.every is not None:
            first_ms = _period_ms(ctx) if config.duration is None else milliseconds(ctx.render("duration"))
            show_registered(ctx, _TIMER, now_ms + first_ms)
            if not _set_next(ctx, now_ms + first_ms, 1):
                _run_out(ctx)
            return
        delay_ms = milliseconds(ctx.render("duration")) if config.until is None else _until_ms(ctx) - now_ms
        ctx.set_timer("advance", max(delay_ms, 0))
        show_registered(ctx, _TIMER, now_ms + delay_ms)

    def advance(self, ctx: RunContext) -> None:
        fire(ctx, _TIMER, None)


def _period_ms(ctx: RunContext) -> int:
    return period_ms(ctx.render("every"), "`every`")


def _until_ms(ctx: RunContext) -> int:
    return ctx.decision.moment_ms(ctx.render("until"))


def _set_next(ctx: RunContext, due_ms: int, count: int) -> bool:
    """False if that time lies past the TIMER's `until`."""
    if ctx.node.config.until is not None and due_ms > _until_ms(ctx):
        return False
    timer = jobs.Timer(ctx.decision.next_id(), *ctx.ids, due_ms, "repeat", count=count)
    ctx.decision.record(TimerSet(ctx.instance.key, timer))
    return True


def _run_out(ctx: RunContext) -> None:
    """Only its matches take the routes of a repeating TIMER."""
    stop_waiting(ctx)
    ctx.finish("completed")


def repeat(ctx: RunContext, timer: jobs.Timer) -> None:
    """A TIMER with `every` is due. The times that an outage or a pause has missed count as one."""
    if stop_at_step_limit(ctx):
        return
    period, now_ms = _period_ms(ctx), ctx.decision.now_ms
    goes_on = _set_next(ctx, now_ms + period - (now_ms - timer.due_ms) % period, timer.count + 1)
    match = open_match(ctx, ctx.decision.next_id())
    if not goes_on:
        _run_out(ctx)
    match.show("executing")
    fire(match, _TIMER, {"count": timer.count})
