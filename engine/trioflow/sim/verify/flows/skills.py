"""What can be told of a skill without calling it."""

import ast
import inspect
import textwrap
from functools import lru_cache
from typing import Any

from trioflow.activities.skills.skill import Skill
from trioflow.errors import NotCalled
from trioflow.sim.values.slots import KINDS, Schema, options_of


@lru_cache(maxsize=1024)
def reads_key(skill: Skill[..., Any]) -> bool:
    """It is taken to, unless its source uses its context only for other members."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(skill.function)))
    except (OSError, TypeError, SyntaxError):
        return True
    nodes = list(ast.walk(tree))
    harmless = {
        each.value for each in nodes if isinstance(each, ast.Attribute) and each.attr != "idempotency_key"
    }
    return any(
        isinstance(each, ast.Name) and each.id == skill.context_parameter and each not in harmless
        for each in nodes
    )


def misfit(skill: Skill[..., Any], arguments: dict[str, Any]) -> str | None:
    """Why the skill would refuse these, if one is of the wrong type. Invented values may miss finer rules."""
    parameters = _parameters(skill)
    for name, value in arguments.items():
        kinds = {each.get("type") for each in parameters.get(name, [{}])}
        if None not in kinds and KINDS.get(type(value), "null") not in {
            "number" if k == "integer" else k for k in kinds
        }:
            try:
                skill.checked(arguments)
            except NotCalled as error:
                return str(error)
    return None


@lru_cache(maxsize=1024)
def _parameters(skill: Skill[..., Any]) -> dict[str, list[Schema]]:
    parameters: dict[str, list[Schema]] = options_of(skill.tool_schema.parameters)[0].get("properties", {})
    return parameters
