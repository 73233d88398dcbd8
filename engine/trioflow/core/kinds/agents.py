"""LLM_AGENT. Every turn and every tool call is a job of its own, so recovery repeats none that finished."""

from typing import Any

import msgspec
from msgspec.structs import replace

from trioflow.core.chats.transcript import transcribe
from trioflow.core.create import start_child
from trioflow.core.flow.routes import EVALUATION_ERRORS, complete, fail
from trioflow.core.kinds.base import Behaviour
from trioflow.core.kinds.children import problem_of
from trioflow.core.kinds.model_turns import (
    ROUNDS_FOR_ONE_ANSWER,
    ask,
    begin_conversation,
    conversation_of,
    take_turn,
)
from trioflow.core.kinds.tool_arguments import all_arguments, bind, bound_among, confirmation, flow_inputs
from trioflow.core.people.guards import allowance, trip
from trioflow.core.people.tasks import assignees_of, open_task
from trioflow.core.run_context import RunContext
from trioflow.core.state.conversations import PendingToolCall
from trioflow.core.state.facts.conversations import CallAnswered, CallEdited, CallsDispatched
from trioflow.core.state.family import InstanceState
from trioflow.core.state.jobs import Failure, Job
from trioflow.core.state.tasks import Trip
from trioflow.core.work import effects, traits
from trioflow.core.work.jobs import request
from trioflow.core.work.repeats import earlier_call, permit, unknown_outcome
from trioflow.definition.expressions.compiling import ExpressionError
from trioflow.definition.expressions.values import as_text
from trioflow.definition.structs import Tool
from trioflow.errors import FieldError, InvalidInput
from trioflow.events.contract import Change, FlowToolCall

TOOL_ACTIONS = ("approve", "reject")


class Intent(Behaviour):
    def begin(self, ctx: RunContext) -> None:
        config = ctx.node.config
        choices = "\n".join(f"- {name}: {meaning}" for name, meaning in config.intents.items())
        schema = {
            "type": "object",
            "properties": {"intent": {"type": "string", "enum": list(config.intents)}},
            "required": ["intent"],
        }
        system: list[str | None] = [
            as_text(ctx.render("system")),
            f"Pick the intent that fits best.\n{choices}",
        ]
        begin_conversation(ctx, config.model, system, as_text(ctx.render("prompt")), schema, [])
        ask(ctx)

    def job_done(self, ctx: RunContext, job: Job, output: Any) -> None:
        result = take_turn(ctx, output)
        if result.miss is None:
            complete(ctx, {"intent": ctx.decision.secrets.unseal(result.data)["intent"]})
        elif conversation_of(ctx).rounds < ROUNDS_FOR_ONE_ANSWER:
            ask(ctx)
        else:
            fail(ctx, Failure(f"The model picked none of the intents: {result.miss}", "ModelError"))


class Chat(Behaviour):
    def begin(self, ctx: RunContext) -> None:
        config = ctx.node.config
        files = ctx.render("files") or []
        files = files if isinstance(files, list) else [files]
        if not all(isinstance(link, str) for link in files):
            raise ExpressionError("`files` must be a file variable, or a list of links")
        system, prompt = as_text(ctx.render("system")), as_text(ctx.render("prompt"))
        begin_conversation(ctx, config.model, [system], prompt, config.output_schema, files)
        self.advance_when_free(ctx)

    def advance(self, ctx: RunContext) -> None:
        conversation = conversation_of(ctx)
        if conversation.calls and not conversation.dispatched:
            self._dispatch(ctx)
        if conversation.calls or ctx.run.status != "live":
            return
        if cause := self._limit_in_the_way(ctx):
            trip(ctx, cause)
        else:
            ask(ctx)

    def _limit_in_the_way(self, ctx: RunContext) -> Trip | None:
        conversation, config, name = conversation_of(ctx), ctx.node.config, ctx.node.name
        limit = f"rounds:{ctx.run.id}"
        if conversation.rounds >= (allowed := allowance(ctx, limit, config.max_rounds)):
            message = f"{name!r} has used its maxRounds of {allowed} and has no final answer yet."
            return Trip("tool_rounds_exhausted", message, limit, config.max_rounds)
        limit, used = f"tokens:{ctx.run.id}", conversation.usage.total_tokens
        if config.max_tokens is not None and used >= (allowed := allowance(ctx, limit, config.max_tokens)):
            message = f"{name!r} has used {used:,} tokens of its maxTokens of {allowed:,}, and is not done."
            return Trip("token_budget_exceeded", message, limit, config.max_tokens)
        return None

    def _dispatch(self, ctx: RunContext) -> None:
        conversation = conversation_of(ctx)
        ctx.decision.record(CallsDispatched(*ctx.ids))
        for index, call in enumerate(conversation.calls):
            if ctx.run.status != "live":
                return
            if call.problem is None and (bound := bind(ctx, call)) is not call:
                ctx.decision.record(CallEdited(*ctx.ids, index, call := bound))
            ctx.emit(FlowToolCall(tool_call_id=call.id, tool_name=call.name, arguments=call.arguments))
            if call.problem is not None:
                _answer(ctx, index, error=call.problem)
            elif shown := confirmation(ctx, call):
                config = {
                    "prompt": f"Allow {ctx.node.name} to call {call.own_name}?",
                    "actions": list(TOOL_ACTIONS),
                    "fields": {},
                    "toolName": call.own_name,
                    "toolCallId": call.id,
                    **shown,
                    **_show_earlier_call(ctx, index),
                }
                open_task(ctx, "CHOICE", config, assignees_of(ctx), part=_part(ctx, index))
            else:
                _call(ctx, index)

    def edits_to_call(self, ctx: RunContext, part: str, given: dict[str, Any]) -> list[Change]:
        """Which arguments a person's values would change, or a refusal. This changes no state."""
        call, secrets = conversation_of(ctx).calls[_index(part)], ctx.decision.secrets
        if bound := bound_among(ctx, call, given):
            raise InvalidInput(f"Only the flow sets the argument {bound[0]!r}.", code="invalid_answer")
        # A form sends back what it was shown, and a mask must not take a password's place.
        shown = secrets.mask(call.arguments)
        changed = {name: value for name, value in given.items() if (name, value) not in shown.items()}
        if changed and (errors := _errors_in_edit(ctx, call, changed)):
            message = "; ".join(f"argument {each.field!r:.100}: {each.message}" for each in errors)
            raise InvalidInput(message, code="invalid_answer", errors=errors)
        return [
            Change(kind="argument", name=name, before=call.arguments.get(name), after=value)
            for name, value in changed.items()
        ]

    def decide_call(self, ctx: RunContext, part: str, changes: dict[str, Any] | None, refusal: str) -> None:
        """A person approves a call, perhaps with `changes` to its arguments, or with None rejects it."""
        index = _index(part)
        call = conversation_of(ctx).calls[index]
        if changes is None:
            _answer(ctx, index, error=refusal)
        else:
            if (arguments := {**call.arguments, **changes}) != call.arguments:
                written = as_text(ctx.decision.secrets.unseal(arguments))
                remark = ctx.decision.stored(f"A person changed the arguments to {written}. The result:\n")
                ctx.decision.record(
                    CallEdited(*ctx.ids, index, replace(call, arguments=arguments, remark=remark))
                )
            if call.earlier or arguments != call.arguments:
                permit(ctx, part, call.earlier)
            _call(ctx, index)
        self.advance_when_free(ctx)

    def job_done(self, ctx: RunContext, job: Job, output: Any) -> None:
        if job.kind != "model":
            _answer(ctx, _index(job.part), output)
        else:
            result = take_turn(ctx, output)
            if ctx.decision.family.turn is not None:
                transcribe(ctx, result)
            if not result.calls and result.miss is None:
                complete(ctx, {**self.output_so_far(ctx), "data": result.data})
                return
        self.advance_when_free(ctx)

    def job_failed(self, ctx: RunContext, job: Job, failure: Failure) -> None:
        if job.kind == "model":
            fail(ctx, failure, job)
        elif failure.outcome_unknown and not job.idempotent and not failure.reported:
            # Told of an error, the model would simply call it again.
            trip(ctx, unknown_outcome(ctx, job, f"got no answer ({failure.message})"))
        else:
            _answer(ctx, _index(job.part), error=ctx.decision.message(failure.message))
            self.advance_when_free(ctx)

    def child_ended(self, ctx: RunContext, child: InstanceState) -> None:
        assert child.parent is not None
        effects.redo_failed_children(ctx)
        _answer(ctx, _index(child.parent.part), child.result, problem_of(child))
        self.advance_when_free(ctx)

    def output_so_far(self, ctx: RunContext) -> Any:
        if (conversation := ctx.run.conversation) is None:
            return None
        secrets = ctx.decision.secrets
        latest_first = map(secrets.unseal, reversed(conversation.messages))
        said = next(
            (message.get("content") for message in latest_first if message["role"] == "assistant"), ""
        )
        return {
            "text": secrets.seal(said or ""),
            "data": None,
            "usage": msgspec.to_builtins(conversation.usage),
        }


def _part(ctx: RunContext, index: int) -> str:
    return f"call{conversation_of(ctx).rounds}.{index}"


def _index(part: str) -> int:
    return int(part.rpartition(".")[2])


def _errors_in_edit(ctx: RunContext, call: PendingToolCall, changed: dict[str, Any]) -> list[FieldError]:
    """By the tool's schema, and then by a skill's own validators, which no schema shows."""
    from trioflow.definition.json_schema import argument_errors

    decision = ctx.decision
    arguments = decision.secrets.unseal(call.arguments | changed)
    errors = [] if call.schema is None else argument_errors(call.schema, arguments, changed)
    if (skill := decision.services.skills.get(ctx.node.config.tools[call.tool].skill or "")) is not None:
        named = {each.field for each in errors}
        for name in changed:
            if name not in named and (refusal := skill.refusal_of(name, arguments[name])) is not None:
                masked = decision.secrets.mask(decision.message(refusal))
                errors.append(FieldError(name, "invalid", masked, "validator"))
    return errors


def _call(ctx: RunContext, index: int) -> None:
    call, part = conversation_of(ctx).calls[index], _part(ctx, index)
    tool = ctx.node.config.tools[call.tool]
    if tool.flow is not None:
        try:
            start_child(ctx, tool.flow, flow_inputs(ctx, tool.flow, call), part, as_tool=True)
        except EVALUATION_ERRORS as error:
            _answer(ctx, index, error=ctx.decision.message(str(error)))
    else:
        kind, given = _kind_and_input(tool, call)
        nature = traits.of_mcp_call(tool, call) if tool.mcp else traits.of_skill(ctx, call.own_name)
        request(ctx, kind, call.own_name, given, nature, part=part)


def _kind_and_input(tool: Tool, call: PendingToolCall) -> tuple[str, Any]:
    if tool.mcp is None:
        return "skill", all_arguments(call)
    return "mcp", {"server": tool.mcp, "arguments": all_arguments(call)}


def _show_earlier_call(ctx: RunContext, index: int) -> dict[str, Any]:
    """What whoever confirms a call is told of an earlier one, so that the guard need not ask them again."""
    call = conversation_of(ctx).calls[index]
    tool = ctx.node.config.tools[call.tool]
    kind, given = _kind_and_input(tool, call)
    earlier = earlier_call(ctx, effects.work_of(ctx, kind, call.own_name, given), given)
    if earlier is None:
        return {}
    ctx.decision.record(CallEdited(*ctx.ids, index, replace(call, earlier=earlier.key)))
    return {"earlierArguments": earlier.input["arguments"] if tool.mcp else earlier.input}


def _result_text(result: Any) -> str:
    return "null" if result is None else as_text(result)


def _answer(ctx: RunContext, index: int, result: Any = None, error: str | None = None) -> None:
    secrets, call = ctx.decision.secrets, conversation_of(ctx).calls[index]
    content = f"Error: {error}" if error is not None else _result_text(secrets.unseal(result))
    ctx.emit(
        FlowToolCall(
            tool_call_id=call.id,
            tool_name=call.name,
            arguments=call.arguments,
            done=True,
            result=result,
            error=error,
        )
    )
    has_failed = error is not None and call.problem is None
    ctx.decision.record(CallAnswered(*ctx.ids, index, call.remark + secrets.seal(content), has_failed))
