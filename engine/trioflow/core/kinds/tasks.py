"""TASK: an activity that is one job, a skill or a request. People's tasks are in `humans`."""

from trioflow.core.kinds.base import Behaviour
from trioflow.core.run_context import RunContext
from trioflow.core.work import traits
from trioflow.core.work.jobs import request
from trioflow.definition.expressions.compiling import compile_url


class Skill(Behaviour):
    def begin(self, ctx: RunContext) -> None:
        config = ctx.node.config
        assert config.skill is not None
        arguments = ctx.decision.stored(ctx.render("input")) if config.input else {}
        request(ctx, "skill", config.skill, arguments, traits.of_skill(ctx, config.skill))


class Http(Behaviour):
    def begin(self, ctx: RunContext) -> None:
        config = ctx.node.config
        assert config.url is not None
        parts = {key: ctx.render(key) for key in ("headers", "query", "json")}
        # A key that the flow does not use stays out, so that the input of a stored job still matches.
        parts |= {key: ctx.render(key) for key in ("form", "body") if getattr(config, key) is not None}
        parts["url"] = compile_url(config.url)(ctx.names())
        request(ctx, "http", config.method, ctx.decision.stored(parts), traits.of_request(config))
