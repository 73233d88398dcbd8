"""A tool call's arguments: those that the model chose, and those that the tool's entry binds."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from trioflow.core.run_context import RunContext
from trioflow.core.state.conversations import PendingToolCall
from trioflow.definition.expressions.compiling import ExpressionError, compile_condition, compile_template
from trioflow.errors import InvalidInput
from trioflow.variables.inputs import by_key, key_for_label


def bind(ctx: RunContext, call: PendingToolCall) -> PendingToolCall:
    """The call with the values of its entry's `input`, and without any that the model gave in their place."""
    written = {
        name: value for name, value in ctx.node.tool_input(call.tool).items() if name not in call.lacks
    }
    if not written:
        return call
    values = compile_template(written)(ctx.names())
    call = replace(call, bound=ctx.decision.stored({_key(ctx, call, name): values[name] for name in values}))
    if not (ignored := bound_among(ctx, call, call.arguments)):
        return call
    arguments = {name: value for name, value in call.arguments.items() if name not in ignored}
    remark = f"Only the flow sets {', '.join(ignored)}, so what you gave for it was not used. The result:\n"
    return replace(call, arguments=arguments, remark=remark)


def bound_among(ctx: RunContext, call: PendingToolCall, given: Mapping[str, Any]) -> list[str]:
    return [name for name in given if _key(ctx, call, name) in call.bound] if call.bound else []


def _key(ctx: RunContext, call: PendingToolCall, name: str) -> str:
    """A flow's variable also answers to its label."""
    flow_id = ctx.node.config.tools[call.tool].flow
    return (
        name if flow_id is None else key_for_label(ctx.decision.program.graphs[flow_id].flow.variables, name)
    )


def all_arguments(call: PendingToolCall) -> dict[str, Any]:
    return {**call.arguments, **(call.bound or {})}


def flow_inputs(ctx: RunContext, flow_id: str, call: PendingToolCall) -> Mapping[str, Any]:
    """A model is steered by its user's text, so it can set no more than that user could."""
    declarations, unseal = ctx.decision.program.graphs[flow_id].flow.variables, ctx.decision.secrets.unseal
    inputs = by_key(declarations, unseal(call.arguments), "variable")
    for key in inputs:
        if declarations[key].internal:
            raise InvalidInput(f"variable {key!r} is internal, so a tool call cannot supply it")
    return {**inputs, **unseal(call.bound or {})}


def confirmation(ctx: RunContext, call: PendingToolCall) -> dict[str, Any] | None:
    """What the task that confirms the call shows of its arguments, or None if the call needs no such task."""
    confirm = ctx.node.config.tools[call.tool].confirm
    shown = {"arguments": call.arguments} | ({"boundArguments": call.bound} if call.bound else {})
    if isinstance(confirm, bool):
        return shown if confirm else None
    arguments = {_key(ctx, call, name): value for name, value in all_arguments(call).items()}
    try:
        return shown if compile_condition(confirm)(ctx.names(arguments=arguments)) else None
    except ExpressionError as error:
        # The model could otherwise slip past a limit by leaving an amount out, or by writing it as text.
        return shown | {"conditionError": ctx.decision.message(str(error))}
