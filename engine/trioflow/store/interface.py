"""What the engine asks of a store.

A family (a root instance and its descendants) has one append-only log. Everything else here is an index
over those logs, written in the same transaction as the entry that changed it. A store never looks inside
facts, events or snapshots.
"""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

from trioflow.store.facets import NO_FACETS, Facets, Term


class StoreError(Exception):
    """The store failed. After a failed commit, either all of it or none of it is there."""


class FamilyRow(Struct, frozen=True, gc=False):
    """The root instance, as lists and recovery need it. Written with entry 1, and when it changes."""

    root: str
    flow_id: str
    status: str
    paused_reason: str | None
    started_by: str
    started_at_ms: int
    ended_at_ms: int | None
    executing: bool
    """Work was under way, so a restart must load this family."""
    wake_at_ms: int | None
    """When its earliest timer is due."""
    facets: Facets = NO_FACETS


class TaskRow(Struct, frozen=True, gc=False):
    confirm_id: str
    root: str
    assignees: tuple[str, ...]
    opened_at_ms: int
    in_child: bool = False
    flow_id: str = ""
    activity: str = ""
    reason: str | None = None
    """Of an escalation."""


TurnState = Literal["waiting", "interrupting", "begun", "ended", "dropped"]
"""An `interrupting` turn waits, and wants the earlier ones stopped. A `dropped` one ended while it waited."""
OPEN_STATES = ("waiting", "interrupting", "begun")
TurnSelection = Literal["all", "open", "ended"]


class TurnRow(Struct, frozen=True, gc=False):
    """A family that is a turn of a chat. Written with entry 1, and when its state changes."""

    chat_id: str
    number: int
    """A chat's turns are numbered 1, 2, 3 … and have one owner."""
    root: str
    flow_id: str
    owner: str
    started_at_ms: int
    state: TurnState
    record: bytes = b""
    """What later turns need of this one."""


class OutboxRow(Struct, frozen=True, gc=False):
    """An event that a webhook has not taken yet. It outlives its family."""

    hook: str
    id: str
    root: str
    at_ms: int
    due_ms: int | None
    """The time of the next attempt, or None if it has been given up on."""
    attempts: int = 0
    error: str = ""
    event: bytes = b""


class Backlog(Struct, frozen=True):
    pending: int = 0
    given_up: int = 0
    pending_since_ms: int | None = None

    @property
    def size(self) -> int:
        return self.pending + self.given_up


class IndexChanges(Struct):
    """Removals apply after additions, so a task that opens and closes in one entry leaves no row."""

    opened_tasks: list[TaskRow] = []
    """Unless a task is a child's, its assignees may see the root from now on, also after it has closed.

    An open task that is given again, with the same time and assignees, replaces its row.
    """
    closed_tasks: list[str] = []
    subscriptions: list[str] | None = None
    """If given, all the signal names that the family now listens for."""
    receipts: list[tuple[str, bytes]] = []
    """Idempotency keys and their replies. A key is unique over the whole store."""
    uploads: list[str] = []
    """Keys of uploads that must now live as long as the family."""
    turn: TurnRow | None = None
    terms: dict[str, list[Term]] = {}
    """For each group that has changed, all the terms that the family is now found by."""
    outbox: Sequence[OutboxRow] = ()
    more_subscriptions: Sequence[str] = ()
    """Signal names to add to those that the store has for the family."""


class Write(Struct, gc=False):
    """One log entry. Entries are numbered 1, 2, 3 … and their events' `seq` runs on with no gap."""

    root: str
    number: int
    last_seq: int
    facts: bytes
    events: bytes
    """One line of JSON for each event, the last of which has `last_seq`. It may be empty."""
    row: FamilyRow | None = None
    indexes: IndexChanges | None = None
    snapshot: bytes | None = None
    """The state after this entry. It replaces the family's earlier snapshot."""


class StoredFamily(Struct):
    snapshot: bytes | None
    facts: list[bytes]
    """Of each entry after the snapshot, in order."""
    number: int
    last_seq: int


class Store(Protocol):
    """Every method raises `StoreError` when the store fails."""

    async def commit(self, writes: Sequence[Write]) -> Sequence[str]:
        """Make the writes durable in one transaction. There is at most one for each family.

        Returns the roots whose writes were left out, whole, because their entry number or one of their
        receipt keys was already taken, because their family has been pruned, or because they start a turn
        that does not follow its chat's last.
        """

    async def load(self, root: str, *, whole_log: bool = False) -> StoredFamily | None:
        """The snapshot and the log's tail, or with `whole_log` every entry and no snapshot."""

    async def read_events(self, root: str, after_seq: int, max_bytes: int) -> list[tuple[int, bytes]]:
        """`last_seq` and `events` of the entries that hold events past `after_seq`, in order.

        Entries come whole. The list stops with the one that passes `max_bytes`.
        """

    async def family(self, root: str) -> tuple[FamilyRow, int] | None:
        """The family's row and its last `seq`, read at one moment."""

    async def families(
        self,
        *,
        status: str | None = None,
        flow_id: str | None = None,
        visible_to: Sequence[str] | None = None,
        terms: Sequence[Term] = (),
        among: Sequence[str] | None = None,
        before: str | None = None,
        limit: int,
    ) -> list[FamilyRow]:
        """In falling order of root, which is newest first.

        `visible_to` keeps those that one of these names started, or was given a task in the root of.
        `terms` keeps those that have them all, and `among` those with one of these distinct roots.
        """

    async def roots_by_fragment(self, beginnings: Sequence[str], limit: int) -> list[str]:
        """A root for each fragment that begins with one of these texts, of two characters or more."""

    async def executing(self) -> list[str]:
        """The roots whose row says `executing`, in rising order."""

    async def alarms(self, limit: int) -> list[tuple[int, str]]:
        """The earliest `wake_at_ms` values with their roots, earliest first."""

    async def tasks(
        self,
        *,
        assigned_to: Sequence[str] | None = None,
        among: Sequence[str] | None = None,
        after: tuple[int, str] | None = None,
        limit: int,
    ) -> list[TaskRow]:
        """Open tasks in rising order of `(opened_at_ms, confirm_id)`, which is also the cursor."""

    async def count_open_tasks(self) -> tuple[int, dict[str, int]]:
        """How many there are, and for each reason that has any, how many of them are escalations."""

    async def task_ids(self, root: str) -> list[str]:
        """Of the family's open tasks, in rising order."""

    async def subscribers(self, signal_name: str) -> list[str]:
        """The roots that listen for this signal, in rising order."""

    async def turns(
        self,
        chat_id: str,
        which: TurnSelection = "all",
        *,
        after: int | None = None,
        before: int | None = None,
        limit: int,
        with_records: bool = False,
    ) -> list[TurnRow]:
        """In rising order of number: the first ones past `after`, or without that the last ones."""

    async def turn(self, root: str) -> TurnRow | None: ...

    async def last_turns(
        self, *, owner: str | None = None, flow_id: str | None = None, before: str | None = None, limit: int
    ) -> list[TurnRow]:
        """One for each chat, in falling order of root. Their records may be left out."""

    async def stalled_chats(self) -> list[str]:
        """The chats in which a turn is due to begin, or to be interrupted."""

    async def next_in_outbox(self, hook: str, without: Sequence[str], limit: int) -> list[OutboxRow]:
        """The earliest due of this engine's own families, apart from those with these ids."""

    async def oldest_in_outbox(self, hook: str, limit: int) -> list[OutboxRow]:
        """In rising order of `(at_ms, id)`, and without their events."""

    async def backlogs(self) -> dict[str, Backlog]:
        """Of each webhook that has one."""

    async def note_attempt(self, row: OutboxRow) -> None:
        """Store the row's `due_ms`, `attempts` and `error`, unless it has been removed."""

    async def restart_outbox(self, hook: str, due_ms: int) -> None:
        """Make each row that has had an attempt due then, as if it had had none."""

    async def remove_from_outbox(self, hook: str, ids: Sequence[str]) -> None: ...

    async def remove_given_up(self, hook: str, before_ms: int) -> None: ...

    async def receipt(self, key: str) -> bytes | None: ...

    async def record(self, kind: str, key: str) -> bytes | None:
        """A small value that belongs to no family, such as a definition, a token or an upload's details."""

    async def records(self, kind: str) -> dict[str, bytes]: ...

    async def record_keys(self, kind: str) -> list[str]:
        """In rising order."""

    async def put_record(self, kind: str, key: str, value: bytes, *, replace: bool = True) -> bytes:
        """Returns the value now stored, which without `replace` may be an earlier one."""

    async def swap_record(self, kind: str, key: str, expected: bytes | None, value: bytes) -> bool:
        """Store the value only if the record is `expected`, or with None is absent. Says whether it did."""

    async def delete_record(self, kind: str, key: str) -> None: ...

    async def kept_uploads(self, keys: Sequence[str]) -> list[str]:
        """Those of the keys that some family still keeps."""

    async def prune(self, ended_before_ms: int, limit: int) -> list[str]:
        """Delete up to `limit` families that ended before then, with all their rows. Returns their roots.

        A chat that has an open turn keeps all its turns, which are that turn's history. Any other loses
        them oldest first, although a dropped one may have ended before an earlier one.
        """

    async def delete_families(self, roots: list[str]) -> None:
        """Delete these families, which have ended, with all their rows and in one transaction."""
