"""The operations of one task or escalation, each with the questions that give its arguments."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from trioflow.cli.running.terminal import Terminal
from trioflow.cli.running.typed_values import TypedValues
from trioflow.core.commands import Operation, OperationName
from trioflow.core.queries.views import EscalationView, TaskView
from trioflow.definition.expressions.values import as_text
from trioflow.definition.graph import Graph
from trioflow.definition.kinds import actions_of, fields_of
from trioflow.definition.structs import VariableDefinition, VariableType

Arguments = dict[str, Any]
Ask = Callable[[], Awaitable[Arguments]]
_Offer = tuple[str, OperationName, str, Ask]
"""What to type, the operation, what it means, and how to ask for its arguments."""
_WHICH_VARIABLE = "Variable to change (Enter when done)"
_TYPES_OF_VALUES: dict[type, VariableType] = {
    str: "string", int: "number", float: "number", bool: "boolean", dict: "object", list: "array"
}  # fmt: skip


class Questions:
    def __init__(self, terminal: Terminal, values: TypedValues, graph: Graph, task: TaskView) -> None:
        self._terminal = terminal
        self._values = values
        self._graph = graph
        self._task = task
        self._activity = graph.nodes[task.activity_id].definition

    def choices(self) -> list[tuple[str, str, Callable[[], Awaitable[Operation]]]]:
        task = self._task
        offers = self._of_task() if task.escalation is None else self._of_escalation(task.escalation)
        return [
            (key, meaning, partial(self._operation, name, ask))
            for key, name, meaning, ask in offers
            if name in task.available_operations
        ]

    async def _operation(self, name: OperationName, ask: Ask) -> Operation:
        return Operation(operation=name, confirm_id=self._task.confirm_id, **await ask())

    def _of_task(self) -> list[_Offer]:
        config = self._task.config
        meaning = "fill in the form" if config["fields"] else ""
        offers: list[_Offer] = [
            (action or "SEND", "SEND", meaning, partial(self._answer, action))
            for action in config["actions"] or [None]
        ]
        if config.get("arguments"):
            offers.append(("EDIT", "SEND", "change the arguments, then approve", self._edited_call))
        others: list[tuple[OperationName, str, Ask]] = [
            ("SPECIAL_SEND", "answer, and jump ahead", self._special_send),
            ("RETURN", "send the case back", self._return),
            ("WITHDRAW", "end this branch", _nothing),
            ("DELEGATE_H2H", "hand it to a person or a role", self._to_whom),
            ("DELEGATE_H2A", "let a model answer", self._instruction),
            ("DELEGATE_H2T", f"let the skill {self._activity.config.delegate_skill} answer", _nothing),
        ]
        return offers + [(name, name, meaning, ask) for name, meaning, ask in others]

    async def _answer(self, action: str | None) -> Arguments:
        data = {}
        for key, field in fields_of(self._activity, action).items():
            if (value := await self._values.ask(self._terminal, key, field)) is not None:
                data[key] = value
        return {"action": action, "data": data or None}

    async def _chosen_answer(self) -> Arguments:
        actions = actions_of(self._activity)
        if len(actions) < 2:
            return await self._answer(next(iter(actions), None))
        return await self._answer(await self._terminal.choose("Action", dict.fromkeys(actions, "")))

    async def _edited_call(self) -> Arguments:
        changes = {}
        for name, value in self._task.config["arguments"].items():
            declaration = VariableDefinition(type=_TYPES_OF_VALUES.get(type(value), "any"), default=value)
            if (changed := await self._values.ask(self._terminal, name, declaration)) is not None:
                changes[name] = changed
        return {"action": "approve", "data": changes}

    async def _target(self, question: str, targets: list[str], *, optional: bool = False) -> str | None:
        if not targets:
            return None
        names = {target: self._graph.nodes[target].definition.name or "" for target in targets}
        return await self._terminal.choose(question, names, optional=optional) or None

    async def _special_send(self) -> Arguments:
        target = await self._target("Jump to", self._task.config["specialTargets"])
        return {"target": target, **await self._chosen_answer()}

    async def _return(self) -> Arguments:
        return {"target": await self._target("Back to", self._task.return_targets)}

    async def _to_whom(self) -> Arguments:
        return {"to": await self._terminal.ask("To (a user's name, or role:NAME)")}

    async def _instruction(self) -> Arguments:
        return {"instruction": await self._terminal.ask("Instruction (optional)") or None}

    def _of_escalation(self, escalation: EscalationView) -> list[_Offer]:
        is_join = escalation.reason_code == "join_unreachable"
        resume = "try again" if escalation.limit_size is None else "raise the limit, and go on"
        send = "start the join with what has arrived" if is_join else "move on, with an output that you give"
        if escalation.reason_code == "repeated_effect":
            has_result = escalation.earlier_call is not None and escalation.earlier_call.succeeded
            result = "by default with the earlier result" if has_result else "with a result that you give"
            resume, send = "make this call as well", f"move on without it, {result}"
        return [
            (
                "INTERVENE_EXCEPTION",
                "INTERVENE_EXCEPTION",
                "change variables, then try again or go elsewhere",
                partial(self._intervene, escalation),
            ),
            (
                "RESUME",
                "RESUME",
                resume,
                partial(self._grant, escalation),
            ),
            (
                "SEND",
                "SEND",
                send,
                _nothing if is_join else partial(self._move_on, escalation),
            ),
        ]

    async def _grant(self, escalation: EscalationView) -> Arguments:
        if escalation.limit_size is None:
            return {}
        while True:
            text = await self._terminal.ask(f"Raise the limit by (Enter for {max(escalation.limit_size, 1)})")
            if not text or (text.isascii() and text.isdigit()):
                return {"grant": int(text) if text else None}
            self._terminal.say("Type a whole number.", "red")

    async def _intervene(self, escalation: EscalationView) -> Arguments:
        declarations, variables = self._graph.flow.variables, {}
        names = {key: each.label or each.type for key, each in declarations.items()}
        while names and (key := await self._terminal.choose(_WHICH_VARIABLE, names, optional=True)):
            wanted = VariableDefinition(
                type=declarations[key].type, items=declarations[key].items, required=True
            )
            variables[key] = await self._values.ask(self._terminal, key, wanted)
            names[key] = (
                "changed" if wanted.type in ("password", "file") else f"now {as_text(variables[key]):.60}"
            )
        target = await self._target(
            "Go on at (Enter to try again here)", escalation.intervene_targets, optional=True
        )
        grant = await self._grant(escalation) if target is None else {}
        return {"variables": variables or None, "target": target, **grant}

    async def _move_on(self, escalation: EscalationView) -> Arguments:
        question = "Go on to (Enter to follow the routes)"
        arguments: Arguments = {
            "target": await self._target(question, escalation.send_targets, optional=True)
        }
        if escalation.reason_code == "step_limit_exceeded":
            arguments["grant"] = (await self._grant(escalation))["grant"] or escalation.limit_size
        if self._activity.type == "HUMAN" and arguments["target"] is None and actions_of(self._activity):
            return arguments | await self._chosen_answer()
        return arguments | {"data": await self._values.ask(self._terminal, "Output", VariableDefinition())}


async def _nothing() -> Arguments:
    return {}
