"""The names that a flow brings in: ids, variables, form fields and scenes."""

from collections.abc import Mapping
from unicodedata import normalize

from trioflow.definition.checks.subject import CoreServices, Subject
from trioflow.definition.expressions.compiling import KEYWORDS, SYSTEM_NAMES
from trioflow.definition.reading.documents import Place
from trioflow.definition.structs import MESSAGE_VARIABLE, Meta, VariableDefinition
from trioflow.errors import InvalidInput

_RESERVED_NAMES = KEYWORDS | {*SYSTEM_NAMES, "output", "outputs", "error", "returned"}
_MAX_ID_CHARS = 128


def check_declarations(subject: Subject, services: CoreServices) -> None:
    flow = subject.flow
    _check_id(subject, ("id",), flow.id, forbidden="/\\")
    by_normal_form: dict[str, str] = {}
    for key in flow.variables:
        # Python, which expressions are compiled to, takes a full-width letter and a plain one for the same.
        if (first_key := by_normal_form.setdefault(normalize("NFKC", key), key)) != key:
            subject.report(("variables", key), f"expressions could not tell this name from {first_key!r}")
        if key in _RESERVED_NAMES:
            subject.report(("variables", key), f"{key!r} has a meaning in expressions; choose another name")
        elif not key.isidentifier():
            subject.report(
                ("variables", key),
                "a variable's name is letters, digits and _, with no digit first; use `label` for other text",
            )
    _check_variables(subject, services, ("variables",), flow.variables)
    _check_chat(subject)
    _check_displays(subject, services, (), flow.event_display_configs)
    for entry in subject.entries:
        activity, config = entry.activity, entry.activity.config
        _check_id(subject, (*entry.place, "id"), activity.id)
        first = subject.by_id.get(activity.id, entry)
        if first is not entry:
            line = subject.document.lines.get(first.place)
            where = f", first on line {line}" if line else ""
            subject.report((*entry.place, "id"), f"duplicate id {activity.id!r}{where}")
        _check_variables(subject, services, entry.config_place("fields"), config.fields)
        for key, field in config.fields.items():
            given = {"merge": field.merge, "internal": field.internal, "scope": field.scope != "turn"}
            for unread in filter(given.get, given):
                subject.report(
                    entry.config_place("fields", key, unread), "nothing reads this in a form's field"
                )
        _check_displays(subject, services, entry.place, activity.event_display_configs)
        if config.scene is not None:
            _check_id(subject, entry.config_place("scene"), config.scene)
            for step in (*config.scene_events, *(inner.id for inner in config.activities)):
                if (name := f"flow_{config.scene}_{step}") in (services.event_names or ()):
                    subject.report(
                        entry.config_place("scene"), f"{name} is the engine's own event; rename it"
                    )
        elif config.scene_events:
            subject.report(entry.config_place("scene"), "`sceneEvents` needs a scene")
        for index, step in enumerate(config.scene_events):
            _check_id(subject, entry.config_place("sceneEvents", index), step)


def _check_chat(subject: Subject) -> None:
    flow = subject.flow
    for key, variable in flow.variables.items():
        if variable.scope == "chat" and flow.chat is None:
            subject.report(("variables", key, "scope"), "`scope: chat` needs `chat: {}` in the flow")
    if flow.chat is not None:
        message = flow.variables[MESSAGE_VARIABLE]
        if message.type not in ("string", "any") or message.internal or message.scope == "chat":
            subject.report(
                ("variables", MESSAGE_VARIABLE),
                "this is each turn's text, so it is a string, not internal and not `scope: chat`",
            )


def _check_id(subject: Subject, place: Place, name: str, forbidden: str = "/\\.") -> None:
    """Ids become parts of paths and of event names."""
    if not 0 < len(name) <= _MAX_ID_CHARS:
        subject.report(place, f"this needs between 1 and {_MAX_ID_CHARS} characters")
    elif name != name.strip(" ."):
        subject.report(place, f"{name!r} cannot start or end with a space or a dot")
    elif char := next((char for char in name if char in forbidden or not char.isprintable()), None):
        subject.report(place, f"{name!r} cannot contain {char!r}")


def _check_variables(
    subject: Subject, services: CoreServices, place: Place, variables: Mapping[str, VariableDefinition]
) -> None:
    for key, variable in variables.items():
        if subject.document.is_faulty((*place, key, "type")):
            continue
        if variable.items is not None and variable.type != "array":
            subject.report((*place, key, "items"), "only `type: array` has items")
        if variable.max_files != VariableDefinition().max_files and variable.type != "file":
            subject.report((*place, key, "maxFiles"), "only `type: file` has maxFiles")
        if services.check_default is not None:
            try:
                services.check_default(key, variable)
            except InvalidInput as error:
                subject.report((*place, key, "default"), str(error))


def _check_displays(
    subject: Subject, services: CoreServices, place: Place, displays: Mapping[str, Meta]
) -> None:
    for name in displays:
        scenes = (level.entries[0].group for level in subject.levels if level.entries)
        if not any(group and name.startswith(f"flow_{group.config.scene}_") for group in scenes):
            at = (*place, "eventDisplayConfigs", name)
            subject.require_known(at, "event type or phase", name, services.event_names)
