"""What can be told of a skill without calling it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from msgspec import Struct

from trioflow.activities.skills.skill import Skill
from trioflow.errors import NotCalled
from trioflow.models.interface import ToolSchema
from trioflow.sim.values.scalars import breaks_a_rule
from trioflow.sim.values.slots import KINDS, Schema, options_of


class SkillDescription(Struct):
    """All that a search needs of a skill, as data that another process can be given."""

    name: str
    idempotent: bool
    effect: bool | None
    context_parameter: str | None
    parameters: frozenset[str] | None
    reads_key: bool
    arguments_schema: Schema
    result_schema: Schema


class DescribedSkill(Skill[..., Any]):
    """It has no function. `refusal` asks the real skill why it would refuse some arguments."""

    def __init__(
        self, description: SkillDescription, refusal: Callable[[str, dict[str, Any]], str | None]
    ) -> None:
        self.name, self.idempotent, self.effect = description.name, description.idempotent, description.effect
        self.context_parameter, self.parameters = description.context_parameter, description.parameters
        self.tool_schema = ToolSchema(description.name, "", description.arguments_schema)
        self.result_schema = description.result_schema
        self.reads_key = description.reads_key
        self._refusal = refusal

    def checked(self, given: dict[str, Any]) -> dict[str, Any]:
        if (problem := self._refusal(self.name, given)) is not None:
            raise NotCalled(problem)
        return given


def describe(skill: Skill[..., Any]) -> SkillDescription:
    return SkillDescription(
        skill.name,
        skill.idempotent,
        skill.effect,
        skill.context_parameter,
        skill.parameters,
        skill.reads_key,
        skill.tool_schema.parameters,
        skill.result_schema,
    )


def misfit(skill: Skill[..., Any], arguments: dict[str, Any]) -> str | None:
    """Why the skill would refuse these, if one is of the wrong type."""
    parameters = _parameters(skill)
    for name, value in arguments.items():
        kinds = {each.get("type") for each in parameters.get(name, [{}])}
        if None not in kinds and KINDS.get(type(value), "null") not in {
            "number" if k == "integer" else k for k in kinds
        }:
            return _refusal(skill, arguments)
    return None


def broken_rule(skill: Skill[..., Any], arguments: dict[str, Any]) -> str | None:
    """Why the skill would refuse these, if one breaks a finer rule of its annotation."""
    parameters = _parameters(skill)
    is_doubtful = any(breaks_a_rule(value, parameters.get(name, ())) for name, value in arguments.items())
    return _refusal(skill, arguments) if is_doubtful else None


def _refusal(skill: Skill[..., Any], arguments: dict[str, Any]) -> str | None:
    try:
        skill.checked(arguments)
    except NotCalled as error:
        return str(error)
    return None


@lru_cache(maxsize=1024)
def _parameters(skill: Skill[..., Any]) -> dict[str, list[Schema]]:
    parameters: dict[str, list[Schema]] = options_of(skill.tool_schema.parameters)[0].get("properties", {})
    return parameters
