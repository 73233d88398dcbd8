"""Sending and collecting letters. All that are ready for one address travel as one encrypted parcel."""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterable

import msgspec
import trio

from trioflow.errors import Unavailable
from trioflow.runtime.cluster.messages import Letter
from trioflow.runtime.cluster.periodic import Chore
from trioflow.runtime.wakers import Reply, Waker
from trioflow.store.interface import StoreError
from trioflow.store.postgres.mail import Mail
from trioflow.variables import VariableError, Vault

_BINDING = b"mail"
_BYTES_AT_ONCE = 4 * 1024 * 1024
_POLL_SECONDS = 0.5
_decode_parcel = msgspec.msgpack.Decoder(list[Letter]).decode
_logger = logging.getLogger("trioflow")


class Post:
    def __init__(
        self,
        mail: Mail,
        vault: Vault,
        lifetime_seconds: float,
        addresses: Callable[[], Iterable[str]],
        receive: Callable[[Letter], None],
    ) -> None:
        self._mail = mail
        self._vault = vault
        self._addresses = addresses
        self._receive = receive
        self._outbox: deque[tuple[str, msgspec.Raw, Reply | None]] = deque()
        self._outbox_bytes = 0
        self._waker = Waker()
        self.lifetime_seconds = lifetime_seconds
        self.collection = Chore("Collecting the mail", self._collect, _POLL_SECONDS)

    @property
    def is_backed_up(self) -> bool:
        return self._outbox_bytes > _BYTES_AT_ONCE

    def send(self, address: str, letter: Letter, reply: Reply | None = None) -> None:
        """If sending fails, the letter is dropped and `reply` is given the error."""
        encoded = msgspec.Raw(msgspec.msgpack.encode(letter))
        self._outbox.append((address, encoded, reply))
        self._outbox_bytes += len(encoded)
        self._waker.ring()

    async def run(self) -> None:
        while True:
            if not self._outbox:
                await self._waker.wait()
            parcels, replies = self._pack()
            try:
                await self._mail.send(parcels, self.lifetime_seconds)
            except StoreError as error:
                for reply in replies:
                    if not reply.is_given:
                        reply.give(error=Unavailable(str(error)))
                await trio.lowlevel.checkpoint()

    def _pack(self) -> tuple[list[tuple[str, str]], list[Reply]]:
        bundles: dict[str, list[msgspec.Raw]] = defaultdict(list)
        replies, size_bytes = [], 0
        while self._outbox and size_bytes < _BYTES_AT_ONCE:
            address, encoded, reply = self._outbox.popleft()
            bundles[address].append(encoded)
            size_bytes += len(encoded)
            if reply is not None:
                replies.append(reply)
        self._outbox_bytes -= size_bytes
        seal = self._vault.encrypt
        return [(to, seal(msgspec.msgpack.encode(each), _BINDING)) for to, each in bundles.items()], replies

    async def _collect(self) -> None:
        parcels, has_more = await self._mail.collect(self._addresses())
        if has_more:
            self.collection.hint()
        for parcel in parcels:
            try:
                letters = _decode_parcel(self._vault.decrypt(parcel, _BINDING))
            except (VariableError, msgspec.DecodeError):
                _logger.error("Mail from another node cannot be read. Do all have the same keys and version?")
                continue
            for letter in letters:
                self._receive(letter)
