"""Beginning an instance: a root for a caller, or a child for a run."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from trioflow.core.case import Case, Provided, Surroundings
from trioflow.core.commands import Start
from trioflow.core.conversation import Message
from trioflow.core.effects import child_place
from trioflow.core.facts.instances import ChildCreated, Founded, HoldChanged, VariablesChanged
from trioflow.core.flow.start import defer, start
from trioflow.core.plans import plan_of
from trioflow.core.state import Instance, Origin, Parent
from trioflow.core.step import Step
from trioflow.definition.graph import Program
from trioflow.errors import Forbidden, InvalidInput, TooLarge
from trioflow.events.contract import FlowRoute, FlowStart
from trioflow.variables import Author, WorkflowVariableState, check_timezone, plain


def found(
    program: Program, start: Start, surroundings: Surroundings, provided: Provided, now_ms: int
) -> Case:
    if start.timezone is not None:
        check_timezone(start.timezone)
    flow = program.root.flow
    user, chat_id = plain(start.caller.user), plain(start.chat_id)
    impersonator = plain(start.caller.impersonator)
    origin = Origin(
        start.instance_id, program.version, user, now_ms, chat_id, [], start.timezone, impersonator
    )
    case = Case(program, Founded(0, origin, flow.id).family(), surroundings, provided, 0)
    case.keeper.author = Author(user)
    state = WorkflowVariableState.create(
        flow.variables, start.variables, case.variable_context(flow.id, None)
    )
    if start.histories:
        # Sealed only now, when the passwords that they might quote are known.
        origin = case.family.origin = replace(origin, histories=case.stored(_checked(start)))
        case.variable_states.clear()
    case.facts.append(Founded(0, origin, flow.id))
    _begin(case, case.family.root, state.store, None)
    return case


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
    step: Step, flow_id: str, inputs: Mapping[str, Any], part: str, item: str = "", *, as_tool: bool = False
) -> None:
    """`item` is the label of an EACH's item, which stays the same over retries and returns."""
    case, instance = step.case, step.instance
    max_depth = case.surroundings.limits.child_depth
    if instance.id.count(".") >= max_depth:
        raise TooLarge(f"child flows can be nested {max_depth} deep at most (limits.child_depth)")
    parent = Parent(*step.ids, part, as_tool)
    declarations = case.program.graphs[flow_id].flow.variables
    context = case.variable_context(flow_id, parent)
    state = WorkflowVariableState.create(declarations, inputs, context, case.variables(instance))
    key = case.next_id()
    case.record(
        ChildCreated(instance.key, key, flow_id, parent, child_place(step, flow_id), case.now_ms, item)
    )
    if instance.hold:
        case.record(HoldChanged(key, instance.hold))
    _begin(case, case.family.instances[key], state.store, step.run.inst_id)


def _begin(case: Case, instance: Instance, variables: dict[str, Any], parent_step: str | None) -> None:
    graph = case.graph(instance)
    case.record(VariablesChanged(instance.key, variables, {}))
    defer(start(case, instance, instance.scopes[0], graph.start, ()))
    started = FlowStart(
        process_def_id=graph.process_def_id,
        flow_id=instance.flow_id,
        variables=variables,
        parent_activity_inst_id=parent_step,
    )
    case.announce(instance, started)
    case.announce(instance, plan_of([graph.start], "definition"))
    case.announce(
        instance,
        FlowRoute(source="process_started", route_action="FORWARD", origin=None, to=[graph.start.id]),
    )
