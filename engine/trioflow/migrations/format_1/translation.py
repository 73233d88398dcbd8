"""Rewriting one family's log from format 1 to format 2."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from trioflow.core.facts.work import TaskOpened
from trioflow.core.log import facts_in, replay
from trioflow.definition.graph import Program


class Log(NamedTuple):
    entries: dict[int, bytes]
    """The facts of each entry, by its number."""
    receipts: dict[str, bytes]


class Translation(NamedTuple):
    changed: Log
    child_viewers: set[str]
    """Those who had tasks only in children. Format 1 listed the root for them too."""


def translate(log: Log, program: Callable[[str], Program], keys: Sequence[bytes]) -> Translation:
    family = replay(None, log.entries.values())
    tasks = [fact.task for fact in facts_in(log.entries.values()) if isinstance(fact, TaskOpened)]
    of_root = {family.origin.user, *(name for task in tasks if not task.instance for name in task.assignees)}
    return Translation(Log({}, {}), {name for task in tasks for name in task.assignees} - of_root)
