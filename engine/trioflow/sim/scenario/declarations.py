"""What a flow and its skills declare about a call. The engine's own reading of that is being tested."""

from collections.abc import Mapping
from typing import NamedTuple

from trioflow.core.decision import SkillTraits
from trioflow.core.state.jobs import Job
from trioflow.definition.graph import Node


class Declared(NamedTuple):
    idempotent: bool
    effect: bool | None
    """None for a skill that is an effect only if it reads its key."""


def declared(node: Node, job: Job, skills: Mapping[str, SkillTraits]) -> Declared:
    """A simulated MCP server gives no hints."""
    if job.kind in ("model", "source"):
        return Declared(True, False)
    if node.kind == "EMIT":
        return Declared(True, True)
    if job.kind == "skill":
        skill = skills[job.name]
        idempotent, effect = skill.idempotent, skill.effect
        tools = [tool for tool in node.config.tools if tool.skill == job.name]
    elif job.kind == "http":
        idempotent, effect, tools = job.name not in ("POST", "PATCH"), job.name not in ("GET", "HEAD"), []
    else:
        idempotent, effect = False, True
        served = [tool for tool in node.config.tools if tool.mcp == job.input["server"]]
        tools = [tool for tool in served if tool.tool == job.name] or [
            tool for tool in served if not tool.tool
        ]
    for written in tools[:1] if job.part else [node.config]:
        idempotent = idempotent if written.idempotent is None else written.idempotent
        effect = effect if written.effect is None else written.effect
        if written.effect is False and written.idempotent is None:
            idempotent = True
    return Declared(idempotent, effect if idempotent else True)
