"""Whether a call is an effect, and whether it may be repeated under its key without asking anyone."""

from functools import lru_cache

from msgspec import Struct

from trioflow.core.decision import SkillTraits
from trioflow.core.run_context import RunContext
from trioflow.core.state.conversations import PendingToolCall
from trioflow.definition.graph import Node
from trioflow.definition.structs import ActivityConfig, Tool


class Traits(Struct, frozen=True):
    idempotent: bool
    effect: bool | None
    """None for a skill that has a context: it is an effect only if it reads its idempotency key."""


NO_EFFECT = Traits(True, False)
_EFFECT_IF_KEY_IS_READ = Traits(True, None)
_NOTHING_WRITTEN = Tool()


def of_skill(ctx: RunContext, name: str) -> Traits:
    """The traits of the skill as it is loaded now. A missing one is judged afresh once it is back."""
    return _of_skill(ctx.node, name, ctx.decision.services.skills.get(name))


@lru_cache(maxsize=16_384)
def _of_skill(node: Node, name: str, skill: SkillTraits | None) -> Traits:
    written = node.config if node.kind == "SKILL" else _tool_entry(node.config, name)
    if skill is None:
        return _overridden(written, True, None, NO_EFFECT)
    usual = NO_EFFECT if skill.context_parameter is None else _EFFECT_IF_KEY_IS_READ
    return _overridden(written, skill.idempotent, skill.effect, usual)


def _tool_entry(config: ActivityConfig, skill: str) -> Tool:
    return next((tool for tool in config.tools if tool.skill == skill), _NOTHING_WRITTEN)


def of_request(config: ActivityConfig) -> Traits:
    usual = Traits(True, config.method not in ("GET", "HEAD"))
    return _overridden(config, config.method not in ("POST", "PATCH"), None, usual)


def of_mcp_call(tool: Tool, call: PendingToolCall) -> Traits:
    return _overridden(tool, call.idempotent, None, Traits(True, not call.read_only))


def _overridden(
    written: ActivityConfig | Tool, idempotent: bool, effect: bool | None, usual: Traits
) -> Traits:
    """What the flow says comes before what the callee declares. `usual` applies if neither says anything."""
    if written.idempotent is not None:
        idempotent = written.idempotent
        effect = effect if idempotent else True
    if written.effect is not None:
        effect = written.effect
    if effect is False:
        return NO_EFFECT
    return Traits(idempotent, True) if effect or not idempotent else usual
