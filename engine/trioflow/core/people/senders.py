"""Who may send which signal, and which names a flow can take at all."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from trioflow.core.decision import Decision
from trioflow.core.people.principals import expand_names
from trioflow.core.run_context import RunContext
from trioflow.core.state.callers import Caller
from trioflow.core.state.ids import root_id
from trioflow.core.state.signals import Emitter
from trioflow.definition.expressions.compiling import SYSTEM_NAMES, ExpressionError, is_template, names_in
from trioflow.definition.graph import Graph, Node
from trioflow.errors import Forbidden, Refused

_MARKUP_AND_BETWEEN = re.compile(r"\{[{%#].*\}", re.DOTALL)


class Sender(NamedTuple):
    """An EMIT sends for whoever started its root instance, and also as `flow:ID`."""

    caller: Caller
    flow_name: str | None = None
    is_family: bool = False

    @classmethod
    def of(cls, decision: Decision, caller: Caller, emitter: Emitter | None) -> "Sender":
        if emitter is None:
            return cls(caller)
        return cls(
            caller, f"flow:{emitter.flow_id}", root_id(emitter.instance_id) == decision.family.origin.root
        )

    def among(self, names: tuple[str, ...]) -> bool:
        return self.caller.among(names) or self.flow_name in names or (self.is_family and not names)


def awaited_events(graphs: Iterable[Graph]) -> set[str]:
    return {node.awaited_event for graph in graphs for node in graph.nodes.values() if node.awaited_event}


def can_come_to(event: str | None, name: str) -> bool:
    """Of a name that is built from values, only the text around them is known before it subscribes."""
    if event is None or not is_template(event):
        return event == name
    before, after = _MARKUP_AND_BETWEEN.split(event)
    return name.startswith(before.rstrip()) and name.endswith(after.lstrip())


def require_sender(decision: Decision, sender: Sender, name: str) -> None:
    if not sender.caller.is_admin and not _is_sender(decision, sender, name):
        who = (
            "You are not"
            if sender.flow_name is None
            else f"Neither {sender.flow_name} nor whoever started it is"
        )
        raise Forbidden(f"{who} among the senders of the signal {name!r:.100}.")


def _is_sender(decision: Decision, sender: Sender, name: str) -> bool:
    """A name that no activity waits for is let through for any signal's sender, to be refused as unknown."""
    waiting = [
        (graph, node)
        for graph in decision.program.graphs.values()
        for node in graph.nodes.values()
        if node.awaited_event
    ]
    named = [(graph, node) for graph, node in waiting if can_come_to(node.awaited_event, name)]
    subscriptions = [
        each for each in decision.family.subscriptions.values() if each.event == name or not named
    ]
    return any(each.senders and sender.among(each.senders) for each in subscriptions) or any(
        sender.among(names)
        for graph, node in named or waiting
        for names in _senders_now(decision, graph, node)
    )


def _senders_now(decision: Decision, graph: Graph, node: Node) -> Iterator[tuple[str, ...]]:
    """Whom `senders` would name if the activity subscribed now. They may send a signal to be kept for it."""
    if not node.config.senders:
        yield ()
    for entry in node.config.senders:
        if not is_template(entry):
            yield (entry,)
            continue
        # System values are known before a child starts. Its variables and outputs are not.
        needs_own_instance = not names_in(entry).issubset(SYSTEM_NAMES)
        for instance in decision.family.instances.values():
            if needs_own_instance and decision.graph(instance) is not graph:
                continue
            for run in instance.live_runs():
                with suppress(ExpressionError, Refused):
                    yield expand_names(RunContext(decision, instance, run), "senders", (entry,))
