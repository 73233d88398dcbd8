"""Each activity by itself: its `config`, its times, its updates, and the skills and flows that it names."""

import re
from collections.abc import Collection

import msgspec

from trioflow.definition.checks.subject import CoreServices, Entry, Subject
from trioflow.definition.durations import period_ms, seconds
from trioflow.definition.expressions.compiling import is_template
from trioflow.definition.kinds import KINDS, SUB_MODES
from trioflow.definition.reading.documents import Place
from trioflow.definition.structs import ActivityConfig, ActivityDefinition, Duration, Retry, Tool, Update

_CONFIG_FIELDS = {field.encode_name: field.name for field in msgspec.structs.fields(ActivityConfig)}
_EMPTY_CONFIG = ActivityConfig()
_WRITTEN_JSON = re.compile(r"""\s*(?:\{\s*["'}]|\[\s*[\[\]{"])""")
_URL_OPENING = re.compile(r"https?://[^/?#\s]|\{[{%]", re.IGNORECASE)


def check_activities(subject: Subject, services: CoreServices) -> None:
    for entry in subject.entries:
        _check_kind(subject, entry)
        _check_common_keys(subject, entry)
        _check_lists(subject, entry)
        _check_durations(subject, entry)
        _check_callees(subject, services, entry)
        _check_tools(subject, services, entry)
        _check_effect(subject, entry.config_place("effect"), entry.activity.config)
        _check_output_schema(subject, entry)
        _check_request_content(subject, entry)
        url = entry.activity.config.url
        if url and not _URL_OPENING.match(url):
            subject.report(entry.config_place("url"), "a URL starts with http:// or https:// and a host")
        for index, update in enumerate(entry.activity.set):
            _check_update(subject, (*entry.place, "set", index), update)


def _check_kind(subject: Subject, entry: Entry) -> None:
    activity = entry.activity
    if entry.kind is None:
        if activity.type and activity.sub_mode:
            choices = ", ".join(SUB_MODES[activity.type])
            advice = f"choose from {choices}" if choices else "it has none"
            message = f"{activity.sub_mode} is not a sub-mode of {activity.type}; {advice}"
            subject.report((*entry.place, "subMode"), message)
        return
    kind = KINDS[entry.kind]
    for key, field in _CONFIG_FIELDS.items():
        value = getattr(activity.config, field)
        is_absent = value == getattr(_EMPTY_CONFIG, field)
        if key in kind.required and (is_absent or value == ""):
            subject.report(entry.config_place(key), f"{_title(entry)} needs this key, with a value")
        elif not is_absent and key not in kind.required + kind.optional:
            readers = [name for name in SUB_MODES[activity.type] if key in _keys_of(name)]
            advice = (
                f"did you mean `subMode: {readers[0]}`?"
                if readers
                else f"it reads {', '.join(_keys_of(entry.kind)) or 'no config'}"
            )
            subject.report(entry.config_place(key), f"{_title(entry)} does not read this key; {advice}")


def _check_common_keys(subject: Subject, entry: Entry) -> None:
    activity, unread = entry.activity, {}
    if activity.type in ("START", "END") or entry.kind == "PASS":
        unread = {
            "timeout": activity.timeout,
            "estimate": activity.estimate,
            "retry": activity.retry != Retry(),
        }
    elif activity.retry != Retry() and activity.retry.attempts is None and not _retries_anyway(activity):
        subject.report(
            (*entry.place, "retry", "attempts"), "give the number of attempts, or nothing is retried"
        )
    for key in filter(unread.get, unread):
        subject.report((*entry.place, key), f"{_title(entry)} takes no time, so nothing reads this key")
    if activity.type == "END" and activity.split == "ALL":
        subject.report((*entry.place, "split"), "no route leaves an END, so nothing reads this key")


def _retries_anyway(activity: ActivityDefinition) -> bool:
    config = activity.config
    return activity.type == "LLM_AGENT" or (config.delegate_agent, config.source, config.to) != (None,) * 3


def _check_lists(subject: Subject, entry: Entry) -> None:
    """The usual slip is a variable's name without its braces."""
    items, files = entry.activity.config.items, entry.activity.config.files
    if not isinstance(items, list | None) and not (isinstance(items, str) and is_template(items)):
        subject.report(entry.config_place("items"), 'give a list, or an expression such as "{{ orders }}"')
    for link in files if isinstance(files, list) else [] if files is None else [files]:
        if not isinstance(link, str) or not _URL_OPENING.match(link):
            subject.report(
                entry.config_place("files"), 'give URLs, or an expression such as "{{ contract }}"'
            )


def _check_request_content(subject: Subject, entry: Entry) -> None:
    if entry.kind != "HTTP":
        return
    config, at = entry.activity.config, entry.config_place
    given = [key for key in ("json", "form", "body") if getattr(config, key) is not None]
    if len(given) > 1:
        subject.report(at(given[1]), "a request has only one of `json`, `form` and `body`")
    elif given and given != ["json"] and config.method in ("GET", "HEAD"):
        subject.report(at(given[0]), f"a {config.method} has no content; give a `method` such as POST")
    elif isinstance(config.body, dict):
        subject.report(at("body"), "this is text or a file; did you mean `json` or `form`?")
    elif isinstance(config.json, str) and _WRITTEN_JSON.match(config.json):
        subject.report(
            at("json"), "this would be sent as one JSON string; write it as a mapping or a list, not as text"
        )


def _keys_of(kind: str) -> tuple[str, ...]:
    return KINDS[kind].required + KINDS[kind].optional


def _title(entry: Entry) -> str:
    return entry.activity.type + ("" if entry.kind == entry.activity.type else f" {entry.kind}")


def _check_durations(subject: Subject, entry: Entry) -> None:
    activity = entry.activity
    durations: dict[Place, Duration | None] = {
        ("estimate",): activity.estimate,
        ("retry", "backoff"): activity.retry.backoff,
        ("retry", "maxBackoff"): activity.retry.max_backoff,
        ("config", "duration"): None if is_template(activity.config.duration) else activity.config.duration,
    }
    for steps, duration in durations.items():
        if duration is not None:
            with subject.reporting((*entry.place, *steps)):
                seconds(duration)
    for place, period, what in (
        ((*entry.place, "timeout"), activity.timeout, "a time-out"),
        (entry.config_place("every"), activity.config.every, "`every`"),
    ):
        if period is not None and not is_template(period):
            with subject.reporting(place):
                period_ms(period, what)


def _check_callees(subject: Subject, services: CoreServices, entry: Entry) -> None:
    config, at = entry.activity.config, entry.config_place
    subject.require_known(at("model"), "model", config.model, services.models)
    named = {at("tools", index, "skill"): tool.skill for index, tool in enumerate(config.tools)}
    for place, name in {
        at("skill"): config.skill,
        at("source"): config.source,
        at("delegateSkill"): config.delegate_skill,
        **named,
    }.items():
        if name and name in services.skills and (problem := services.skills[name].problem):
            subject.report(place, problem)
    _check_callee(subject, services, at(), config)
    if subject.require_known(at("source"), "skill", config.source, services.skills) and config.source:
        skill = services.skills[config.source]
        _check_input(subject, at(), config, f"skill {config.source!r}", skill.parameters, skill.required, {})


def _check_callee(
    subject: Subject, services: CoreServices, place: Place, written: ActivityConfig | Tool
) -> None:
    """The skill or flow, and the `input` for it. A model gives what a tool's `input` leaves out."""
    if subject.require_known((*place, "skill"), "skill", written.skill, services.skills) and written.skill:
        skill = services.skills[written.skill]
        _check_input(
            subject, place, written, f"skill {written.skill!r}", skill.parameters, skill.required, {}
        )
    if subject.require_known((*place, "flow"), "flow", written.flow, services.flows) and written.flow:
        variables = services.flows[written.flow].variables
        required = [key for key, each in variables.items() if each.required and each.default is None]
        labels = {each.label: key for key, each in variables.items() if each.label}
        _check_input(
            subject, place, written, f"flow {written.flow!r}", {*variables, *labels}, required, labels
        )


def _check_input(
    subject: Subject,
    owner: Place,
    written: ActivityConfig | Tool,
    callee: str,
    accepted: Collection[str] | None,
    required: Collection[str],
    keys_by_label: dict[str, str],
) -> None:
    place = (*owner, "input")
    given = set()
    for key in written.input:
        given |= {key, keys_by_label.get(key)}
        if accepted is not None and key not in accepted:
            given.add(subject.document.report_unknown((*place, key), f"input of {callee}:", key, accepted))
    if isinstance(written, ActivityConfig) and (missing := sorted(set(required) - given)):
        subject.report(place, f"{callee} needs the input {', '.join(map(repr, missing))}")


def _check_tools(subject: Subject, services: CoreServices, entry: Entry) -> None:
    names = []
    for index, tool in enumerate(entry.activity.config.tools):
        place = entry.config_place("tools", index)
        if [tool.skill, tool.flow, tool.mcp].count(None) != 2:
            subject.report(place, "a tool names exactly one of `skill`, `flow` and `mcp`")
        if tool.tool is not None and tool.mcp is None:
            subject.report((*place, "tool"), "this picks a tool of an MCP server, so it needs `mcp`")
        for key in ("idempotent", "effect"):
            if tool.flow is not None and getattr(tool, key) is not None:
                subject.report((*place, key), "a flow's own activities say this, so nothing reads it here")
        _check_effect(subject, (*place, "effect"), tool)
        _check_callee(subject, services, place, tool)
        subject.require_known((*place, "mcp"), "MCP server", tool.mcp, services.mcp_servers)
        names.append(tool.skill or tool.flow or f"{tool.mcp}/{tool.tool or '*'}")
    subject.require_distinct(entry.config_place("tools"), "tool", names)


def _check_effect(subject: Subject, place: Place, written: ActivityConfig | Tool) -> None:
    if written.effect is False and written.idempotent is False:
        subject.report(place, "work that is no effect simply runs again, which `idempotent: false` forbids")


def _check_output_schema(subject: Subject, entry: Entry) -> None:
    schema = entry.activity.config.output_schema
    if schema is None:
        return
    from trioflow.definition.json_schema import faults_of

    for path, message in faults_of(schema):
        subject.report(entry.config_place("outputSchema", *path), message)


def _check_update(subject: Subject, place: Place, update: Update) -> None:
    if (update.variable is None) == (update.output is None):
        subject.report(place, "an update names exactly one of `variable` and `output`")
    subject.require_known((*place, "variable"), "variable", update.variable, subject.flow.variables)
    if update.output is not None:
        activity_id, _, key = update.output.partition(".")
        if key:
            subject.require_known((*place, "output"), "activity", activity_id, subject.by_id)
        else:
            subject.report((*place, "output"), "write this as activityId.key")
    if update.op in ("negate", "clear") and update.value is not None:
        subject.report((*place, "value"), f"`{update.op}` takes no value")
    elif update.op not in ("negate", "clear", "assign") and update.value is None:
        subject.report((*place, "value"), f"`{update.op}` needs a value")
