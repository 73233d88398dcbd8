"""END: its output, or for FAIL its message. What ending does to the instance is in `flow.routes`."""

from trioflow.core.flow.routes import complete
from trioflow.core.kinds.base import Behaviour
from trioflow.core.run_context import RunContext
from trioflow.definition.expressions.values import as_text


class End(Behaviour):
    def begin(self, ctx: RunContext) -> None:
        value = as_text(ctx.render("message")) if ctx.node.kind == "FAIL" else ctx.render("output")
        complete(ctx, ctx.decision.stored(value))
