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

from trioflow.activities.skills.skill import Skill, declared
from trioflow.errors import InvalidInput

SKILLS_FILE_NAME = "skills.py"
_FILE_MODULE_PREFIX = "trioflow_skills_"

Skills = dict[str, Skill[..., Any]]
SkillSource = str | Path | ModuleType | Callable[..., Any]
SkillSources = SkillSource | Iterable[SkillSource] | Mapping[str, Callable[..., Any]]


def load_skills(sources: SkillSources | None, flow_paths: Iterable[Path]) -> Skills:
    """Without `sources`: each `skills.py` beside the flows, and the skills that the program has declared."""
    if isinstance(sources, Mapping):
        return {
            name: each if isinstance(each, Skill) else Skill(each, name) for name, each in sources.items()
        }
    if sources is not None:
        is_one = isinstance(sources, str | Path | ModuleType) or callable(sources)
        return _gather([sources] if is_one else sources)  # type: ignore[arg-type,list-item]
    folders = dict.fromkeys((path if path.is_dir() else path.parent).resolve() for path in flow_paths)
    beside = _gather(file for folder in folders if (file := folder / SKILLS_FILE_NAME).is_file())
    return _declared_by_program() | beside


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
        if callable(source):
            found = [source if isinstance(source, Skill) else Skill(source)]
        else:
            module = source if isinstance(source, ModuleType) else _import(source)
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


def _import(source: str | Path) -> ModuleType:
    if isinstance(source, str) and not source.endswith(".py"):
        with _importing(source, Path.cwd()):
            return importlib.import_module(source)
    path = Path(source).resolve()
    with _importing(str(source), path.parent):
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
def _importing(source: str, folder: Path) -> Iterator[None]:
    """The skills can import the modules beside them, and their mistakes are reported with a place."""
    sys.path.insert(0, str(folder))
    try:
        yield
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else source
        raise InvalidInput(f"{place}: the skills cannot be loaded: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(str(folder))
