"""A model with no script. It calls tools with invented arguments, then gives the answer it is handed."""

from collections.abc import Callable
from random import Random
from typing import Any

from trioflow.activities.mcp.servers import McpTool
from trioflow.activities.work import Work
from trioflow.core.state.messages import Turn
from trioflow.definition.graph import Node
from trioflow.definition.spelling import unknown
from trioflow.models.interface import Emit, ModelRequest, ToolSchema
from trioflow.sim.model import SimulatedModel
from trioflow.sim.model_script import ModelScript, ScriptedCall, ScriptedReply, ScriptedTurn
from trioflow.sim.scenario.recipes import ScenarioError
from trioflow.sim.scenario.shapes import Shape

_ROUNDS_PAST_THE_LIMIT = 2
_LONGEST_LOOP = 200


class InventedModel:
    """For one turn. `output` is what the activity should come to, or None for any answer that fits.

    `made` are the activity's earlier tool calls, to which this adds. `planned` names the tools that
    this turn calls, or is None to leave that to chance. `arguments` gives those for a tool, or None for any.
    """

    def __init__(
        self,
        work: Work,
        dice: Random,
        quote: str,
        output: Any,
        made: list[ScriptedCall],
        *,
        loops: bool,
        rambles: bool,
        planned: list[str] | None,
        arguments: Callable[[str], Any],
    ) -> None:
        self._node = work.node
        self._turn: int = work.job.input["turn"]
        self._dice, self._quote, self._output = dice, quote, output
        self._made, self._planned = made, planned
        self._arguments = arguments
        self._loops, self._rambles = loops, rambles

    async def complete(self, request: ModelRequest, on_text: Emit, on_thinking: Emit) -> Turn:
        script = ModelScript(replies=(ScriptedReply(turns=(self._reply(request),)),))
        return await SimulatedModel(script).complete(request, on_text, on_thinking)

    def _reply(self, request: ModelRequest) -> ScriptedTurn:
        dice, config = self._dice, self._node.config
        # The quote comes in two tokens, so that masking each alone would let it through.
        words = ("[simulated] ", self._quote[:4], self._quote[4:])
        if self._rambles:
            calls = (ScriptedCall(name="no_such_tool", arguments="{"),) if request.tools else ()
            return ScriptedTurn(
                text=(*words, " and so on" * min(config.max_tokens or 1, 100_000)), tool_calls=calls
            )
        loops = self._loops and self._turn <= min(config.max_rounds + _ROUNDS_PAST_THE_LIMIT, _LONGEST_LOOP)
        tools: list[ToolSchema] = []
        if self._planned is not None and not loops:
            offered = {tool.name: tool for tool in request.tools}
            for name in self._planned:
                if name not in offered:
                    raise ScenarioError(f"`toolCalls` of {self._node.id}: {unknown('tool', name, offered)}")
                tools.append(offered[name])
        elif request.tools and (loops or dice.random() < 0.8 / self._turn):
            tools = dice.choices(request.tools, k=dice.choice((1, 1, 2, 3)))
        if tools:
            return ScriptedTurn(thinking="".join(words), tool_calls=tuple(map(self._call, tools)))
        output = self._output
        if request.output_schema is None:
            text = output.get("text") if isinstance(output, dict) else output
            return ScriptedTurn(text=words if text is None else str(text))
        if self._node.kind == "CHAT" and isinstance(output, dict):
            output = output.get("data")
        if output is None:
            output = Shape().declare(request.output_schema).invent(dice, self._quote)
        return ScriptedTurn(json=output)

    def _call(self, tool: ToolSchema) -> ScriptedCall:
        """A model often makes a call again, after an error or when its work is sent back."""
        if (earlier := [call for call in self._made if call.name == tool.name]) and self._dice.random() < 0.6:
            return self._dice.choice(earlier)
        if (arguments := self._arguments(tool.name)) is None:
            arguments = Shape().declare({"type": "object", **tool.parameters}).invent(self._dice, self._quote)
        self._made.append(ScriptedCall(name=tool.name, arguments=arguments))
        return self._made[-1]


class InventedToolServers:
    """A server has the tools that the activity names, or else one. It calls none of them idempotent."""

    def __init__(self, node: Node) -> None:
        self._node = node

    async def tools(self, server: str) -> list[McpTool]:
        names = [tool.tool or f"{server}_tool" for tool in self._node.config.tools if tool.mcp == server]
        bound: dict[str, Any] = {
            key: {} for tool in self._node.config.tools if tool.mcp for key in tool.input
        }
        parameters = {"type": "object", "properties": bound} if bound else {}
        return [McpTool(ToolSchema(name, "", parameters), False) for name in dict.fromkeys(names)]

    async def call(self, server: str, tool: str, arguments: dict[str, Any], idempotency_key: str) -> Any:
        raise LookupError("A turn only lists tools. Each call is a job of its own.")
