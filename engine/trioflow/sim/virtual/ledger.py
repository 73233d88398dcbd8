"""What skills have done to the world outside. No crash of the engine undoes it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

Recorder = Callable[[str, str | None, dict[str, Any]], bool]
recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


def record_effect(name: str, /, *, key: str | None = None, **details: Any) -> bool:
    """Say that this call pays, sends or signs something. Only a simulation or a lab keeps a ledger.

    Like a service that honours idempotency keys, the ledger ignores a name and `key` that it has seen, and
    then this returns False. Without a `key`, every call takes effect.
    """
    record = recorder.get()
    return record is None or record(name, key, details)


class Ledger:
    def __init__(self) -> None:
        self.effects: dict[str, list[dict[str, Any]]] = {}
        """The details of each effect, by name and in order."""
        self._keys: set[tuple[str, str]] = set()

    def __getitem__(self, name: str) -> list[dict[str, Any]]:
        return self.effects.get(name, [])

    def record(self, name: str, key: str | None, details: dict[str, Any]) -> bool:
        if key is not None:
            if (name, key) in self._keys:
                return False
            self._keys.add((name, key))
        self.effects.setdefault(name, []).append(details)
        return True
