"""All of an engine's webhooks: what enters their backlogs, the bound on those, and what operators can do."""

import logging
from collections.abc import Sequence

import msgspec
import trio

from trioflow.core.queries.views import View
from trioflow.core.state.callers import Caller
from trioflow.errors import Forbidden, NotFound
from trioflow.events.encoding import head
from trioflow.runtime.host import Host
from trioflow.runtime.services.lookup import store_needed
from trioflow.runtime.webhooks.receiver import Receiver
from trioflow.runtime.webhooks.sender import Sender
from trioflow.store.interface import Backlog, IndexChanges, OutboxRow, StoreError, Write

BOUND_CHECK_SECONDS = 2.0
_DROPPED = "webhook_dropped"
"""The kind of record that counts the events which a webhook's bound has cost."""
_REMOVED_AT_ONCE = 1_000
_SHOWN = 10
FLUSH_SECONDS = 5
_FOR_EVER_MS = 2**62
_logger = logging.getLogger("trioflow")


class WaitingEvent(View):
    id: str
    """Its `webhook-id`."""
    timestamp: int
    attempts: int
    error: str | None
    next_attempt_at: int | None
    """None once it has been given up on."""


class WebhookView(View):
    name: str
    origin: str | None
    """The URL's scheme and host. None for a webhook that has left the settings, and still has a backlog."""
    events: list[str]
    pending: int
    pending_since: int | None
    given_up: int
    dropped: int
    """How many events it has ever lost to `max_backlog`."""
    oldest: list[WaitingEvent]


class _Stamp(msgspec.Struct):
    seq: int
    timestamp: int = 0


_read_stamp = msgspec.json.Decoder(_Stamp).decode


class Webhooks:
    def __init__(self, host: Host, receivers: Sequence[Receiver]) -> None:
        self._host = host
        self._store = host.store
        self._settings = {each.settings.key: each.settings for each in receivers}
        self._senders = {each.settings.key: Sender(host, each) for each in receivers}
        self._wanted_by: dict[bytes, list[str]] = {}
        self._may_have_grown = True
        for name, settings in self._settings.items():
            for event_type in dict.fromkeys(settings.events):
                self._wanted_by.setdefault(event_type.encode(), []).append(name)
        if receivers:
            host.committer.before_commit = self._fill
            host.committer.observers.append(self._committed)

    def start(self) -> None:
        for sender in self._senders.values():
            self._host.start_soon(sender.run)
        if self._senders:
            self._host.start_soon(self._keep_bounds)

    async def flush(self) -> None:
        """Before a store in memory is lost, what is due gets a last chance."""
        if not self._senders:
            return
        try:
            with trio.move_on_after(FLUSH_SECONDS):
                for sender in self._senders.values():
                    await sender.until_idle()
        finally:
            for name, backlog in (await self._store.backlogs()).items():
                message = "The webhook %s loses %d undelivered events, since the store is in memory."
                _logger.error(message, name, backlog.size)

    async def warn_of_strays(self) -> None:
        try:
            backlogs = await self._store.backlogs()
        except StoreError as error:
            _logger.warning("The webhooks' backlogs could not be checked: %s", error)
            return
        for name in sorted(backlogs.keys() - self._settings.keys()):
            message = (
                "%d events wait for the webhook %s, which is not in the settings. Give a webhook that `name`,"
                " or run `trioflow webhooks --discard %s`."
            )
            _logger.warning(message, backlogs[name].size, name, name)

    async def views(self, caller: Caller) -> list[WebhookView]:
        if not caller.is_admin:
            raise Forbidden("Only an admin can see or change the webhooks' backlogs.")
        with store_needed():
            backlogs = await self._store.backlogs()
            names = dict.fromkeys([*self._settings, *sorted(backlogs)])
            return [await self._view(name, backlogs.get(name, Backlog())) for name in names]

    async def retry(self, name: str, caller: Caller) -> WebhookView:
        await self._find(name, caller)
        with store_needed():
            await self._store.restart_outbox(name, self._host.now_ms())
        if name in self._senders:
            self._senders[name].wake()
        return await self._view_now(name)

    async def discard(self, name: str, caller: Caller) -> WebhookView:
        before = await self._find(name, caller)
        with store_needed():
            await self._store.remove_given_up(name, _FOR_EVER_MS)
            while before.origin is None and (
                rows := await self._store.oldest_in_outbox(name, _REMOVED_AT_ONCE)
            ):
                await self._store.remove_from_outbox(name, [row.id for row in rows])
        count = before.given_up + (before.pending if before.origin is None else 0)
        _logger.warning("%s has discarded %d events of the webhook %s.", caller.user, count, name)
        return await self._view_now(name)

    async def _find(self, name: str, caller: Caller) -> WebhookView:
        for view in await self.views(caller):
            if view.name == name:
                return view
        raise NotFound(f"There is no webhook {name!r:.100}.")

    async def _view_now(self, name: str) -> WebhookView:
        with store_needed():
            return await self._view(name, (await self._store.backlogs()).get(name, Backlog()))

    async def _view(self, name: str, backlog: Backlog) -> WebhookView:
        settings = self._settings.get(name)
        return WebhookView(
            name=name,
            origin=settings.origin if settings else None,
            events=list(settings.events) if settings else [],
            pending=backlog.pending,
            pending_since=backlog.pending_since_ms,
            given_up=backlog.given_up,
            dropped=await self._dropped(name),
            oldest=[
                WaitingEvent(
                    id=row.id,
                    timestamp=row.at_ms,
                    attempts=row.attempts,
                    error=row.error or None,
                    next_attempt_at=row.due_ms,
                )
                for row in await self._store.oldest_in_outbox(name, _SHOWN)
            ],
        )

    async def _dropped(self, name: str) -> int:
        return int(await self._store.record(_DROPPED, name) or 0)

    def _fill(self, write: Write) -> None:
        rows = []
        for line in write.events.splitlines():
            if names := self._wanted_by.get(head(line)[0]):
                stamp, now_ms = _read_stamp(line), self._host.now_ms()
                # An instance that goes on from a backup uses a `seq` again, for another event.
                event_id = f"evt_{write.root}_{stamp.seq}_{stamp.timestamp}"
                rows += [
                    OutboxRow(name, event_id, write.root, stamp.timestamp, now_ms, event=line)
                    for name in names
                ]
        if rows:
            write.indexes = write.indexes or IndexChanges()
            write.indexes.outbox = rows

    def _committed(self, changes: IndexChanges, is_certain: bool) -> None:
        for row in changes.outbox:
            self._may_have_grown = True
            self._senders[row.hook].wake()

    async def _keep_bounds(self) -> None:
        """One node keeps each webhook's bound, so that no excess is dropped twice."""
        while True:
            await trio.sleep(BOUND_CHECK_SECONDS)
            owned = [name for name in self._settings if self._host.owns(name)]
            if not owned or not (self._may_have_grown or self._host.is_shared):
                continue
            self._may_have_grown = False
            try:
                backlogs = await self._store.backlogs()
                for name in filter(backlogs.__contains__, owned):
                    await self._drop_oldest(name, backlogs[name].size - self._settings[name].max_backlog)
            except StoreError:
                self._may_have_grown = True  # The senders report a store that fails.

    async def _drop_oldest(self, name: str, count: int) -> None:
        """Events are counted and logged before they go, so that a crash cannot hide a loss."""
        while count > 0 and (rows := await self._store.oldest_in_outbox(name, min(count, _REMOVED_AT_ONCE))):
            await self._store.put_record(_DROPPED, name, b"%d" % (await self._dropped(name) + len(rows)))
            message = (
                "The backlog of the webhook %s is over max_backlog. %d events are dropped, from %s to %s."
            )
            _logger.error(message, name, len(rows), rows[0].id, rows[-1].id)
            await self._store.remove_from_outbox(name, [row.id for row in rows])
            count -= len(rows)
