"""What an AGENT_EVENT's keys mean together, and the flow's schedule."""

from msgspec.structs import replace

from trioflow.definition.checks.subject import CoreServices, Entry, Subject
from trioflow.definition.dates import moment_ms, next_cron_ms, zone_of
from trioflow.definition.expressions.compiling import is_template
from trioflow.definition.kinds import is_broadcast


def check_agent_events(subject: Subject, services: CoreServices) -> None:
    for entry in subject.entries:
        config, at = entry.activity.config, entry.config_place
        if entry.kind == "TIMER":
            _check_timer(subject, entry)
        elif entry.kind == "EMIT":
            if config.to is not None and not (is_broadcast(config.to) or is_template(config.to)):
                subject.report(
                    at("to"), 'give ALL, or an instance\'s id by an expression such as "{{ order }}"'
                )
        elif entry.kind in ("WAIT", "LISTEN"):
            if config.source is None and config.input:
                subject.report(at("input"), "this is given to a source, so it needs `source`")
            skill = services.skills.get(config.source or "")
            if skill is not None and skill.context_parameter is None:
                subject.report(
                    at("source"), "a source delivers with ctx.signal, so it needs a parameter `ctx`"
                )


def _check_timer(subject: Subject, entry: Entry) -> None:
    config, at = entry.activity.config, entry.config_place
    if config.every is None and config.duration is not None and config.until is not None:
        subject.report(at("until"), "a TIMER has `duration` or `until`, not both, unless it has `every`")
    elif not any(
        getattr(config, key) is not None or subject.document.is_faulty(at(key))
        for key in ("duration", "until", "every")
    ):
        subject.report(at("duration"), "AGENT_EVENT TIMER needs this key, or `until` or `every`")
    if config.until is not None and not is_template(config.until):
        with subject.reporting(at("until")):
            moment_ms(config.until, None)


def check_schedule(subject: Subject, services: CoreServices) -> None:
    if (schedule := subject.flow.schedule) is None:
        return
    with subject.reporting(("schedule", "timezone")):
        zone_of(schedule.timezone)
    with subject.reporting(("schedule", "cron")):
        if next_cron_ms(schedule.cron, "UTC", 0) is None:
            subject.report(("schedule", "cron"), "no date ever fits this line")
    declared, place = subject.flow.variables, ("schedule", "variables")
    for key, value in schedule.variables.items():
        if subject.require_known((*place, key), "variable", key, declared) and services.check_default:
            with subject.reporting((*place, key)):
                services.check_default(key, replace(declared[key], default=value))
    for key, variable in declared.items():
        if variable.required and variable.default is None and schedule.variables.get(key) is None:
            subject.report(place, f"the flow needs the variable {key!r}, so its schedule must give it")
