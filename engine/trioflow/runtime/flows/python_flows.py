"""Flows that are built in Python: found as `module:name`, and holding functions in place of skills' names."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from trioflow.activities.skills.loading import import_source
from trioflow.activities.skills.skill import Skill
from trioflow.definition.loading import FlowSource, FlowText
from trioflow.definition.spelling import unknown
from trioflow.definition.structs import FlowDefinition
from trioflow.errors import InvalidInput

_REFERENCE = re.compile(r"([\w.]+|.+\.py):(\w+)")
_SKILL_KEYS = ("skill", "source", "delegate_skill", "delegateSkill")
_NESTING_KEYS = ("activities", "config", "tools")


def is_reference(path: Path) -> bool:
    """Whether it reads `module:name` or `file.py:name`. A module is looked for in the path's folder first."""
    return _REFERENCE.fullmatch(path.name) is not None and not path.exists()


class PythonFlows:
    """`sources` are the given ones with each reference looked up, and each function replaced by its name."""

    def __init__(self, given: Iterable[FlowSource]) -> None:
        self.modules: list[ModuleType] = []
        self.functions: list[Callable[..., Any]] = []
        self._called: list[Any] = []
        found = [each for source in given for each in self._looked_up(source)]
        self.sources: list[FlowSource] = [self._named(each) for each in found]
        beside = {
            each.id: each
            for module in self.modules
            for each in vars(module).values()
            if isinstance(each, FlowDefinition)
        }
        present = [each for each in found if isinstance(each, FlowDefinition)]
        for callee in self._called:  # It grows as the callees are read.
            if isinstance(callee, str) and all(each.id != callee for each in present):
                callee = beside.get(callee)
            if isinstance(callee, FlowDefinition) and callee not in present:
                present.append(callee)
                self.sources.append(self._named(callee))

    def _looked_up(self, source: FlowSource) -> list[FlowSource]:
        if not isinstance(source, Path) or not is_reference(source):
            return [source]
        where, _, name = source.name.rpartition(":")
        module = import_source(
            source.parent / where if where.endswith(".py") else where, source.parent, "flows"
        )
        self.modules.append(module)
        if not hasattr(module, name):
            flows = [key for key, each in vars(module).items() if isinstance(each, FlowDefinition | FlowText)]
            raise InvalidInput(f"{source}: {unknown('flow', name, flows)}")
        value = getattr(module, name)
        many = list(value) if isinstance(value, list | tuple) and not isinstance(value, FlowText) else [value]
        if not many or not all(isinstance(each, FlowDefinition | FlowText) for each in many):
            raise InvalidInput(
                f"{source} must be a FlowDefinition, a FlowText or a list of them: {value!r:.80}"
            )
        return many

    def _named(self, value: Any) -> Any:
        """Anything that is wrong is left as it is, for loading to report with its place."""
        if isinstance(value, list | tuple) and not isinstance(value, FlowText):
            return tuple(map(self._named, value))
        if not isinstance(value, Struct | dict):
            return value
        changes = {}
        for key, member in (value if isinstance(value, dict) else asdict(value)).items():
            if key in _NESTING_KEYS:
                changes[key] = self._named(member)
            elif key in _SKILL_KEYS and callable(member) and hasattr(member, "__name__"):
                self.functions.append(member)
                changes[key] = member.name if isinstance(member, Skill) else member.__name__
            elif key == "flow" and isinstance(member, str | FlowDefinition):
                self._called.append(member)
                changes[key] = member if isinstance(member, str) else member.id
        return value | changes if isinstance(value, dict) else replace(value, **changes)
