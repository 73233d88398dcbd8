"""The span of one attempt at a job. It is current while the job runs, so a skill's own spans lie in it."""

from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace
from opentelemetry.trace import Span, SpanKind, get_current_span

from trioflow.activities.http.request import Http, HttpReply, HttpRequest, is_host_written
from trioflow.activities.work import Work
from trioflow.core.state.jobs import Job
from trioflow.core.state.messages import DEFAULT_MODEL, Turn
from trioflow.definition.graph import Node
from trioflow.models.interface import Emit, Model, ModelRequest
from trioflow.tracing.endings import tool_attributes
from trioflow.tracing.propagation import of_current_span
from trioflow.tracing.spans import SpanPlan, derived_id, present, run_span_id


def is_tool_call(node: Node, job: Job) -> bool:
    return node.kind == "CHAT" and job.kind != "model"


def plan_attempt(instance_id: str, node: Node, job: Job) -> SpanPlan:
    """Only what the definition says goes in, since all else may come from a variable."""
    attributes: dict[str, Any] = {
        "trioflow.instance.id": instance_id,
        "trioflow.activity.id": node.id,
        "trioflow.attempt": job.attempt,
    }
    name, kind = f"{job.kind} {job.name}", SpanKind.INTERNAL
    if job.kind == "model":
        model = job.name or DEFAULT_MODEL
        name, kind = f"chat {model}", SpanKind.CLIENT
        attributes |= {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "custom"}
        attributes |= {"gen_ai.request.model": model, "trioflow.model": model}
    elif is_tool_call(node, job):
        name = f"execute_tool {job.name}"
        attributes |= tool_attributes(job.name)
    elif job.kind == "http":
        name, kind = job.name, SpanKind.CLIENT
        attributes["http.request.method"] = job.name
        if is_host_written(url := node.config.url or ""):
            attributes["server.address"] = urlsplit(url).hostname
    elif job.kind == "signal":
        name, kind = "signal", SpanKind.PRODUCER
    span_id = derived_id(instance_id, "job", job.id)
    return SpanPlan(name, span_id, run_span_id(instance_id, job.run), attributes, kind)


def describe_work(span: Span, work: Work) -> None:
    """What is known as the job begins. Its conversation may be gone by its end."""
    attributes = {}
    if work.job.kind == "model":
        attributes["gen_ai.conversation.id"] = work.secrets.mask(work.chat_id)
    elif is_tool_call(work.node, work.job) and (conversation := work.conversation()) and conversation.calls:
        call = conversation.calls[int(work.job.part.rpartition(".")[2])]
        attributes["gen_ai.tool.call.id"] = work.secrets.mask(call.id)
    span.set_attributes(present(attributes))


def describe_charge(span: Span, work: Work) -> None:
    if (charge := work.charge) is None or (usage := charge.usage) is None:
        return
    attributes = {
        "gen_ai.response.model": work.shown(charge.response_model) or None,
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.output_tokens": usage.completion_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        "trioflow.usage.cost": charge.cost,
        "trioflow.usage.estimated": usage.estimated,
    }
    span.set_attributes(present(attributes))


class TracedModel(msgspec.Struct):
    """Tells the attempt's span whom it asked."""

    model: Model

    async def complete(self, request: ModelRequest, on_text: Emit, on_thinking: Emit) -> Turn:
        span = get_current_span()
        try:
            turn = await self.model.complete(request, on_text, on_thinking)
        finally:
            if (target := request.meter.target) is not None:
                # The conventions let the name stand for the protocol's flavour, whoever serves it.
                provider = "anthropic" if target.api == "anthropic" else "openai"
                span.set_attributes({"gen_ai.provider.name": provider, "server.address": target.host})
                span.set_attribute("server.port", target.port)
                if target.model:
                    span.set_attribute("gen_ai.request.model", target.model)
                    span.update_name(f"chat {target.model}")
        span.set_attribute("gen_ai.response.finish_reasons", [finish_reason(bool(turn.message.tool_calls))])
        return turn


def finish_reason(has_calls: bool) -> str:
    return "tool_call" if has_calls else "stop"


class TracedHttp(msgspec.Struct):
    """Passes the trace on to the service, unless the flow sends a `traceparent` of its own."""

    http: Http

    async def send(self, request: HttpRequest) -> HttpReply:
        if "traceparent" not in request.headers:
            request = replace(request, headers=request.headers | of_current_span())
        reply = await self.http.send(request)
        get_current_span().set_attribute("http.response.status_code", reply.status)
        return reply
