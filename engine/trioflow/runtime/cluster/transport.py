"""Sending and collecting messages. All that are ready for one address travel as one encrypted batch."""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterable

import msgspec
import trio

from trioflow.errors import Unavailable
from trioflow.runtime.cluster.messages import Message
from trioflow.runtime.cluster.periodic import Periodic
from trioflow.runtime.process.wakers import Future
from trioflow.store.interface import StoreError
from trioflow.store.postgres.mail import Mail
from trioflow.variables import VariableError, Vault

_BINDING = b"mail"
_BYTES_AT_ONCE = 4 * 1024 * 1024
_POLL_SECONDS = 0.5
_decode_batch = msgspec.msgpack.Decoder(list[Message]).decode
_logger = logging.getLogger("trioflow")


class Transport:
    def __init__(
        self,
        mail: Mail,
        vault: Vault,
        lifetime_seconds: float,
        addresses: Callable[[], Iterable[str]],
        receive: Callable[[Message], None],
    ) -> None:
        self._mail = mail
        self._vault = vault
        self._addresses = addresses
        self._receive = receive
        self._outbox: deque[tuple[str, msgspec.Raw, Future | None]] = deque()
        self._outbox_bytes = 0
        self._idle = trio.lowlevel.ParkingLot()
        self.lifetime_seconds = lifetime_seconds
        self.polling = Periodic("Collecting the mail", self._collect, _POLL_SECONDS)

    @property
    def is_backed_up(self) -> bool:
        return self._outbox_bytes > _BYTES_AT_ONCE

    def send(self, address: str, message: Message, future: Future | None = None) -> None:
        """If sending fails, the message is dropped and `future` is given the error."""
        encoded = msgspec.Raw(msgspec.msgpack.encode(message))
        self._outbox.append((address, encoded, future))
        self._outbox_bytes += len(encoded)
        self._idle.unpark()

    async def run(self) -> None:
        while True:
            if not self._outbox:
                await self._idle.park()
            batches, futures = self._pack()
            try:
                await self._mail.send(batches, self.lifetime_seconds)
            except StoreError as error:
                for future in futures:
                    if not future.is_done:
                        future.set_exception(Unavailable(str(error)))
                await trio.lowlevel.checkpoint()

    def _pack(self) -> tuple[list[tuple[str, str]], list[Future]]:
        by_address: dict[str, list[msgspec.Raw]] = defaultdict(list)
        futures, size_bytes = [], 0
        while self._outbox and size_bytes < _BYTES_AT_ONCE:
            address, encoded, future = self._outbox.popleft()
            by_address[address].append(encoded)
            size_bytes += len(encoded)
            if future is not None:
                futures.append(future)
        self._outbox_bytes -= size_bytes
        seal = self._vault.encrypt
        return [
            (to, seal(msgspec.msgpack.encode(each), _BINDING)) for to, each in by_address.items()
        ], futures

    async def _collect(self) -> None:
        batches, has_more = await self._mail.collect(self._addresses())
        if has_more:
            self.polling.hint()
        for batch in batches:
            try:
                messages = _decode_batch(self._vault.decrypt(batch, _BINDING))
            except (VariableError, msgspec.DecodeError):
                _logger.error("Mail from another node cannot be read. Do all have the same keys and version?")
                continue
            for message in messages:
                self._receive(message)
