"""Beginning an instance: a root for a caller, or a child for a run."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from trioflow.core.commands import Start
from trioflow.core.decision import CoreServices, Decision, Provided
from trioflow.core.flow.start import defer, start
from trioflow.core.queries.plans import plan_of
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.instances import ChildCreated, Created, HoldChanged, VariablesChanged
from trioflow.core.state.family import InstanceState, Origin, Parent
from trioflow.core.state.ids import depth_of
from trioflow.core.state.messages import Message
from trioflow.core.work.effects import child_place
from trioflow.definition.graph import Program
from trioflow.errors import Forbidden, InvalidInput, TooLarge
from trioflow.events.contract import FlowRoute, FlowStart
from trioflow.variables import Author, WorkflowVariableState, check_timezone, plain


def create_root(
    program: Program, start: Start, services: CoreServices, provided: Provided, now_ms: int
) -> Decision:
    if start.timezone is not None:
        check_timezone(start.timezone)
    flow = program.root.flow
    user, chat_id = plain(start.caller.user), plain(start.chat_id)
    impersonator = plain(start.caller.impersonator)
    roles = tuple(plain(start.caller.roles)) if program.emits else ()
    origin = Origin(
        start.instance_id, program.version, user, now_ms, chat_id, [], start.timezone, impersonator, roles
    )
    decision = Decision(program, Created(0, origin, flow.id).family(), services, provided, 0)
    decision.secrets.author = Author(user)
    state = WorkflowVariableState.create(
        flow.variables, start.variables, decision.variable_context(flow.id, None)
    )
    if start.histories:
        # Sealed only now, when the passwords that they might quote are known.
        origin = decision.family.origin = replace(origin, histories=decision.stored(_checked(start)))
        decision.variable_states.clear()
    decision.facts.append(Created(0, origin, flow.id))
    _begin(decision, decision.family.root, state.store, None)
    return decision


def _checked(start: Start) -> list[Any]:
    try:
        messages = msgspec.convert(start.histories, list[Message])
    except msgspec.ValidationError as error:
        raise InvalidInput(f"histories must be chat messages with `role` and `content`: {error}") from None
    if not start.caller.is_admin and any(message.role in ("system", "developer") for message in messages):
        raise Forbidden(
            "Only an admin can put instructions, with the role system or developer, in histories."
        )
    return start.histories


def start_child(
    ctx: RunContext,
    flow_id: str,
    inputs: Mapping[str, Any],
    part: str,
    item: str = "",
    *,
    as_tool: bool = False,
) -> None:
    """`item` is the label of an EACH's item, which stays the same over retries and returns."""
    decision, instance = ctx.decision, ctx.instance
    max_depth = decision.services.limits.child_depth
    if depth_of(instance.id) >= max_depth:
        raise TooLarge(f"child flows can be nested {max_depth} deep at most (limits.child_depth)")
    parent = Parent(*ctx.ids, part, as_tool)
    declarations = decision.program.graphs[flow_id].flow.variables
    context = decision.variable_context(flow_id, parent)
    state = WorkflowVariableState.create(declarations, inputs, context, decision.variables(instance))
    key = decision.next_id()
    decision.record(
        ChildCreated(instance.key, key, flow_id, parent, child_place(ctx, flow_id), decision.now_ms, item)
    )
    if instance.hold:
        decision.record(HoldChanged(key, instance.hold))
    _begin(decision, decision.family.instances[key], state.store, ctx.run.inst_id)


def _begin(
    decision: Decision, instance: InstanceState, variables: dict[str, Any], parent_step: str | None
) -> None:
    graph = decision.graph(instance)
    decision.record(VariablesChanged(instance.key, variables, {}))
    defer(start(decision, instance, instance.scopes[0], graph.start, ()))
    started = FlowStart(
        process_def_id=graph.process_def_id,
        flow_id=instance.flow_id,
        variables=variables,
        parent_activity_inst_id=parent_step,
    )
    decision.announce(instance, started)
    decision.announce(instance, plan_of([graph.start], "definition"))
    decision.announce(
        instance,
        FlowRoute(source="process_started", route_action="FORWARD", origin=None, to=[graph.start.id]),
    )
