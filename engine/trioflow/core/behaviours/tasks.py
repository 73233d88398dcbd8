"""END, and the tasks that are one job: a skill or a request."""

from trioflow.core import traits
from trioflow.core.behaviours.base import Behaviour
from trioflow.core.jobs import request
from trioflow.core.routing import complete
from trioflow.core.step import Step
from trioflow.definition.expressions import compile_url
from trioflow.definition.values import as_text


class End(Behaviour):
    def begin(self, step: Step) -> None:
        value = as_text(step.render("message")) if step.node.kind == "FAIL" else step.render("output")
        complete(step, step.case.stored(value))


class Skill(Behaviour):
    def begin(self, step: Step) -> None:
        config = step.node.config
        assert config.skill is not None
        arguments = step.case.stored(step.render("input")) if config.input else {}
        request(step, "skill", config.skill, arguments, traits.of_skill(step, config.skill))


class Http(Behaviour):
    def begin(self, step: Step) -> None:
        config = step.node.config
        assert config.url is not None
        parts = {key: step.render(key) for key in ("headers", "query", "json")}
        # A key that the flow does not use stays out, so that the input of a stored job still matches.
        parts |= {key: step.render(key) for key in ("form", "body") if getattr(config, key) is not None}
        parts["url"] = compile_url(config.url)(step.names())
        request(step, "http", config.method, step.case.stored(parts), traits.of_request(config))
