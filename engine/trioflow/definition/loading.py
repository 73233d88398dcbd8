"""Read flows from files, text or structs, and refuse them with every problem at once."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from trioflow.definition.checks import check_flow
from trioflow.definition.checks.joins import check_joins
from trioflow.definition.checks.subject import CheckDefault, CoreServices, SkillSignature, Subject
from trioflow.definition.kinds import SUB_MODES
from trioflow.definition.problems import (
    DEFAULT_LIMITS,
    DefinitionError,
    DefinitionLimits,
    Problem,
    unreadable,
)
from trioflow.definition.reading.documents import Document, Place, read_document, read_text
from trioflow.definition.reading.shapes import fit_document, read_typed
from trioflow.definition.structs import ActivityDefinition, FlowDefinition

__all__ = [
    "DefinitionError",
    "DefinitionLimits",
    "FlowSource",
    "FlowText",
    "LoadedFlow",
    "Problem",
    "SkillSignature",
    "load_flows",
    "read_document",
    "read_text",
    "read_typed",
]

_SUFFIXES = (".yaml", ".yml", ".json")


class FlowText(NamedTuple):
    name: str
    """What problems call the file."""
    text: str


class LoadedFlow(NamedTuple):
    definition: FlowDefinition
    source: str
    """The text as it was written, or JSON for a struct."""
    file: str = ""
    """What problems call it."""


FlowSource = Path | FlowText | FlowDefinition


class _Draft(NamedTuple):
    subject: Subject
    text: str
    origin: FlowSource


def load_flows(
    sources: Iterable[FlowSource],
    skills: Mapping[str, SkillSignature],
    *,
    known: Mapping[str, FlowDefinition] = {},
    check_default: CheckDefault | None = None,
    models: Collection[str] | None = None,
    mcp_servers: Collection[str] | None = None,
    event_names: Collection[str] | None = None,
    limits: DefinitionLimits = DEFAULT_LIMITS,
    are_stored: bool = False,
) -> dict[str, LoadedFlow]:
    """The flows by id, in the order given. A file brings along, last, the flows beside it that it calls.

    `known` are flows that may be called without being among the sources. `event_names` are the engine's event
    types and phases. Flows that `are_stored` may have a join that no path can satisfy.
    """
    problems: list[Problem] = []
    drafts: list[_Draft] = []
    for source in _without_folders(sources, problems):
        try:
            drafts.append(_read(source, limits))
        except DefinitionError as error:
            problems += error.problems
    _add_neighbours(drafts, known, limits, problems)
    by_id: dict[str, Subject] = {}
    for subject, _, _ in drafts:
        first = by_id.setdefault(subject.flow.id, subject)
        if first is not subject:
            subject.report(("id",), f"duplicate flow id {subject.flow.id!r}, also in {first.document.name}")
    flows = {**known, **{flow_id: subject.flow for flow_id, subject in by_id.items()}}
    services = CoreServices(skills, flows, models, mcp_servers, event_names, check_default, limits)
    for subject, _, _ in drafts:
        try:
            check_flow(subject, services)
            if not are_stored:
                check_joins(subject)
            subject.document.raise_problems()
        except DefinitionError as error:
            problems += error.problems
    if problems:
        raise DefinitionError(problems)
    return {
        subject.flow.id: LoadedFlow(
            replace(subject.flow, activities=_filled(subject.flow.activities)), text, subject.document.name
        )
        for subject, text, _ in drafts
    }


def _without_folders(sources: Iterable[FlowSource], problems: list[Problem]) -> Iterator[FlowSource]:
    seen: set[Path] = set()
    for source in sources:
        if not isinstance(source, Path):
            yield source
            continue
        try:
            files = _flow_files(source) if source.is_dir() else [source]
        except OSError as error:
            problems.append(Problem(str(source), None, error.strerror or str(error)))
            continue
        if not files:
            problems.append(Problem(str(source), None, "this folder has no *.yaml, *.yml or *.json file"))
        for file in files:
            if file.absolute() not in seen:
                seen.add(file.absolute())
                yield file


def _flow_files(folder: Path) -> list[Path]:
    """Hidden files are left out: editors and archivers leave their own beside the real ones."""
    return sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".") and not path.is_dir()
    )


def _read(source: FlowSource, limits: DefinitionLimits) -> _Draft:
    if isinstance(source, FlowDefinition):
        document, text = _read_struct(source, limits)
    else:
        name, text = (str(source), read_text(source, limits)) if isinstance(source, Path) else source
        document = read_document(name, text, limits)
    flow = fit_document(document, FlowDefinition)
    if flow is None:
        raise DefinitionError(document.problems)
    return _Draft(Subject(document, flow), text, source)


def _read_struct(flow: FlowDefinition, limits: DefinitionLimits) -> tuple[Document, str]:
    """As JSON, so that it meets the same checks and limits as a file. Nobody has seen that text's lines."""
    name = f"flow {flow.id!r}"
    try:
        # msgspec would write an infinite number as null, and so as the default.
        value = msgspec.to_builtins(flow, str_keys=True)
        document = read_document(name, json.dumps(value, ensure_ascii=False, separators=(",", ":")), limits)
    except DefinitionError as error:
        raise DefinitionError(replace(problem, line=None) for problem in error.problems) from None
    except TypeError:
        strangers: list[tuple[Place, Any]] = []
        document = Document(name, _without_strangers(flow, (), strangers))
        for place, stranger in strangers:
            document.report(place, f"JSON cannot hold this: {stranger!r:.80}")
        raise DefinitionError(document.problems) from None
    except (ValueError, RecursionError) as error:
        raise unreadable(name, None, f"JSON cannot hold this: {error}") from None
    document.lines.clear()
    document.problems = [replace(problem, line=None) for problem in document.problems]
    return document, json.dumps(value, ensure_ascii=False, indent=2)


def _without_strangers(value: Any, place: Place, strangers: list[tuple[Place, Any]]) -> Any:
    """Takes out what JSON cannot hold, with its place, which msgspec's own error does not give."""
    if isinstance(value, msgspec.Struct):
        value = {each.encode_name: getattr(value, each.name) for each in msgspec.structs.fields(value)}
    if isinstance(value, list | tuple):
        return [_without_strangers(each, (*place, index), strangers) for index, each in enumerate(value)]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _without_strangers(each, (*place, key), strangers) for key, each in value.items()}
    try:
        return msgspec.to_builtins(value, str_keys=True)
    except TypeError:
        strangers.append((place, value))
        return None


def _add_neighbours(
    drafts: list[_Draft], known: Collection[str], limits: DefinitionLimits, problems: list[Problem]
) -> None:
    """Other files in the folder matter only if they hold, or might hold, a flow that is called."""
    present = {*known, *(draft.subject.flow.id for draft in drafts)}
    folders: dict[Path, tuple[dict[str, _Draft], list[Problem]]] = {}
    for subject, _, origin in drafts:
        if not isinstance(origin, Path):
            continue
        for callee in _callees(subject):
            if callee in present:
                continue
            if origin.parent not in folders:
                folders[origin.parent] = _read_folder(origin.parent, limits)
            neighbours, faults = folders[origin.parent]
            if callee in neighbours:
                present.add(callee)
                drafts.append(neighbours[callee])
            else:
                problems += faults


def _read_folder(folder: Path, limits: DefinitionLimits) -> tuple[dict[str, _Draft], list[Problem]]:
    drafts: dict[str, _Draft] = {}
    problems: list[Problem] = []
    for file in _without_folders([folder], problems):
        try:
            draft = _read(file, limits)
        except DefinitionError as error:
            problems += error.problems
            continue
        first = drafts.setdefault(draft.subject.flow.id, draft)
        if first is not draft:
            first.subject.report(("id",), f"duplicate flow id {draft.subject.flow.id!r}, also in {file}")
    return drafts, problems


def _callees(subject: Subject) -> Iterator[str]:
    for entry in subject.entries:
        config = entry.activity.config
        yield from filter(None, (config.flow, *(tool.flow for tool in config.tools)))


def _filled(activities: tuple[ActivityDefinition, ...]) -> tuple[ActivityDefinition, ...]:
    """With each default sub-mode written out."""
    return tuple(
        replace(activity, config=replace(activity.config, activities=_filled(activity.config.activities)))
        if activity.type == "SCENE_GROUP"
        else replace(activity, sub_mode=activity.sub_mode or next(iter(SUB_MODES[activity.type]), None))
        for activity in activities
    )
