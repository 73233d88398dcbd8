"""Putting a task to the person at the terminal, with all that they can do at this moment."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

import msgspec
import trio
from rich.panel import Panel
from rich.text import Text

from trioflow.cli.running.questions import Questions
from trioflow.cli.running.terminal import Terminal, harmless, meant
from trioflow.cli.running.typed_values import TypedValues
from trioflow.core.commands import Operation
from trioflow.core.queries.views import InstanceView, TaskView
from trioflow.definition.expressions.values import to_json
from trioflow.definition.graph import Program
from trioflow.definition.reading.json_errors import json_or_text
from trioflow.errors import InvalidInput, Refused
from trioflow.runtime.engine import Engine
from trioflow.runtime.instance import Instance


class Signal(NamedTuple):
    name: str
    payload: object


class _Leaving(Exception):
    pass


Decide = Callable[[], Awaitable[Operation | Signal | None]]
Choice = tuple[str, str, Decide]
"""What to type, what it means, and how to ask for the rest."""


class Menu:
    def __init__(self, engine: Engine, instance: Instance, program: Program, terminal: Terminal) -> None:
        self._engine = engine
        self._instance = instance
        self._program = program
        self._terminal = terminal
        self._values = TypedValues(engine, instance.caller)
        self._put_off: dict[str, int] = {}

    def next_task(self, state: InstanceView) -> TaskView | None:
        """The oldest that this caller can answer, except that one which was put off goes to the back."""
        return min(_answerable(state), key=lambda task: self._put_off.get(task.confirm_id, 0), default=None)

    async def offer(
        self, state: InstanceView, task: TaskView | None, signal_names: list[str], question: trio.CancelScope
    ) -> bool:
        """Ask for one decision, inside `question`, and carry it out. False if the person leaves."""
        choices = self._choices(state, task, signal_names)
        self._show(state, task, signal_names)
        try:
            with question:
                decision = await self._decide(choices)
            if question.cancelled_caught:
                self._terminal.say("The instance has moved on, and no longer waits for that.", "yellow")
            elif isinstance(decision, Operation):
                await self._instance.operate(decision)
            elif decision is not None:
                instance = self._instance
                sent = await self._engine.signal(*decision, instance_id=instance.id, caller=instance.caller)
                if sent.kept:
                    why = "That payload did not pass the filter, so no" if sent.filtered else "No"
                    self._terminal.say(
                        f"{why} activity took that signal. It is kept until one does.", "yellow"
                    )
        except Refused as error:
            self._terminal.say(f"Refused: {error}", "red")
        except _Leaving:
            return False
        return True

    def _show(self, state: InstanceView, task: TaskView | None, signal_names: list[str]) -> None:
        if task is None:
            awaited = [f"{each.activity_name} is for {', '.join(each.assignees)}." for each in state.tasks]
            title, lines = "Waiting", [*awaited, *(f"It listens for {name}." for name in signal_names)]
        else:
            title, lines = task.activity_name, [task.config.get("notice", ""), task.config["prompt"]]
            if task.escalation is not None:
                title += f": {task.escalation.reason_code}"
            lines += _calls_of(task)
        if state.paused_reason == "OPERATOR":
            lines.append("The instance is paused.")
        body = harmless("\n".join(filter(None, lines)).strip() or "This task waits for your answer.")
        style = "red" if task is not None and task.escalation else "yellow"
        self._terminal.console.print(
            Panel(Text(body), title=Text(harmless(title), "bold"), title_align="left", border_style=style)
        )

    async def _decide(self, choices: dict[str, tuple[str, Decide]]) -> Operation | Signal | None:
        meanings = {key: meaning for key, (meaning, _) in choices.items()}
        self._terminal.show_choices(meanings)
        while True:
            try:
                typed = await self._terminal.ask("Your choice (a comment can follow a colon)")
            except EOFError:
                raise _Leaving from None
            name, _, comment = (typed, "", "") if typed in choices else typed.partition(":")
            try:
                decision = await choices[meant(name.strip(), meanings)][1]()
            except InvalidInput as error:
                self._terminal.say(str(error), "red")
            except EOFError:
                self._terminal.show_choices(meanings)
            else:
                if isinstance(decision, Operation):
                    decision.comment = comment.strip() or None
                return decision

    def _choices(
        self, state: InstanceView, task: TaskView | None, signal_names: list[str]
    ) -> dict[str, tuple[str, Decide]]:
        offered: list[Choice] = []
        if task is not None:
            graph = self._program.graphs[task.flow_id]
            offered += Questions(self._terminal, self._values, graph, task).choices()
        offered += _on_the_instance(state, task)
        if state.recallable:
            offered.append(("RECALL", "take back an answer that you sent", partial(self._recall, state)))
        if signal_names:
            meaning = f"send {' or '.join(signal_names)}"
            offered.append(("SIGNAL", meaning, partial(self._signal, signal_names)))
        if task is not None and (others := len(_answerable(state)) - 1):
            offered.append(
                ("NEXT", f"see another open task ({others:,} more)", partial(self._put_back, task))
            )
        offered.append(("LEAVE", "stop here, with nothing answered", _leave))
        choices: dict[str, tuple[str, Decide]] = {}
        for key, meaning, decide in offered:
            # A flow may have named an action as an operation is named.
            choices[f"{key}!" if key in choices else key] = meaning, decide
        return choices

    async def _recall(self, state: InstanceView) -> Operation:
        sent = {each.activity_id: each for each in state.recallable}
        names = {key: each.activity_name for key, each in sent.items()}
        chosen = sent[await self._terminal.choose("Which task", names)]
        return Operation(operation="WITHDRAW", confirm_id=chosen.confirm_id, recall=True)

    async def _signal(self, names: list[str]) -> Signal:
        name = await self._terminal.choose("Which", dict.fromkeys(names, "")) if names[1:] else names[0]
        text = await self._terminal.ask("Payload (JSON or text, optional)")
        return Signal(name, json_or_text(text, "The payload") if text else None)

    async def _put_back(self, task: TaskView) -> None:
        self._put_off[task.confirm_id] = max(self._put_off.values(), default=0) + 1


def _calls_of(task: TaskView) -> list[str]:
    """The input of the call that the task is about, after that of an earlier call which it may repeat."""
    config, escalation = task.config, task.escalation
    if escalation is not None and (earlier := escalation.earlier_call):
        result = {"Its result: ": earlier.result} if earlier.succeeded else {}
        shown = {"Earlier call: ": earlier.input, **result, "This call: ": escalation.input}
    elif "earlierArguments" in config:
        shown = {"Already called with: ": config["earlierArguments"], "This call: ": config["arguments"]}
    else:
        shown = {"": config["arguments"]} if "arguments" in config else {}
    return [label + msgspec.json.format(to_json(value).decode()) for label, value in shown.items()]


def _answerable(state: InstanceView) -> list[TaskView]:
    return [task for task in state.tasks if "SEND" in task.available_operations]


def _on_the_instance(state: InstanceView, task: TaskView | None) -> list[Choice]:
    def just(operation: Operation) -> Decide:
        async def decide() -> Operation:
            return operation

        return decide

    is_escalation = task is not None and task.escalation is not None
    closed_too = task.confirm_id if task is not None else None
    every = {
        "PAUSE": ("PAUSE", "start nothing new", just(Operation(operation="PAUSE"))),
        "RESUME": (
            "UNPAUSE" if is_escalation else "RESUME",
            "undo the pause",
            just(Operation(operation="RESUME")),
        ),
        "TERMINATE": (
            "TERMINATE",
            "cancel everything",
            just(Operation(operation="TERMINATE", confirm_id=closed_too)),
        ),
    }
    return [every[name] for name in state.available_operations]


async def _leave() -> None:
    raise _Leaving
