"""What is wrong with a file, and the limits past which it is not read."""

from collections.abc import Iterable

from msgspec import Struct

from trioflow.definition.structs import Positive
from trioflow.errors import InvalidInput


class DefinitionLimits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    size_bytes: Positive = 1024 * 1024
    activities: Positive = 2_000
    """Those inside groups included."""
    nesting: Positive = 32
    expression_chars: Positive = 4_000


DEFAULT_LIMITS = DefinitionLimits()


class Problem(Struct, frozen=True):
    file: str
    line: int | None
    """From 1. None for a struct, and for a file that could not be read."""
    message: str

    def __str__(self) -> str:
        return f"{self.file}{'' if self.line is None else f':{self.line}'}: {self.message}"


class DefinitionError(InvalidInput):
    code = "invalid_definition"

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: (problem.file, problem.line or 0))
        super().__init__("\n".join(map(str, self.problems)))


def unreadable(name: str, line: int | None, message: str) -> DefinitionError:
    return DefinitionError([Problem(name, line, message)])


def too_deep(limits: DefinitionLimits) -> str:
    return f"this is nested deeper than the limit of {limits.nesting} levels"
