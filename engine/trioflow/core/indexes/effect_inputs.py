"""Finding open effects by their true input.

A stored input holds ciphertext, which a rotated secret key changes, and a stored digest of the true input
would let its passwords be guessed. So this index is built in memory, as it is needed.
"""

import hashlib
from collections import deque
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import msgspec

from trioflow.core.state.ledger import Ledger
from trioflow.variables import Sealer


class InputIndex:
    """Of one of the ledger's tables."""

    def __init__(self, secrets: Sealer) -> None:
        self._secrets = secrets
        self._read_until: dict[tuple[str, str], int] = {}
        self._filed: dict[tuple[str, str, bytes], deque[tuple[str, int]]] = {}

    def matching(
        self, ledger: Ledger, keys: dict[str, int], scope: str, work: str, stored_input: Any
    ) -> Iterator[str]:
        """Those of `keys`, the table's entry for that scope and work, which have this input. Oldest first."""
        read_until = self._read_until.get((scope, work), 0)
        if read_until < ledger.clock:
            self._read_until[scope, work] = ledger.clock
            fresh = list(takewhile(lambda filed: filed[1] > read_until, reversed(keys.items())))
            for key, filed_at in reversed(fresh):
                name = scope, work, self.fingerprint(ledger.effects[key].input)
                self._filed.setdefault(name, deque()).append((key, filed_at))
        queue = self._filed.get((scope, work, self.fingerprint(stored_input)), deque())
        while queue and keys.get(queue[0][0]) != queue[0][1]:
            queue.popleft()
        return (key for key, filed_at in queue if keys.get(key) == filed_at)

    def fingerprint(self, stored_input: Any) -> bytes:
        true_input = self._secrets.unseal_without_signatures(stored_input)
        return hashlib.sha256(msgspec.json.encode(true_input, order="sorted")).digest()
