"""The runtime forms of the stored values that were read last.

Each item of an EACH may read one large output, which would otherwise be unsealed once for every item.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from trioflow.variables.secrets.authors import Author

_KEPT = 64
_CHEAP_TEXT_CHARS = 256


class _Reading(Struct):
    stored: Any
    """Held, so that no other object can take its id."""
    runtime: Any
    length: int
    reader: Author
    second: int
    """When its links were signed."""


class Readings:
    def __init__(self) -> None:
        self._by_id: dict[int, _Reading] = {}

    def read(
        self, stored: Any, author: Author | None, second: int, unseal: Callable[[Author | None, Any], Any]
    ) -> Any:
        is_large_text = isinstance(stored, str) and len(stored) >= _CHEAP_TEXT_CHARS
        if not is_large_text and not isinstance(stored, dict | list):
            return unseal(author, stored)
        reading = self._by_id.pop(id(stored), None)
        if reading is None or (reading.second != second and reading.runtime is not stored):
            reading = _Reading(stored, unseal(reader := Author(), stored), len(stored), reader, second)
        elif len(stored) > reading.length:
            added = unseal(reading.reader, tail := stored[reading.length :])
            if added is not tail or reading.runtime is not stored:
                reading.runtime = reading.runtime[: reading.length] + added
            reading.length, reading.second = len(stored), second
        self._by_id[id(stored)] = reading
        if len(self._by_id) > _KEPT:
            del self._by_id[next(iter(self._by_id))]
        if author is not None:
            author.given |= reading.reader.given
            author.quoted |= reading.reader.quoted
        return reading.runtime
