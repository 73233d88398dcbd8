"""One stream for a whole chat: its turns' streams, one after another."""

from trioflow.core.state.callers import ADMIN
from trioflow.errors import InvalidInput, NotFound, Unavailable
from trioflow.events.encoding import renumbered, sse_frames
from trioflow.runtime.chats.views import EVENTS_PER_TURN, no_such_chat
from trioflow.runtime.host import Host
from trioflow.runtime.process.wakers import Future
from trioflow.runtime.queries import open_reader
from trioflow.runtime.services.lookup import store_needed
from trioflow.runtime.services.streams import Reader
from trioflow.store.interface import TurnRow


class ChatReader:
    """Each call gives all that is ready, or waits. Cancelling a call loses nothing."""

    finished = False
    """A chat has no last turn. Once it is deleted, reading raises `NotFound`."""

    def __init__(self, host: Host, last: TurnRow, after: int) -> None:
        if not 0 <= after <= (last.number + 1) * EVENTS_PER_TURN:
            raise InvalidInput(f"This chat has no event id {after}.", code="invalid_cursor")
        self._host = host
        self._chat_id, self._owner = last.chat_id, last.owner
        self._new_turns = host.publisher.feed(host.chat_feed_key(last.chat_id))
        self._turn: Reader | None = None
        self.cursor = after

    async def open_turn(self) -> None:
        """Refuse a cursor that lies past its turn's last event, before anything is sent."""
        if self.cursor % EVENTS_PER_TURN:
            await self._find_turn()

    async def lines(self) -> bytes:
        """One line of JSON for each event."""
        while True:
            turn = self._turn or await self._next_turn()
            start = self.cursor - self.cursor % EVENTS_PER_TURN
            try:
                if lines := await turn.lines():
                    self.cursor = start + turn.cursor
                    return renumbered(lines, start)
            except NotFound:
                pass  # The turn has been pruned or deleted.
            self._turn, self.cursor = None, start + EVENTS_PER_TURN

    async def frames(self) -> bytes:
        """The same as server-sent events."""
        return sse_frames(await self.lines())

    async def _next_turn(self) -> Reader:
        feed = self._new_turns
        while True:
            # A future remembers a wake-up that comes while the store is being read.
            feed.waiting[news := _News()] = None
            try:
                if turn := await self._find_turn():
                    return turn
                if feed.closed:
                    raise Unavailable("The engine has stopped.")
                await news.result()
            finally:
                del feed.waiting[news]

    async def _find_turn(self) -> Reader | None:
        store = self._host.store
        number, seq = divmod(self.cursor, EVENTS_PER_TURN)
        with store_needed():
            rows = await store.turns(self._chat_id, after=max(number - 1, 0), limit=1)
            rows = rows or await store.turns(self._chat_id, before=number, limit=1)
        if not rows or rows[0].owner != self._owner or rows[0].number < number - 1:
            raise no_such_chat(self._chat_id)
        if (row := rows[0]).number >= number:
            seq = seq if row.number == number else 0
            try:
                self._turn = await open_reader(self._host, row.root, seq, ADMIN)
            except NotFound:
                return await self._find_turn()
            self.cursor = row.number * EVENTS_PER_TURN + seq
        return self._turn


class _News(Future):
    def wake(self) -> None:
        if self.is_done:
            super().wake()
        else:
            self.set_result(None)
