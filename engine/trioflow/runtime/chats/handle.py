"""A handle on one chat, for one caller. It holds nothing but the id."""

from trioflow.core.chats.records import decode_record
from trioflow.core.commands import Operate, Operation
from trioflow.core.state.callers import ADMIN, Caller
from trioflow.errors import Conflict, NotFound
from trioflow.runtime.chats.reader import ChatReader
from trioflow.runtime.chats.views import ChatView, DeletedChat, last_turn, read_chat, sealer_of
from trioflow.runtime.host import Host
from trioflow.runtime.services.lookup import store_needed
from trioflow.runtime.services.streams import Events
from trioflow.store.interface import OPEN_STATES, TurnRow

_TURNS_PER_READ = 200


class ChatHandle:
    __slots__ = ("_host", "caller", "id")

    def __init__(self, host: Host, chat_id: str, caller: Caller) -> None:
        self._host = host
        self.id = chat_id
        self.caller = caller

    def __repr__(self) -> str:
        return f"<Chat {self.id}>"

    async def read(self, *, cursor: str | None = None, limit: int = 50) -> ChatView:
        """With its latest turns. The view's `next` is the cursor of those before."""
        return await read_chat(self._host, self.id, self.caller, cursor, limit)

    def events(self, after: int = 0) -> Events:
        """Every turn's events whose `seq` is past `after`, turn after turn, for as long as the chat lasts."""
        return Events(lambda: self.reader(after))

    async def reader(self, after: int = 0) -> ChatReader:
        """The same events as bytes, in batches."""
        reader = ChatReader(self._host, await last_turn(self._host, self.id, self.caller), after)
        await reader.open_turn()
        return reader

    async def delete(self) -> DeletedChat:
        """Terminate its open turns, and delete every turn with its events and files."""
        host, deleted = self._host, 0
        async with host.chat_lock(self.id):
            owner = (await last_turn(host, self.id, self.caller)).owner
            # Another node may add a turn meanwhile.
            while turns := await self._turns_of(owner):
                if open_roots := [root for root, is_open in turns.items() if is_open]:
                    # The last one first, so that none begins when the one before it ends.
                    for root in reversed(open_roots):
                        await self._terminate(root)
                    continue
                with store_needed():
                    await host.store.delete_families(list(turns))
                deleted += len(turns)
        host.publisher.announce_turn(host.chat_feed_key(self.id), 0)
        return DeletedChat(deleted_turns=deleted)

    async def _turns_of(self, owner: str) -> dict[str, bool]:
        """By root, whether each is open. Their files are released first, so a crash leaves none behind."""
        host = self._host
        turns: dict[str, bool] = {}
        rows: list[TurnRow] = []
        uploads: dict[str, None] = {}
        with store_needed():
            while rows := await host.store.turns(
                self.id, after=rows[-1].number if rows else 0, limit=_TURNS_PER_READ, with_records=True
            ):
                for row in (row for row in rows if row.owner == owner):
                    turns[row.root] = row.state in OPEN_STATES
                    record = decode_record(row.record)
                    uploads |= dict.fromkeys([*record.uploads, *sealer_of(host, record).upload_keys()])
        await host.files.release(uploads)
        return turns

    async def _terminate(self, root: str) -> None:
        operation = Operation(operation="TERMINATE", comment="Its chat was deleted.")
        try:
            await self._host.deliver(Operate(Caller(self.caller.user, ADMIN.roles), root, operation), None)
        except (Conflict, NotFound) as refusal:
            if refusal.code not in ("instance_ended", "not_found"):
                raise
