"""Finding open effects by their true input.

A stored input holds ciphertext, which a rotated secret key changes, and a stored digest of the true input
would let its passwords be guessed. So this index is built in memory, as it is needed.
"""

import hashlib
from bisect import insort
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import msgspec

from trioflow.core.state.ledger import Ledger
from trioflow.variables import Sealer


def _number(text: str) -> int | float:
    """A browser writes 10 where a model or a division gives 10.0, and both mean one amount."""
    return int(number) if (number := float(text)).is_integer() else number


_with_whole_numbers = msgspec.json.Decoder(float_hook=_number).decode


class InputIndex:
    """An index of one of the ledger's two tables, `reusable` or `questioned`."""

    def __init__(self, secrets: Sealer, *, by_number: bool = False) -> None:
        """`by_number` orders the keys as they were first issued, and not as they were filed.

        Of two equal instalments, the first then gets its own key again however often it is sent back.
        """
        self._secrets = secrets
        self._by_number = by_number
        self._read_until: dict[tuple[str, str], int] = {}
        self._filed: dict[tuple[str, str, bytes], list[tuple[int, int, str]]] = {}

    def matching(
        self, ledger: Ledger, keys: dict[str, int], item_path: str, work: str, stored_input: Any
    ) -> Iterator[str]:
        """The keys with this input, oldest first. `keys` is the table's entry for that path and work."""
        read_until = self._read_until.get((item_path, work), 0)
        if read_until < ledger.clock:
            self._read_until[item_path, work] = ledger.clock
            fresh = list(takewhile(lambda filed: filed[1] > read_until, reversed(keys.items())))
            for key, filed_at in reversed(fresh):
                effect = ledger.effects[key]
                queue = self._filed.setdefault((item_path, work, self.fingerprint(effect.input)), [])
                insort(queue, (effect.number if self._by_number else 0, filed_at, key))
        queue = self._filed.get((item_path, work, self.fingerprint(stored_input)), [])
        while queue and keys.get(queue[0][2]) != queue[0][1]:
            del queue[0]
        return (key for _, filed_at, key in queue if keys.get(key) == filed_at)

    def fingerprint(self, stored_input: Any) -> bytes:
        true_input = self._secrets.unseal_without_signatures(stored_input)
        levelled = _with_whole_numbers(msgspec.json.encode(true_input))
        return hashlib.sha256(msgspec.json.encode(levelled, order="sorted")).digest()
