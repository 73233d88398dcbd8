"""LLM_AGENT. Every turn and every tool call is a job of its own, so recovery repeats none that finished."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from trioflow.core import effects, traits
from trioflow.core.behaviours.base import Behaviour
from trioflow.core.behaviours.children import problem_of
from trioflow.core.behaviours.talking import ROUNDS_FOR_ONE_ANSWER, ask, begin_talk, take_turn, talk_of
from trioflow.core.facts.talks import CallAnswered, CallEdited, CallsDispatched
from trioflow.core.founding import start_child
from trioflow.core.guards import allowance, trip
from trioflow.core.jobs import request
from trioflow.core.repeats import earlier_call, permit, unknown_outcome
from trioflow.core.routing import EVALUATION_ERRORS, complete, fail
from trioflow.core.state import Call, Failure, Instance, Job, Trip
from trioflow.core.step import Step
from trioflow.core.tasks import assignees_of, open_task
from trioflow.definition.expressions import ExpressionError
from trioflow.definition.structs import Tool
from trioflow.definition.values import as_text
from trioflow.errors import InvalidInput
from trioflow.events.contract import FlowToolCall
from trioflow.variables.inputs import by_key

TOOL_ACTIONS = ("approve", "reject")


class Intent(Behaviour):
    def begin(self, step: Step) -> None:
        config = step.node.config
        choices = "\n".join(f"- {name}: {meaning}" for name, meaning in config.intents.items())
        schema = {
            "type": "object",
            "properties": {"intent": {"type": "string", "enum": list(config.intents)}},
            "required": ["intent"],
        }
        system: list[str | None] = [
            as_text(step.render("system")),
            f"Pick the intent that fits best.\n{choices}",
        ]
        begin_talk(step, config.model, system, as_text(step.render("prompt")), schema, [])
        ask(step)

    def job_done(self, step: Step, job: Job, output: Any) -> None:
        result = take_turn(step, output)
        if result.miss is None:
            complete(step, {"intent": step.case.keeper.unseal(result.data)["intent"]})
        elif talk_of(step).rounds < ROUNDS_FOR_ONE_ANSWER:
            ask(step)
        else:
            fail(step, Failure(f"The model picked none of the intents: {result.miss}", "ModelError"))


class Chat(Behaviour):
    def begin(self, step: Step) -> None:
        config = step.node.config
        files = step.render("files") or []
        files = files if isinstance(files, list) else [files]
        if not all(isinstance(link, str) for link in files):
            raise ExpressionError("`files` must be a file variable, or a list of links")
        system, prompt = as_text(step.render("system")), as_text(step.render("prompt"))
        begin_talk(step, config.model, [system], prompt, config.output_schema, files)
        self.advance_when_free(step)

    def advance(self, step: Step) -> None:
        talk = talk_of(step)
        if talk.calls and not talk.dispatched:
            self._dispatch(step)
        if talk.calls or step.run.status != "live":
            return
        if cause := self._limit_in_the_way(step):
            trip(step, cause)
        else:
            ask(step)

    def _limit_in_the_way(self, step: Step) -> Trip | None:
        talk, config, name = talk_of(step), step.node.config, step.node.name
        limit = f"rounds:{step.run.id}"
        if talk.rounds >= (allowed := allowance(step, limit, config.max_rounds)):
            message = f"{name!r} has used its maxRounds of {allowed} and has no final answer yet."
            return Trip("tool_rounds_exhausted", message, limit, config.max_rounds)
        limit, used = f"tokens:{step.run.id}", talk.usage.total_tokens
        if config.max_tokens is not None and used >= (allowed := allowance(step, limit, config.max_tokens)):
            message = f"{name!r} has used {used:,} tokens of its maxTokens of {allowed:,}, and is not done."
            return Trip("token_budget_exceeded", message, limit, config.max_tokens)
        return None

    def _dispatch(self, step: Step) -> None:
        talk = talk_of(step)
        step.case.record(CallsDispatched(*step.ids))
        for index, call in enumerate(talk.calls):
            if step.run.status != "live":
                return
            step.emit(FlowToolCall(tool_call_id=call.id, tool_name=call.name, arguments=call.arguments))
            if call.problem is not None:
                _answer(step, index, error=call.problem)
            elif step.node.config.tools[call.tool].confirm:
                config = {
                    "prompt": f"Allow {step.node.name} to call {call.own_name}?",
                    "actions": list(TOOL_ACTIONS),
                    "fields": {},
                    "toolName": call.own_name,
                    "toolCallId": call.id,
                    "arguments": call.arguments,
                    **_show_earlier_call(step, index),
                }
                open_task(step, "CHOICE", config, assignees_of(step), part=_part(step, index))
            else:
                _call(step, index)

    def decide_call(self, step: Step, part: str, changes: dict[str, Any] | None, refusal: str) -> None:
        """A person approves a call, perhaps with `changes` to its arguments, or with None rejects it."""
        index = _index(part)
        call = talk_of(step).calls[index]
        if changes is None:
            _answer(step, index, error=refusal)
        else:
            # A form sends back what it was shown, and a mask must not take a password's place.
            shown = step.case.keeper.mask(call.arguments)
            changes = {name: value for name, value in changes.items() if (name, value) not in shown.items()}
            if (arguments := {**call.arguments, **changes}) != call.arguments:
                written = as_text(step.case.keeper.unseal(arguments))
                remark = step.case.stored(f"A person changed the arguments to {written}. The result:\n")
                step.case.record(
                    CallEdited(*step.ids, index, replace(call, arguments=arguments, remark=remark))
                )
            if call.earlier or arguments != call.arguments:
                permit(step, part, call.earlier)
            _call(step, index)
        self.advance_when_free(step)

    def job_done(self, step: Step, job: Job, output: Any) -> None:
        if job.kind != "model":
            _answer(step, _index(job.part), output)
        else:
            result = take_turn(step, output)
            if not result.calls and result.miss is None:
                complete(step, {**self.output_so_far(step), "data": result.data})
                return
        self.advance_when_free(step)

    def job_failed(self, step: Step, job: Job, failure: Failure) -> None:
        if job.kind == "model":
            fail(step, failure, job)
        elif failure.outcome_unknown and not job.idempotent and not failure.reported:
            # Told of an error, the model would simply call it again.
            trip(step, unknown_outcome(step, job, f"got no answer ({failure.message})"))
        else:
            _answer(step, _index(job.part), error=step.case.message(failure.message))
            self.advance_when_free(step)

    def child_ended(self, step: Step, child: Instance) -> None:
        assert child.parent is not None
        effects.redo_failed_children(step)
        _answer(step, _index(child.parent.part), child.result, problem_of(child))
        self.advance_when_free(step)

    def output_so_far(self, step: Step) -> Any:
        if (talk := step.run.talk) is None:
            return None
        keeper = step.case.keeper
        latest_first = map(keeper.unseal, reversed(talk.messages))
        said = next(
            (message.get("content") for message in latest_first if message["role"] == "assistant"), ""
        )
        return {
            "text": keeper.seal(said or ""),
            "data": None,
            "usage": msgspec.to_builtins(talk.usage),
        }


def _part(step: Step, index: int) -> str:
    return f"call{talk_of(step).rounds}.{index}"


def _index(part: str) -> int:
    return int(part.rpartition(".")[2])


def _call(step: Step, index: int) -> None:
    call, part = talk_of(step).calls[index], _part(step, index)
    tool = step.node.config.tools[call.tool]
    if tool.flow is not None:
        try:
            start_child(step, tool.flow, _inputs(step, tool.flow, call.arguments), part, as_tool=True)
        except EVALUATION_ERRORS as error:
            _answer(step, index, error=step.case.message(str(error)))
    else:
        kind, given = _kind_and_input(tool, call)
        nature = traits.of_mcp_call(tool, call) if tool.mcp else traits.of_skill(step, call.own_name)
        request(step, kind, call.own_name, given, nature, part=part)


def _kind_and_input(tool: Tool, call: Call) -> tuple[str, Any]:
    if tool.mcp is None:
        return "skill", call.arguments
    return "mcp", {"server": tool.mcp, "arguments": call.arguments}


def _show_earlier_call(step: Step, index: int) -> dict[str, Any]:
    """What whoever confirms a call is told of an earlier one, so that the guard need not ask them again."""
    call = talk_of(step).calls[index]
    tool = step.node.config.tools[call.tool]
    kind, given = _kind_and_input(tool, call)
    earlier = earlier_call(step, effects.work_of(step, kind, call.own_name, given), given)
    if earlier is None:
        return {}
    step.case.record(CallEdited(*step.ids, index, replace(call, earlier=earlier.key)))
    return {"earlierArguments": earlier.input["arguments"] if tool.mcp else earlier.input}


def _inputs(step: Step, flow_id: str, arguments: Any) -> Mapping[str, Any]:
    """A model is steered by its user's text, so it can set no more than that user could."""
    declarations = step.case.program.graphs[flow_id].flow.variables
    inputs = by_key(declarations, step.case.keeper.unseal(arguments), "variable")
    for key in inputs:
        if declarations[key].internal:
            raise InvalidInput(f"variable {key!r} is internal, so a tool call cannot supply it")
    return inputs


def _result_text(result: Any) -> str:
    return "null" if result is None else as_text(result)


def _answer(step: Step, index: int, result: Any = None, error: str | None = None) -> None:
    keeper, call = step.case.keeper, talk_of(step).calls[index]
    content = f"Error: {error}" if error is not None else _result_text(keeper.unseal(result))
    step.emit(
        FlowToolCall(
            tool_call_id=call.id,
            tool_name=call.name,
            arguments=call.arguments,
            done=True,
            result=result,
            error=error,
        )
    )
    step.case.record(CallAnswered(*step.ids, index, call.remark + keeper.seal(content)))
