"""HUMAN: a task for a person, who may hand it to a skill or a model."""

from typing import Any

import msgspec

from trioflow.core.flow.routes import complete
from trioflow.core.kinds.base import Behaviour
from trioflow.core.kinds.model_turns import (
    ROUNDS_FOR_ONE_ANSWER,
    ask,
    begin_conversation,
    conversation_of,
    take_turn,
)
from trioflow.core.people.tasks import assignees_of, open_task
from trioflow.core.run_context import RunContext
from trioflow.core.state.callers import Caller
from trioflow.core.state.jobs import Failure, Job
from trioflow.core.state.tasks import Task, Trip
from trioflow.core.work import traits
from trioflow.core.work.jobs import request
from trioflow.definition.expressions.values import as_text
from trioflow.definition.kinds import actions_of, fields_of
from trioflow.definition.schemas import variables_schema
from trioflow.errors import InvalidInput, Refused
from trioflow.variables import plain

AUTOMATIC = "auto"


def checked_action(action: Any, actions: tuple[str, ...]) -> str | None:
    if action is None and len(actions) < 2:
        return actions[0] if actions else None
    if action not in actions:
        choices = f"one of {', '.join(actions)}" if actions else "left out, since this task has no actions"
        raise InvalidInput(f"`action` must be {choices}.", code="invalid_answer")
    return str(action)


def answer_of(ctx: RunContext, action: Any, data: Any, by: str) -> dict[str, Any]:
    """The run's output in its stored form, or a refusal. This changes no state."""
    action = checked_action(action, actions_of(ctx.node.definition))
    if not isinstance(data, dict | None):
        raise InvalidInput("`data` must be an object.", code="invalid_answer")
    given = plain(data or {}, ctx.decision.services.limits.value_bytes)
    form = ctx.decision.variables(ctx.instance).check_form(fields_of(ctx.node.definition, action), given, by)
    return {"action": action, "data": form, "by": by}


def audit(ctx: RunContext, what: str, by: Caller | str | None, action: str | None = None) -> None:
    """Write to the audit list of the group around a task."""
    if (group := ctx.group_run()) is not None and ctx.node.group is not None:
        strategy = ctx.node.group.config.human_strategy
        entry = {
            "activityId": ctx.node.id,
            "humanStrategy": strategy,
            "event": what,
            **(by.credit if isinstance(by, Caller) else {"by": by}),
            "action": action,
        }
        ctx.other(group).note(audit={**entry, "at": ctx.decision.now_ms})


def _task_of(ctx: RunContext) -> Task:
    assert ctx.run.task is not None
    return ctx.run.task


class Human(Behaviour):
    has_deadline = True

    def begin(self, ctx: RunContext) -> None:
        node, config = ctx.node, ctx.node.config
        if node.group is not None and node.group.config.human_strategy == "AUTO_HANDLE":
            default = ctx.render("default")
            assert isinstance(default, dict)
            output = answer_of(ctx, default.get("action"), default.get("data"), AUTOMATIC)
            audit(ctx, "AUTO_HANDLED", AUTOMATIC, output["action"])
            complete(ctx, output)
            return
        shown = {
            "prompt": ctx.decision.stored(as_text(ctx.render("prompt"))),
            "actions": list(actions_of(node.definition)),
            "fields": msgspec.to_builtins(config.fields),
            "specialTargets": list(config.special_targets),
        }
        if config.actions_without_data:
            shown["actionsWithoutData"] = list(config.actions_without_data)
        open_task(ctx, node.kind, shown, assignees_of(ctx))
        audit(ctx, "OPENED", None)

    def delegate_to_skill(self, ctx: RunContext, comment: str | None) -> None:
        task, name = _task_of(ctx), ctx.node.config.delegate_skill
        assert name is not None
        offered = {key: task.config[key] for key in ("prompt", "actions", "fields")} | {"comment": comment}
        skill = ctx.decision.services.skills.get(name)
        taken = None if skill is None else skill.parameters
        arguments = {key: value for key, value in offered.items() if taken is None or key in taken}
        request(ctx, "skill", name, arguments, traits.of_skill(ctx, name), part=f"delegate{task.id}")

    def delegate_to_model(self, ctx: RunContext, instruction: str | None) -> None:
        config, agent = ctx.node.config, ctx.node.config.delegate_agent
        assert agent is not None
        properties: dict[str, Any] = {}
        if actions := actions_of(ctx.node.definition):
            properties["action"] = {"type": "string", "enum": list(actions)}
        if config.fields:
            properties["data"] = variables_schema(config.fields)
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        parts = ctx.decision.secrets.unseal([_task_of(ctx).config["prompt"], instruction])
        system = [agent.system, "A person has asked you to answer this task in their place."]
        begin_conversation(ctx, agent.model, system, "\n\n".join(filter(None, parts)), schema, [])
        ask(ctx)

    def job_done(self, ctx: RunContext, job: Job, output: Any) -> None:
        if job.kind == "model":
            result = take_turn(ctx, output)
            if result.miss is not None and conversation_of(ctx).rounds < ROUNDS_FOR_ONE_ANSWER:
                ask(ctx)
                return
            output = result.data
        by = f"{'agent' if job.kind == 'model' else 'skill'}:{job.name or 'default'}"
        given = ctx.decision.secrets.unseal({"action": output} if isinstance(output, str) else output)
        try:
            if not isinstance(given, dict) or not given.keys() & {"action", "data"}:
                raise InvalidInput("it must be an action, or an object with `action` and `data`.")
            # Only a person's answer can bring a new upload, whose owner the runtime has checked.
            ctx.decision.variables(ctx.instance).require_known_files(
                ctx.node.config.fields, given.get("data")
            )
            answer = answer_of(ctx, given.get("action"), given.get("data"), by)
        except Refused as error:
            self._come_back(ctx, f"The delegate's answer does not fit: {error}")
            return
        ctx.note({"by": by})
        audit(ctx, "SEND", by, answer["action"])
        complete(ctx, answer)

    def job_failed(self, ctx: RunContext, job: Job, failure: Failure) -> None:
        self._come_back(ctx, f"The delegate failed: {failure.message}")

    def job_in_doubt(self, ctx: RunContext, cause: Trip) -> None:
        self._come_back(ctx, "The delegate was interrupted, and may or may not have had its effect.")

    def _come_back(self, ctx: RunContext, reason: str) -> None:
        task, reason = _task_of(ctx), ctx.decision.message(reason)
        ctx.note(failedDelegations={"error": reason, "at": ctx.decision.now_ms})
        open_task(ctx, task.mode, {**task.config, "notice": reason}, task.assignees)
