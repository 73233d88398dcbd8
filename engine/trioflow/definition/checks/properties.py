"""A flow's `properties`: each has one form, and every name in it must exist, or it could never fail."""

from collections.abc import Collection, Iterator, Mapping
from typing import get_args

import msgspec

from trioflow.definition.checks.mentions import Checker, Site
from trioflow.definition.checks.subject import CoreServices, Subject
from trioflow.definition.expressions.compiling import SYSTEM_NAMES, ExpressionError, mentions_in, names_in
from trioflow.definition.kinds import kind_name
from trioflow.definition.reading.documents import Place
from trioflow.definition.structs import FlowDefinition, ReasonCode, TaskOperation

STORY_NAMES = ("inputs", "variables", "outputs", "effects", "escalations", "operations")
"""In scope in every property."""
END_NAMES = ("status", "result", "error", *STORY_NAMES)
READS_NOTHING = "this condition reads no value, so it checks nothing; is there a second pair of quotes?"
_FORMS = {"before": "holds", "atEnd": None, "sometimes": None, "atMostOnce": None, "mayEscalate": "reason"}
_ENDINGS = ("completed", "failed", "terminated")
_LISTED = {
    "escalations": ("reason code", get_args(ReasonCode)),
    "operations": ("operation", (*get_args(TaskOperation), "INTERVENE_EXCEPTION")),
}


def check_properties(subject: Subject, services: CoreServices) -> None:
    if not subject.flow.properties:
        return
    max_chars, effects = services.limits.expression_chars, effect_names(subject.flow, services.flows)
    at_start = Checker(subject, max_chars, {*subject.flow.variables, *SYSTEM_NAMES, "returned", *STORY_NAMES})
    at_end = Checker(subject, max_chars, END_NAMES)
    for index, each in enumerate(subject.flow.properties):
        place, written = ("properties", index), msgspec.to_builtins(each)
        if not _has_one_form(subject, place, written):
            continue
        for key, text in written.items():
            if key in ("before", "atMostOnce", "mayEscalate"):
                subject.require_known((*place, key), "activity", text, subject.by_id)
            elif key != "reason":
                checker = at_start if key == "holds" else at_end
                checker.check(Site((*place, key), text, "condition"), (*place, key), text)
                if is_constant(text):
                    subject.report((*place, key), READS_NOTHING)
                own = subject.flow.variables if key == "holds" else ()
                for named in story_names(text, subject.flow, effects, own):
                    subject.require_known((*place, key), *named)


def _has_one_form(subject: Subject, place: Place, written: Mapping[str, str]) -> bool:
    forms = [key for key in written if key in _FORMS]
    if len(forms) != 1:
        if not any(subject.document.is_faulty((*place, key)) for key in _FORMS):
            subject.report(place, f"a property has exactly one of {', '.join(_FORMS)}")
        return False
    partner = _FORMS[forms[0]]
    for key in written.keys() - {forms[0], partner}:
        subject.report((*place, key), f"this means nothing beside `{forms[0]}`")
    if partner is not None and partner not in written:
        subject.report((*place, partner), f"`{forms[0]}` needs `{partner}`")
    return True


def is_constant(condition: str) -> bool:
    """As when a second pair of quotes has made it a text. A bare `true` or `false` is meant."""
    try:
        return not names_in(condition, "condition") and condition.strip().lower() not in ("true", "false")
    except ExpressionError:
        return False


def story_names(
    text: str, flow: FlowDefinition, effects: Collection[str] | None, hidden: Collection[str] = ()
) -> Iterator[tuple[str, str, Collection[str] | None]]:
    """Each name that a condition takes from a story: what it names, the name, and those that exist.

    `hidden` are the variables that are in scope, and so come before a name of the story.
    """
    try:
        mentions = mentions_in(text, "condition")
    except ExpressionError:
        return
    keys = {
        "inputs": ("input", flow.variables),
        "variables": ("variable", flow.variables),
        "effects": ("effect", effects),
    }
    for name, *rest in mentions.paths:
        if rest and name in keys and name not in hidden:
            yield keys[name][0], rest[0], keys[name][1]
    for path, constant in mentions.comparisons:
        if path == ("status",) and "status" not in hidden:
            yield "status at an end:", str(constant), _ENDINGS
    if any(path[0] in _LISTED for path in mentions.paths):
        from trioflow.definition.expressions.sandbox import sought_in

        for name, constant in sought_in(text):
            if name in _LISTED and name not in hidden:
                yield _LISTED[name][0], str(constant), _LISTED[name][1]


def effect_names(flow: FlowDefinition, flows: Mapping[str, FlowDefinition]) -> set[str] | None:
    """The keys of `effects`, children's included. None if only an MCP server knows some of them."""
    names: set[str | None] = set()
    seen, unvisited = {flow.id}, list(flow.activities)
    while unvisited:
        config = (activity := unvisited.pop()).config
        if any(tool.mcp and not tool.tool for tool in config.tools):
            return None
        names |= {config.skill, config.delegate_skill, *(tool.skill or tool.tool for tool in config.tools)}
        if kind_name(activity) == "HTTP":
            names.add(activity.id)
        unvisited += config.activities
        for callee in (config.flow, *(tool.flow for tool in config.tools)):
            if callee is not None and callee in flows and callee not in seen:
                seen.add(callee)
                unvisited += flows[callee].activities
    return set(filter(None, names))
