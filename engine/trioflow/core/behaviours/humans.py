"""HUMAN: a task for a person, who may hand it to a skill or a model."""

from typing import Any

import msgspec

from trioflow.core import traits
from trioflow.core.behaviours.base import Behaviour
from trioflow.core.behaviours.talking import ROUNDS_FOR_ONE_ANSWER, ask, begin_talk, take_turn, talk_of
from trioflow.core.jobs import request
from trioflow.core.routing import complete
from trioflow.core.state import Caller, Failure, Job, Task, Trip
from trioflow.core.step import Step
from trioflow.core.tasks import assignees_of, open_task
from trioflow.definition.kinds import actions_of
from trioflow.definition.schemas import variables_schema
from trioflow.definition.values import as_text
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


def answer_of(step: Step, action: Any, data: Any, by: str) -> dict[str, Any]:
    """The run's output in its stored form, or a refusal. This changes no state."""
    action = checked_action(action, actions_of(step.node.definition))
    if not isinstance(data, dict | None):
        raise InvalidInput("`data` must be an object.", code="invalid_answer")
    given = plain(data or {}, step.case.surroundings.limits.value_bytes)
    form = step.case.variables(step.instance).check_form(step.node.config.fields, given, by)
    return {"action": action, "data": form, "by": by}


def audit(step: Step, what: str, by: Caller | str | None, action: str | None = None) -> None:
    """Write to the audit list of the group around a task."""
    if (group := step.group_run()) is not None and step.node.group is not None:
        strategy = step.node.group.config.human_strategy
        entry = {
            "activityId": step.node.id,
            "humanStrategy": strategy,
            "event": what,
            **(by.credit if isinstance(by, Caller) else {"by": by}),
            "action": action,
        }
        step.other(group).note(audit={**entry, "at": step.case.now_ms})


def _task_of(step: Step) -> Task:
    assert step.run.task is not None
    return step.run.task


class Human(Behaviour):
    has_deadline = True

    def begin(self, step: Step) -> None:
        node, config = step.node, step.node.config
        if node.group is not None and node.group.config.human_strategy == "AUTO_HANDLE":
            default = step.render("default")
            output = answer_of(step, default.get("action"), default.get("data"), AUTOMATIC)
            audit(step, "AUTO_HANDLED", AUTOMATIC, output["action"])
            complete(step, output)
            return
        shown = {
            "prompt": step.case.stored(as_text(step.render("prompt"))),
            "actions": list(actions_of(node.definition)),
            "fields": msgspec.to_builtins(config.fields),
            "specialTargets": list(config.special_targets),
        }
        open_task(step, node.kind, shown, assignees_of(step))
        audit(step, "OPENED", None)

    def delegate_to_skill(self, step: Step, comment: str | None) -> None:
        task, name = _task_of(step), step.node.config.delegate_skill
        assert name is not None
        offered = {key: task.config[key] for key in ("prompt", "actions", "fields")} | {"comment": comment}
        skill = step.case.surroundings.skills.get(name)
        taken = None if skill is None else skill.parameters
        arguments = {key: value for key, value in offered.items() if taken is None or key in taken}
        request(step, "skill", name, arguments, traits.of_skill(step, name), part=f"delegate{task.id}")

    def delegate_to_model(self, step: Step, instruction: str | None) -> None:
        config, agent = step.node.config, step.node.config.delegate_agent
        assert agent is not None
        properties: dict[str, Any] = {}
        if actions := actions_of(step.node.definition):
            properties["action"] = {"type": "string", "enum": list(actions)}
        if config.fields:
            properties["data"] = variables_schema(config.fields)
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        parts = step.case.keeper.unseal([_task_of(step).config["prompt"], instruction])
        system = [agent.system, "A person has asked you to answer this task in their place."]
        begin_talk(step, agent.model, system, "\n\n".join(filter(None, parts)), schema, [])
        ask(step)

    def job_done(self, step: Step, job: Job, output: Any) -> None:
        if job.kind == "model":
            result = take_turn(step, output)
            if result.miss is not None and talk_of(step).rounds < ROUNDS_FOR_ONE_ANSWER:
                ask(step)
                return
            output = result.data
        by = f"{'agent' if job.kind == 'model' else 'skill'}:{job.name or 'default'}"
        given = step.case.keeper.unseal({"action": output} if isinstance(output, str) else output)
        try:
            if not isinstance(given, dict) or not given.keys() & {"action", "data"}:
                raise InvalidInput("it must be an action, or an object with `action` and `data`.")
            # Only a person's answer can bring a new upload, whose owner the runtime has checked.
            step.case.variables(step.instance).require_known_files(step.node.config.fields, given.get("data"))
            answer = answer_of(step, given.get("action"), given.get("data"), by)
        except Refused as error:
            self._come_back(step, f"The delegate's answer does not fit: {error}")
            return
        step.note({"by": by})
        audit(step, "SEND", by, answer["action"])
        complete(step, answer)

    def job_failed(self, step: Step, job: Job, failure: Failure) -> None:
        self._come_back(step, f"The delegate failed: {failure.message}")

    def job_in_doubt(self, step: Step, cause: Trip) -> None:
        self._come_back(step, "The delegate was interrupted, and may or may not have had its effect.")

    def _come_back(self, step: Step, reason: str) -> None:
        task, reason = _task_of(step), step.case.message(reason)
        step.note(failedDelegations={"error": reason, "at": step.case.now_ms})
        open_task(step, task.mode, {**task.config, "notice": reason}, task.assignees)
