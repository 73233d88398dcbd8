"""Beginning an instance: a root for a caller, or a child for a run."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from trioflow.core.chats.records import (
    FIRST_TURN,
    ChatPosition,
    chat_variables,
    opening_variables,
    recall_messages,
    recall_variables,
)
from trioflow.core.commands import Start
from trioflow.core.decision import CoreServices, Decision, Provided
from trioflow.core.flow.start import defer, start
from trioflow.core.queries.plans import plan_of
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.chats import ChatJoined
from trioflow.core.state.facts.instances import ChildCreated, Created, HoldChanged, VariablesChanged
from trioflow.core.state.family import InstanceState, Origin, Parent
from trioflow.core.state.ids import depth_of
from trioflow.core.state.messages import Message
from trioflow.core.work.effects import child_place
from trioflow.definition.expressions.values import as_text
from trioflow.definition.graph import Program
from trioflow.definition.labels import check_given_labels
from trioflow.definition.structs import MESSAGE_VARIABLE
from trioflow.errors import Forbidden, InvalidInput, TooLarge
from trioflow.events.contract import FlowRoute, FlowStart
from trioflow.variables import Author, WorkflowVariableState, check_timezone, plain
from trioflow.variables.inputs import Declarations, by_key


def create_root(
    program: Program,
    start: Start,
    services: CoreServices,
    provided: Provided,
    now_ms: int,
    position: ChatPosition = FIRST_TURN,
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
    if start.trace is not None:
        origin = replace(origin, trace=start.trace)
    decision = Decision(program, Created(0, origin, flow.id).family(), services, provided, 0)
    root = decision.family.root
    decision.secrets.author = Author(user)
    declarations = flow.variables if flow.chat is None else _recall_chat(decision, start, position)
    state = WorkflowVariableState.create(declarations, start.variables, decision.variables(root).context)
    if start.histories:
        # Sealed only now, when the passwords that they might quote are known.
        origin = decision.family.origin = replace(origin, histories=decision.stored(_checked(start)))
        decision.variable_states.clear()
    if start.labels:
        check_given_labels(start.labels, flow.labels)
        labels = {name: decision.stored(value) for name, value in start.labels.items()}
        origin = decision.family.origin = replace(origin, labels=labels)
    decision.facts.append(Created(0, origin, flow.id))
    if flow.chat is None:
        _begin(decision, root, state.store, None)
    else:
        _join_chat(decision, start, state.store, position)
    return decision


def _recall_chat(decision: Decision, start: Start, position: ChatPosition) -> Declarations:
    """Learn the chat's passwords before the start's text is sealed. Returns what the start must fit."""
    if position.stage == "begun":
        recall_messages(decision, position.earlier)
    for record in position.earlier[-1:] if position.stage == "begun" else position.earlier:
        recall_variables(decision, record)
    declarations = decision.program.root.flow.variables
    given = by_key(declarations, start.variables, "variable")
    carried = [key for key in chat_variables(decision) if position.number > 1 and key not in given]
    return declarations | {key: replace(declarations[key], required=False) for key in carried}


def _join_chat(decision: Decision, start: Start, variables: dict[str, Any], position: ChatPosition) -> None:
    given = by_key(decision.program.root.flow.variables, start.variables, "variable")
    own = tuple(key for key in chat_variables(decision) if key in given)
    decision.record(
        ChatJoined(0, position.number, position.stage, own, as_text(variables.get(MESSAGE_VARIABLE)))
    )
    if position.stage == "begun":
        variables = opening_variables(decision, variables, position.earlier)
        _begin(decision, decision.family.root, variables, None)
    else:
        decision.record(VariablesChanged(0, variables, {}))
        unknown = chat_variables(decision).keys() - own
        known = {key: value for key, value in variables.items() if key not in unknown}
        _announce_start(decision, decision.family.root, known, None)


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
    decision.record(VariablesChanged(instance.key, variables, {}))
    _announce_start(decision, instance, variables, parent_step)
    add_first_run(decision, instance)


def _announce_start(
    decision: Decision, instance: InstanceState, variables: dict[str, Any], parent_step: str | None
) -> None:
    started = FlowStart(
        process_def_id=decision.graph(instance).process_def_id,
        flow_id=instance.flow_id,
        variables=variables,
        parent_activity_inst_id=parent_step,
    )
    decision.announce(instance, started)


def add_first_run(decision: Decision, instance: InstanceState) -> None:
    graph = decision.graph(instance)
    defer(start(decision, instance, instance.scopes[0], graph.start, ()))
    decision.announce(instance, plan_of([graph.start], "definition"))
    decision.announce(
        instance,
        FlowRoute(source="process_started", route_action="FORWARD", origin=None, to=[graph.start.id]),
    )
