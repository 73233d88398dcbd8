"""Chats as their owner or an admin sees them. The structs are also the bodies of the HTTP API."""

import re
from typing import Any, Literal

from msgspec.structs import asdict

from trioflow.core.chats.records import TurnRecord, decode_record, record_of
from trioflow.core.queries.views import Page, View
from trioflow.core.state.callers import Caller
from trioflow.errors import Conflict, Forbidden, InvalidInput, NotFound
from trioflow.events.contract import Status
from trioflow.runtime.host import Host
from trioflow.runtime.queries import check_limit
from trioflow.runtime.services.chat_turns import check_chat_id
from trioflow.runtime.services.lookup import store_needed
from trioflow.store.interface import OPEN_STATES, TurnRow
from trioflow.variables import Sealer

EVENTS_PER_TURN = 1_000_000_000
"""On a chat's stream, an event's `seq` is its turn's number times this, plus its `seq` within the turn."""
_TITLE_CHARS = 100


class ChatSummary(View):
    chat_id: str
    flow_id: str
    owner: str
    title: str
    """How the first message begins."""
    last_turn: int
    started_at: int
    updated_at: int
    """When the last message came."""
    busy: bool


class TurnView(View):
    number: int
    process_inst_id: str
    status: Status | Literal["queued"]
    started_at: int
    error: str | None
    reason_code: str | None
    messages: list[dict[str, Any]]
    """In the shape of the chat completions protocol. An open turn has those that are complete so far."""


class ChatView(ChatSummary):
    turns: list[TurnView]
    """The latest ones, oldest first."""
    next: str | None
    """The cursor of the turns before these."""
    variables: dict[str, Any]
    """Those with `scope: chat`, as the last turn to end left them."""
    follow_after: int
    """Past this event id, the chat's stream has all of every turn that had not ended."""


class DeletedChat(View):
    deleted_turns: int


def no_such_chat(chat_id: str) -> NotFound:
    return NotFound(f"There is no chat {chat_id!r:.100}.")


async def last_turn(host: Host, chat_id: str, caller: Caller) -> TurnRow:
    check_chat_id(chat_id)
    with store_needed():
        found = await host.store.turns(chat_id, limit=1)
    if not found:
        raise no_such_chat(chat_id)
    if not caller.is_admin and caller.user != found[0].owner:
        raise Forbidden("Only a chat's owner and admins can see it.")
    return found[0]


def sealer_of(host: Host, record: TurnRecord) -> Sealer:
    return Sealer(host.vault, record.notes)


async def list_chats(
    host: Host, caller: Caller, flow_id: str | None, cursor: str | None, limit: int
) -> Page[ChatSummary]:
    check_limit(limit)
    if cursor is not None and not re.fullmatch("[0-9a-f]{1,64}", cursor):
        raise _no_cursor()
    owner = None if caller.is_admin else caller.user
    with store_needed():
        rows = await host.store.last_turns(owner=owner, flow_id=flow_id, before=cursor, limit=limit + 1)
        items = [await _summary(host, last) for last in rows[:limit]]
    return Page(items=items, next=rows[limit - 1].root if len(rows) > limit else None)


async def read_chat(host: Host, chat_id: str, caller: Caller, cursor: str | None, limit: int) -> ChatView:
    check_limit(limit)
    if cursor is not None and not re.fullmatch("[0-9]{1,18}", cursor):
        raise _no_cursor()
    last, store = await last_turn(host, chat_id, caller), host.store
    end = last.number + 1
    before = end if cursor is None else min(int(cursor), end)
    with store_needed():
        # The first open turn is read first, so a turn that ends meanwhile is on the stream as well.
        first_open = await store.turns(chat_id, "open", after=0, before=end, limit=1)
        rows = await store.turns(chat_id, before=before, limit=limit + 1, with_records=True)
        ended = await store.turns(chat_id, "ended", before=end, limit=1, with_records=True)
        summary = await _summary(host, last)
    if any(row.owner != last.owner for row in (*rows, *ended)):
        raise no_such_chat(chat_id)  # It has just been deleted, and its id taken by someone else.
    variables = {}
    for record in (decode_record(row.record) for row in ended):
        variables = sealer_of(host, record).preview(
            {key: each.value for key, each in record.variables.items()}
        )
    return ChatView(
        **asdict(summary),
        turns=[await _turn(host, row) for row in rows[-limit:]],
        next=str(rows[1].number) if len(rows) > limit else None,
        variables=variables,
        follow_after=(first_open[0].number if first_open else end) * EVENTS_PER_TURN,
    )


def _no_cursor() -> InvalidInput:
    return InvalidInput("That is not a cursor that an earlier page gave.", code="invalid_cursor")


async def _summary(host: Host, last: TurnRow) -> ChatSummary:
    found = await host.store.turns(last.chat_id, after=0, limit=1, with_records=True)
    first, title = last, ""
    if found and found[0].owner == last.owner:
        record = decode_record((first := found[0]).record)
        asked = next((each["content"] for each in record.messages if each.get("role") == "user"), "")
        title = sealer_of(host, record).mask(asked) if isinstance(asked, str) else ""
    return ChatSummary(
        chat_id=last.chat_id,
        flow_id=last.flow_id,
        owner=last.owner,
        title=title[:_TITLE_CHARS],
        last_turn=last.number,
        started_at=first.started_at_ms,
        updated_at=last.started_at_ms,
        busy=last.state != "ended" and bool(await host.store.turns(last.chat_id, "open", limit=1)),
    )


async def _turn(host: Host, row: TurnRow) -> TurnView:
    record = decode_record(row.record)
    if row.state == "begun":
        try:
            record = await host.inspect(row.root, record_of)
        except Conflict:
            record.status = "set_aside"
    secrets = sealer_of(host, record)
    return TurnView(
        number=row.number,
        process_inst_id=row.root,
        status="queued" if row.state in OPEN_STATES and row.state != "begun" else record.status,
        started_at=row.started_at_ms,
        error=secrets.mask(record.error),
        reason_code=record.reason_code,
        messages=secrets.preview(record.messages),
    )
