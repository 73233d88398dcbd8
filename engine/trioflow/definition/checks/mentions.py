"""Conditions and templates: each must compile, and may name only what is in scope where it stands."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from trioflow.definition.checks.subject import CoreServices, Entry, Subject
from trioflow.definition.expressions.compiling import (
    SYSTEM_NAMES,
    ExpressionError,
    Form,
    KeyPath,
    is_template,
    mentions_in,
    strings_in,
)
from trioflow.definition.kinds import KINDS, actions_of
from trioflow.definition.reading.documents import Place
from trioflow.definition.structs import Tool

_TEMPLATED_KEYS = (
    "output", "message", "headers", "query", "json", "system", "prompt", "files", "assignees", "items",
    "event", "senders", "duration", "form", "body", "every", "payload", "to",
)  # fmt: skip
_CHILD_NAMES: dict[str | None, tuple[str, ...]] = {"EACH": ("item", "index"), "LOOP": ("last", "index")}
_WHERE_IN_SCOPE = {
    "output": "an activity's `set` and its routes; elsewhere write outputs.ACTIVITY",
    "error": "the `when` of an onError route; behind that route write errors.ACTIVITY",
    "payload": "a `filter`",
    "arguments": "a tool's `confirm`",
    "item": "the `input` of an EACH",
    "last": "the `input` and `until` of a LOOP",
    "index": "the `input` of an EACH or a LOOP, and in `until`",
}
_FIXED_KEYS = {"error": ("message", "type"), "returned": ("from", "by", "comment", "output")}


class Site(NamedTuple):
    """A place that holds expressions."""

    place: Place
    value: Any
    form: Form = "template"
    local_names: tuple[str, ...] = ()
    owner: Entry | None = None
    """Whose output `output` is."""
    arguments: Collection[str] | None = None
    """The keys of `arguments`, if they are known."""


def check_expressions(subject: Subject, services: CoreServices) -> None:
    checker = Checker(subject, services.limits.expression_chars)
    for site in _sites(subject, services):
        for place, text in strings_in(site.value, site.place):
            if site.form == "condition" or is_template(text):
                checker.check(site, place, text)
    for entry in subject.entries:
        if entry.kind == "CHOICE" and checker.saw_everything and not checker.reads_answer(entry.activity.id):
            subject.report(
                entry.place,
                "nothing reads the answer to this CHOICE, so every action would do the same; "
                f'give a route `when: output.action == "{"".join(entry.activity.config.actions[:1])}"`',
            )


def _arguments_of(tool: Tool, services: CoreServices) -> Collection[str] | None:
    if tool.skill and tool.skill in services.skills:
        return services.skills[tool.skill].parameters
    return services.flows[tool.flow].variables if tool.flow and tool.flow in services.flows else None


def _sites(subject: Subject, services: CoreServices) -> Iterator[Site]:
    yield Site(("guards", "assignees"), subject.flow.guards.assignees)
    for entry in subject.entries:
        config, at = entry.activity.config, entry.config_place
        for key in _TEMPLATED_KEYS:
            yield Site(at(key), getattr(config, key))
        child_names = _CHILD_NAMES.get(entry.kind, ())
        yield Site(at("input"), config.input, "template", child_names)
        if entry.activity.type == "AGENT_EVENT":
            yield Site(at("until"), config.until)
        else:
            yield Site(at("until"), config.until, "condition", _CHILD_NAMES["LOOP"])
        yield Site((*entry.place, "timeout"), entry.activity.timeout)
        yield Site(at("filter"), config.filter, "condition", ("payload",))
        yield Site(at("url"), config.url, "url")
        for index, tool in enumerate(config.tools):
            yield Site(at("tools", index, "input"), tool.input)
            if isinstance(tool.confirm, str):
                known = _arguments_of(tool, services)
                yield Site(
                    at("tools", index, "confirm"), tool.confirm, "condition", ("arguments",), None, known
                )
        yield Site(at("default", "data"), config.default and config.default.data)
        for index, update in enumerate(entry.activity.set):
            yield Site((*entry.place, "set", index, "value"), update.value, "template", ("output",), entry)
    for level in subject.levels:
        for place, route in level.routes:
            local_names = ("error",) if route.on_error else ("output",)
            yield Site(
                (*place, "when"), route.when, "condition", local_names, subject.by_id.get(route.source)
            )


class Checker:
    def __init__(self, subject: Subject, max_chars: int, names: Collection[str] | None = None) -> None:
        """`names` replace those that are in scope everywhere in a flow."""
        self._subject = subject
        self._max_chars = max_chars
        self._names = names or {*subject.flow.variables, *SYSTEM_NAMES, "outputs", "errors", "returned"}
        self._rewritten = {update.output for entry in subject.entries for update in entry.activity.set}
        self._outputs_read: set[KeyPath] = set()
        self.saw_everything = True
        """False once an expression has a problem, since it might have been meant to read an answer."""

    def reads_answer(self, activity_id: str) -> bool:
        return not self._outputs_read.isdisjoint([(), (activity_id,), (activity_id, "action")])

    def check(self, site: Site, place: Place, text: str) -> None:
        problem_count = len(self._subject.document.problems)
        try:
            self._require_short(text, site.form)
            mentions = mentions_in(text, site.form)
        except ExpressionError as error:
            self._subject.report(place, str(error))
        else:
            for path in mentions.paths:
                self._check_path(site, place, path)
            for path, constant in mentions.comparisons:
                self._check_comparison(site, place, path, constant)
        self.saw_everything &= len(self._subject.document.problems) == problem_count

    def _require_short(self, text: str, form: Form) -> None:
        if len(text) > self._max_chars:
            from trioflow.definition.expressions.sandbox import longest_expression_chars

            if form == "condition" or longest_expression_chars(text) > self._max_chars:
                raise ExpressionError(
                    f"an expression is longer than the limit of {self._max_chars:,} characters"
                )

    def _check_path(self, site: Site, place: Place, path: KeyPath) -> None:
        subject, name = self._subject, path[0]
        if name in site.local_names and name in subject.flow.variables:
            subject.report(place, f"{name!r} has its own meaning here and hides the variable; rename that")
        elif name not in site.local_names and name not in self._names:
            if name in _WHERE_IN_SCOPE:
                subject.report(place, f"{name!r} is in scope only in {_WHERE_IN_SCOPE[name]}")
            elif name in subject.flow.variables:
                subject.report(place, f"{name!r} is a variable; here write variables.{name}")
            elif name in subject.by_id:
                subject.report(place, f"{name!r} is an activity; write outputs.{name} for its output")
            else:
                subject.document.report_unknown(place, "variable", name, {*self._names, *site.local_names})
        elif name == "arguments" and len(path) > 1:
            subject.require_known(place, "argument", path[1], site.arguments)
        elif name in _FIXED_KEYS and len(path) > 1:
            subject.require_known(place, f"key of {name}:", path[1], _FIXED_KEYS[name])
        elif name == "errors" and name not in subject.flow.variables and len(path) > 1:
            if subject.require_known(place, "activity", path[1], subject.by_id) and len(path) > 2:
                subject.require_known(place, "key of an error:", path[2], _FIXED_KEYS["error"])
        elif (read := _output_path(site, path)) is not None:
            self._outputs_read.add(read[:2])
            if read and subject.require_known(place, "activity", read[0], subject.by_id):
                self._check_output_keys(place, subject.by_id[read[0]], read[1:])

    def _check_output_keys(self, place: Place, entry: Entry, keys: KeyPath) -> None:
        if entry.kind is None or not keys or f"{entry.activity.id}.{keys[0]}" in self._rewritten:
            return
        self._subject.require_known(place, "key of the output:", keys[0], KINDS[entry.kind].output_keys)
        if entry.kind == "FORM" and keys[0] == "data" and len(keys) > 1:
            self._subject.require_known(place, "field", keys[1], entry.activity.config.fields)

    def _check_comparison(self, site: Site, place: Place, path: KeyPath, constant: Any) -> None:
        read = _output_path(site, path) or ()
        if len(read) != 2 or read[0] not in self._subject.by_id or ".".join(read) in self._rewritten:
            return
        activity = self._subject.by_id[read[0]].activity
        choices = {"action": actions_of(activity), "intent": tuple(activity.config.intents)}.get(read[1])
        if choices and isinstance(constant, str):
            self._subject.require_known(place, read[1], constant, choices)
        elif choices and constant is not None:
            self._subject.report(
                place, f"an {read[1]} is text, so put quotes around what it is compared with"
            )


def _output_path(site: Site, path: KeyPath) -> KeyPath | None:
    """The activity's id and the keys that follow, if the path reads an output."""
    if path[0] == "output" and site.owner is not None:
        return (site.owner.activity.id, *path[1:])
    return path[1:] if path[0] == "outputs" else None
