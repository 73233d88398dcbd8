"""What each kind of activity does. A kind is a `Behaviour` with a few hooks, listed in `BEHAVIOURS`.

A behaviour starts work and is told how it ended. It then calls `complete` or `fail`, and routing takes over.
"""

from trioflow.core.flow.routes import EVALUATION_ERRORS, fail_to_evaluate
from trioflow.core.kinds.agent_events import Subscriber
from trioflow.core.kinds.agents import Chat, Intent
from trioflow.core.kinds.base import Behaviour
from trioflow.core.kinds.children import Call, Each, Loop
from trioflow.core.kinds.emit import Emit
from trioflow.core.kinds.ends import End
from trioflow.core.kinds.groups import Group
from trioflow.core.kinds.humans import Human
from trioflow.core.kinds.tasks import Http, Skill
from trioflow.core.kinds.timers import Timer
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.runs import TimeoutSet
from trioflow.core.work import effects
from trioflow.definition.durations import period_ms
from trioflow.definition.expressions.compiling import compile_template

CHAT = Chat()
HUMAN = Human()
BEHAVIOURS: dict[str, Behaviour] = {
    **dict.fromkeys(("START", "PASS"), Behaviour()),
    **dict.fromkeys(("BRANCH", "STOP", "FAIL"), End()),
    "SKILL": Skill(),
    "HTTP": Http(),
    "CHAT": CHAT,
    "INTENT": Intent(),
    **dict.fromkeys(("CONFIRM", "CHOICE", "FORM"), HUMAN),
    "CALL": Call(),
    "EACH": Each(),
    "LOOP": Loop(),
    "SCENE_GROUP": Group(),
    **dict.fromkeys(("WAIT", "LISTEN"), Subscriber()),
    "TIMER": Timer(),
    "EMIT": Emit(),
}


def attempt(ctx: RunContext) -> None:
    # The deadline comes first, since the step's event shows it.
    bad_timeout = _begin_timeout(ctx) if ctx.node.has_timeout else None
    ctx.show("executing")
    if ctx.run.attempt > 1:
        effects.retry(ctx)
    try:
        if bad_timeout is not None:
            raise bad_timeout
        BEHAVIOURS[ctx.node.kind].begin(ctx)
    except EVALUATION_ERRORS as error:
        fail_to_evaluate(ctx, error)


def _begin_timeout(ctx: RunContext) -> Exception | None:
    """Returns the error of a `timeout` whose expression is wrong."""
    if ctx.node.timeout_ms is None:
        try:
            timeout_ms = period_ms(compile_template(ctx.node.definition.timeout)(ctx.names()), "a time-out")
        except EVALUATION_ERRORS as error:
            return error
        ctx.decision.record(TimeoutSet(*ctx.ids, timeout_ms))
    start_deadline(ctx)
    return None


def start_deadline(ctx: RunContext) -> None:
    if ctx.timeout_ms is not None and BEHAVIOURS[ctx.node.kind].has_deadline:
        ctx.set_timer("deadline", ctx.timeout_ms)


class Evaluating:
    """Within this, an expression or a value that is wrong fails the run."""

    __slots__ = ("_ctx",)

    def __init__(self, ctx: RunContext) -> None:
        self._ctx = ctx

    def __enter__(self) -> Behaviour:
        return BEHAVIOURS[self._ctx.node.kind]

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, EVALUATION_ERRORS):
            return False
        fail_to_evaluate(self._ctx, error)
        return True
