"""Rewriting one family's log from format 1 to format 2."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from trioflow.core.log import replay
from trioflow.definition.graph import Program


class Log(NamedTuple):
    entries: dict[int, bytes]
    """The facts of each entry, by its number."""
    receipts: dict[str, bytes]


def translate(log: Log, program: Callable[[str], Program], keys: Sequence[bytes]) -> Log:
    """The entries and receipts that change."""
    replay(None, log.entries.values())
    return Log({}, {})
