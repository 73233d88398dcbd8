"""Finding the skills that the operator means: in `skills.py` beside the flows, in a module, or at hand."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from trioflow.activities.skills.lifespans import Lifespan
from trioflow.activities.skills.skill import Skill, declared
from trioflow.errors import InvalidInput

SKILLS_FILE_NAME = "skills.py"
_FILE_MODULE_PREFIX = "trioflow_skills_"

Skills = dict[str, Skill[..., Any]]
SkillSource = str | Path | ModuleType | Callable[..., Any]
SkillSources = SkillSource | Iterable[SkillSource] | Mapping[str, Callable[..., Any]]


def load_skills(
    sources: SkillSources | None, flow_paths: Iterable[Path], flow_modules: Iterable[ModuleType] = ()
) -> Skills:
    """Without `sources`: those beside the flows or in their modules, and those that the program declares."""
    if isinstance(sources, Mapping):
        return {
            name: each if isinstance(each, Skill) else Skill(each, name)
            for name, each in sources.items()
            if not isinstance(each, Lifespan)
        }
    if sources is not None:
        return _gather(_listed(sources))
    beside = _gather(_beside(flow_paths, flow_modules))
    return _declared_by_program() | beside


def find_lifespans(
    sources: SkillSources | None,
    flow_paths: Iterable[Path],
    flow_modules: Iterable[ModuleType],
    used: Iterable[Skill[..., Any]],
) -> list[Lifespan]:
    """Those among the skills' sources, and in the modules of the skills that the flows use."""
    places: list[Any] = _beside(flow_paths, flow_modules) if sources is None else _listed(sources)
    places += [inspect.getmodule(each.function) for each in used]
    places += [sys.modules.get("__main__")] if sources is None else []
    modules = (import_source(each) if isinstance(each, str | Path) else each for each in places)
    values = (
        value
        for each in dict.fromkeys(modules)
        for value in (vars(each).values() if isinstance(each, ModuleType) else [each])
    )
    return list(dict.fromkeys(value for value in values if isinstance(value, Lifespan)))


def _listed(sources: Any) -> list[SkillSource]:
    if isinstance(sources, str | Path | ModuleType) or callable(sources):
        return [sources]
    return list(sources.values() if isinstance(sources, Mapping) else sources)


def _beside(flow_paths: Iterable[Path], flow_modules: Iterable[ModuleType]) -> list[SkillSource]:
    folders = dict.fromkeys((path if path.is_dir() else path.parent).resolve() for path in flow_paths)
    files = [file for folder in folders if (file := folder / SKILLS_FILE_NAME).is_file()]
    if not (modules := list(flow_modules)):
        return list(files)
    # A flow's module may have imported the file, and a second copy would have its own lifespans.
    imported = sys.modules.get(Path(SKILLS_FILE_NAME).stem)
    path = Path(getattr(imported, "__file__", None) or "").resolve()
    return [*(imported if imported and file == path else file for file in files), *modules]


def _declared_by_program() -> Skills:
    skills: Skills = {}
    for name, by_module in declared.items():
        own = [each for module, each in by_module.items() if not module.startswith(_FILE_MODULE_PREFIX)]
        # A name that two modules use is left out. A flow that needs it is refused, and `skills=` settles it.
        if len(own) == 1:
            skills[name] = own[0]
    return skills


def _gather(sources: Iterable[SkillSource]) -> Skills:
    skills: Skills = {}
    for source in sources:
        if isinstance(source, Lifespan):
            continue
        if callable(source):
            found = [source if isinstance(source, Skill) else Skill(source)]
        else:
            module = source if isinstance(source, ModuleType) else import_source(source)
            found = [value for value in vars(module).values() if isinstance(value, Skill)]
        for each in found:
            if (first := skills.setdefault(each.name, each)) is not each:
                places = " and ".join(one.function.__code__.co_filename for one in (first, each))
                raise InvalidInput(f"Two skills are named {each.name!r}, in {places}.")
    return _usable(skills)


def _usable(skills: Skills) -> Skills:
    """Not for all that a program declares, which may serve other engines. A flow's check covers those."""
    problems = []
    for each in skills.values():
        if each.problem:
            code = getattr(inspect.unwrap(each.function), "__code__", None)
            problems.append(
                f"{code.co_filename}:{code.co_firstlineno}: {each.problem}" if code else each.problem
            )
    if problems:
        raise InvalidInput("\n".join(problems))
    return skills


def import_source(source: str | Path, folder: Path = Path(), what: str = "skills") -> ModuleType:
    """A file, or a module, which is looked for in `folder` first."""
    if isinstance(source, str) and not source.endswith(".py"):
        with _importing(source, folder.resolve(), what):
            return importlib.import_module(source)
    path = Path(source).resolve()
    with _importing(str(source), path.parent, what):
        name = _FILE_MODULE_PREFIX + hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:12]
        if name not in sys.modules:
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec is not None and spec.loader is not None
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(module)
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]


@contextmanager
def _importing(source: str, folder: Path, what: str) -> Iterator[None]:
    """The skills can import the modules beside them, and their mistakes are reported with a place."""
    sys.path.insert(0, str(folder))
    try:
        yield
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else source
        raise InvalidInput(f"{place}: the {what} cannot be loaded: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(str(folder))
