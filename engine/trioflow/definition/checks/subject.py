"""The flow under check, with the place of each part, and what it may refer to."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from trioflow.definition.kinds import kind_name
from trioflow.definition.problems import DefinitionLimits
from trioflow.definition.reading.documents import Document, Place
from trioflow.definition.structs import ActivityDefinition, FlowDefinition, Route, VariableDefinition
from trioflow.errors import InvalidInput

CheckDefault = Callable[[str, VariableDefinition], None]
"""Raises `InvalidInput` if the default of the named declaration does not fit its type."""


class SkillSignature(Protocol):
    @property
    def parameters(self) -> frozenset[str] | None:
        """None if the skill takes any keyword."""

    @property
    def required(self) -> frozenset[str]: ...

    @property
    def context_parameter(self) -> str | None: ...

    @property
    def problem(self) -> str | None:
        """Why no flow can use it."""


class CoreServices(NamedTuple):
    """Where a member is None, names of that kind are not checked."""

    skills: Mapping[str, SkillSignature]
    flows: Mapping[str, FlowDefinition]
    models: Collection[str] | None
    mcp_servers: Collection[str] | None
    event_names: Collection[str] | None
    check_default: CheckDefault | None
    limits: DefinitionLimits


class Entry(NamedTuple):
    activity: ActivityDefinition
    place: Place
    kind: str | None
    """None if a problem with the type or the sub-mode has left it unknown."""
    group: ActivityDefinition | None

    def config_place(self, *steps: str | int) -> Place:
        return (*self.place, "config", *steps)


class Level(NamedTuple):
    """The flow's own activities and routes, or one group's."""

    place: Place
    entries: list[Entry]
    routes: list[tuple[Place, Route]]


class Subject:
    def __init__(self, document: Document, flow: FlowDefinition) -> None:
        self.document = document
        self.flow = flow
        self.entries: list[Entry] = []
        self.levels: list[Level] = []
        self._add_level((), None)
        self.by_id = {entry.activity.id: entry for entry in reversed(self.entries) if entry.activity.id}

    def _add_level(self, place: Place, group: ActivityDefinition | None) -> None:
        owner = self.flow if group is None else group.config
        level = Level(place, [], [((*place, "routes", n), route) for n, route in enumerate(owner.routes)])
        self.levels.append(level)
        for index, activity in enumerate(owner.activities):
            at = (*place, "activities", index)
            is_unread = activity.sub_mode is None and self.document.is_faulty((*at, "subMode"))
            entry = Entry(activity, at, None if is_unread else kind_name(activity), group)
            level.entries.append(entry)
            self.entries.append(entry)
            if activity.type == "SCENE_GROUP":
                self._add_level(entry.config_place(), activity)

    def report(self, place: Place, message: str) -> None:
        """Does nothing where a problem is already known, since what stands there now is only a blank."""
        if not self.document.is_faulty(place):
            self.document.report(place, message)

    @contextmanager
    def reporting(self, place: Place) -> Iterator[None]:
        """Within this, `InvalidInput` is a problem at the place."""
        try:
            yield
        except InvalidInput as error:
            self.report(place, str(error))

    def require_known(self, place: Place, kind: str, name: str | None, valid: Collection[str] | None) -> bool:
        if name is None or valid is None:
            return False
        if name not in valid and name:
            self.document.report_unknown(place, kind, name, valid)
        elif name not in valid:
            self.report(place, f"the name of the {kind} is empty")
        return name in valid

    def require_distinct(self, place: Place, kind: str, names: Collection[str]) -> None:
        seen = set()
        for index, name in enumerate(names):
            if not name.strip():
                self.report((*place, index), f"the {kind} is empty")
            elif name in seen:
                self.report((*place, index), f"duplicate {kind} {name!r:.60}")
            seen.add(name)
