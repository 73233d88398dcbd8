"""The spans of the activities and instances that a decision has ended, and of the requests that it took."""

import secrets
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from opentelemetry.trace import SpanKind

from trioflow.core.commands import Operate, Signal
from trioflow.core.decision import Decision
from trioflow.core.state.family import InstanceState, Trace
from trioflow.core.state.ids import instance_key
from trioflow.core.state.usage import Tally
from trioflow.events.contract import FlowCompleted, FlowFailed, FlowStep
from trioflow.tracing.spans import SpanPlan, derived_id, run_span_id


class Ending(NamedTuple):
    plan: SpanPlan
    start_ms: int
    end_ms: int
    error_type: str | None = None
    error: str | None = None
    """Masked, but it may quote variables."""


def received(decision: Decision, requests: Sequence[Operate | Signal]) -> Iterator[Ending]:
    """The spans around a request end later, perhaps on another node, so one of its own holds the link."""
    for request in requests:
        if request.trace is not None:
            # A signal's name is the caller's own text.
            name = "signal" if isinstance(request, Signal) else request.operation.operation
            attributes = {"trioflow.instance.id": request.instance_id}
            ids = secrets.randbits(64), derived_id(request.instance_id)
            plan = SpanPlan(f"receive {name}", *ids, attributes, SpanKind.CONSUMER, request.trace)
            yield Ending(plan, decision.now_ms, decision.now_ms)


def endings_in(decision: Decision, trace: Trace) -> Iterator[Ending]:
    """In the order of their events, so a span comes before its parent."""
    events = [each for each in decision.events if type(each) in (FlowStep, FlowCompleted, FlowFailed)]
    last_steps = {
        (each.process_inst_id, each.activity_inst_id): each for each in events if type(each) is FlowStep
    }
    for event in events:
        instance = decision.instance(instance_key(event.process_inst_id))
        if type(event) is not FlowStep:
            yield from _of_instance(decision, trace, instance)
        elif event.duration is not None and last_steps[instance.id, event.activity_inst_id] is event:
            yield from _of_activity(decision, instance, event)


def _of_activity(decision: Decision, instance: InstanceState, step: FlowStep) -> Iterator[Ending]:
    run_id = int(step.activity_inst_id.rpartition("-")[2])
    node = decision.graph(instance).nodes.get(step.activity_id)  # A migration may have removed it.
    is_group = node is not None and node.start is not None
    if step.phase == "failed" and (
        run_id in instance.live or (is_group and any(run.entry == run_id for run in instance.live_runs()))
    ):
        return  # It will be tried again, or waits for a person.
    span_id = run_span_id(instance.id, run_id)
    if node is not None and (is_group or (node.opens_matches and node.config.source is None)):
        span_id = derived_id(span_id, step.seq)  # Going back can reopen it, and no span names it as a parent.
    attributes: dict[str, Any] = {
        "trioflow.instance.id": instance.id,
        "trioflow.activity.id": step.activity_id,
        "trioflow.activity.inst_id": step.activity_inst_id,
        "trioflow.activity.kind": node and node.kind,
        "trioflow.attempt": step.attempt,
        "trioflow.status": step.phase,
    }
    name = f"activity {step.activity_id}"
    if node is not None and node.definition.type == "LLM_AGENT":
        name = f"invoke_agent {step.activity_id}"
        attributes |= {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": step.activity_id}
    error_type = None
    if step.phase == "failed":
        run = instance.runs.get(run_id)
        error_type = run.error.type if run and run.error else "_OTHER"
    plan = SpanPlan(name, span_id, derived_id(instance.id), attributes)
    yield Ending(plan, step.timestamp - (step.duration or 0), step.timestamp, error_type, step.error)


def _of_instance(decision: Decision, trace: Trace, instance: InstanceState) -> Iterator[Ending]:
    origin, parent, flow_id = decision.family.origin, instance.parent, instance.flow_id
    attributes = {
        "gen_ai.operation.name": "invoke_workflow",
        "gen_ai.agent.name": flow_id,
        "gen_ai.workflow.name": flow_id,
        "gen_ai.conversation.id": decision.secrets.mask(origin.chat_id),
        "trioflow.instance.id": instance.id,
        "trioflow.flow.version": origin.version,
        "trioflow.status": instance.status,
    }
    if instance.usage:
        # Not under the turns' own keys, which backends add up over all spans.
        tally = sum((use.tally for use in instance.usage), Tally())
        attributes["trioflow.usage.total_tokens"] = tally.prompt_tokens + tally.completion_tokens
        attributes["trioflow.usage.total_cost"] = tally.cost if tally.costed_calls else None
        attributes["trioflow.usage.partial"] = tally.is_partial
    plans = [SpanPlan(f"invoke_workflow {flow_id}", derived_id(instance.id), 0, attributes)]
    if parent is not None and parent.as_tool:
        plans[0].parent_id = call_id = derived_id(instance.id, "call")
        plans.append(SpanPlan(f"execute_tool {flow_id}", call_id, 0, tool_attributes(flow_id)))
    plans[-1].parent_id = (
        int(trace.parent_id, 16)
        if parent is None
        else run_span_id(decision.instance(parent.instance).id, parent.run)
    )
    assert instance.ended_at_ms is not None
    error_type = instance.reason_code or "_OTHER" if instance.status == "failed" else None
    end_ms, error = max(instance.ended_at_ms, instance.started_at_ms), decision.secrets.mask(instance.error)
    for plan in plans:
        yield Ending(plan, instance.started_at_ms, end_ms, error_type, error)


def tool_attributes(name: str) -> dict[str, Any]:
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.type": "function"}
