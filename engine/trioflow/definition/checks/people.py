"""Human tasks: who may act, what each operation needs, and the default answer."""

from msgspec.structs import replace

from trioflow.definition.checks.subject import CoreServices, Entry, Subject
from trioflow.definition.expressions.compiling import is_template
from trioflow.definition.kinds import actions_of, fields_of
from trioflow.definition.structs import Answer
from trioflow.errors import InvalidInput

_GIVEN_TO_A_DELEGATE = ("prompt", "actions", "fields", "comment")


def check_human_tasks(subject: Subject, services: CoreServices) -> None:
    subject.require_distinct(("guards", "assignees"), "assignee", subject.flow.guards.assignees)
    if not subject.flow.guards.assignees:
        subject.report(("guards", "assignees"), "name someone to answer escalations, or remove the key")
    for entry in subject.entries:
        config, at = entry.activity.config, entry.config_place
        subject.require_distinct(at("assignees"), "assignee", config.assignees)
        subject.require_distinct(at("senders"), "sender", config.senders)
        if entry.activity.type != "HUMAN" or entry.kind is None:
            continue
        subject.require_distinct(at("actions"), "action", config.actions)
        for index, action in enumerate(config.actions_without_data):
            subject.require_known(at("actionsWithoutData", index), "action", action, config.actions)
        _check_operations(subject, services, entry)
        if config.default is not None:
            _check_default_answer(subject, services, entry, config.default)
        elif entry.group is not None and entry.group.config.human_strategy == "AUTO_HANDLE":
            subject.report(
                at("default"), f"the group {entry.group.id!r} is AUTO_HANDLE, so give a default answer"
            )


def _check_operations(subject: Subject, services: CoreServices, entry: Entry) -> None:
    config, at = entry.activity.config, entry.config_place
    needs = {
        "SPECIAL_SEND": ("specialTargets", bool(config.special_targets)),
        "DELEGATE_H2A": ("delegateAgent", config.delegate_agent is not None),
        "DELEGATE_H2T": ("delegateSkill", config.delegate_skill is not None),
    }
    for operation, (key, is_given) in needs.items():
        if operation in config.operations and not is_given:
            subject.report(at(key), f"the operation {operation} needs this key")
        elif is_given and operation not in config.operations:
            subject.report(at("operations"), f"list {operation} here, or nothing reads `{key}`")
    name = config.delegate_skill
    is_known = subject.require_known(at("delegateSkill"), "skill", name, services.skills)
    if name and is_known and (missing := services.skills[name].required.difference(_GIVEN_TO_A_DELEGATE)):
        needed, given = ", ".join(sorted(missing)), ", ".join(_GIVEN_TO_A_DELEGATE)
        subject.report(at("delegateSkill"), f"it needs {needed}, and a delegate gets only {given}")
    if config.delegate_agent is not None:
        model = config.delegate_agent.model
        subject.require_known(at("delegateAgent", "model"), "model", model, services.models)


def _check_default_answer(subject: Subject, services: CoreServices, entry: Entry, answer: Answer) -> None:
    place = entry.config_place("default")
    actions, fields = actions_of(entry.activity), fields_of(entry.activity, answer.action)
    subject.require_known((*place, "action"), "action", answer.action, actions)
    if answer.action is None and len(actions) > 1:
        subject.report((*place, "action"), f"choose one of {', '.join(actions)}")
    for key, value in answer.data.items():
        is_known = subject.require_known((*place, "data", key), "field", key, fields)
        if is_known and services.check_default is not None and not is_template(value):
            try:
                services.check_default(key, replace(fields[key], default=value))
            except InvalidInput as error:
                subject.report((*place, "data", key), str(error))
    for key, field in fields.items():
        if field.required and field.default is None and answer.data.get(key) is None:
            subject.report((*place, "data", key), "this field is required, so the default answer needs it")
