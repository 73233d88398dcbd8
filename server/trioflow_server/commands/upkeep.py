"""`trioflow token`, `prune` and `backup`. Each is safe beside a running server."""

import os
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, TypeVar

import trio
from cyclopts import App, Parameter
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trioflow.core.limits import Limits
from trioflow.runtime.seams import wall_clock_ms
from trioflow.runtime.services import retention
from trioflow.runtime.services.files import Files
from trioflow.store.blobs import Blobs, FolderBlobs
from trioflow.store.interface import Store
from trioflow.store.sqlite.data_folder import back_up, require_store
from trioflow.store.sqlite.store import open_sqlite
from trioflow.variables import Vault
from trioflow_server.auth.tokens import Tokens, named_caller
from trioflow_server.commands.serve import DEFAULT_DATA, Database
from trioflow_server.settings import period_seconds

T = TypeVar("T")
Data = Annotated[Path, Parameter(help="The data folder.")]
Shared = Annotated[Database, Parameter(help="A PostgreSQL URL, in place of the data folder.")]

token = App(name="token", help="Create, list and revoke access tokens.")


def _with_store(data: Path, database: str | None, use: Callable[[Store, Blobs], Awaitable[T]]) -> T:
    async def open_and_use() -> T:
        if database is None:
            require_store(data)
            async with open_sqlite(data, exclusive=False) as local:
                return await use(local, FolderBlobs(data))
        from trioflow.store.postgres.blobs import PostgresBlobs
        from trioflow.store.postgres.store import open_postgres

        async with open_postgres(database) as shared:
            return await use(shared, PostgresBlobs(shared.database))

    return trio.run(open_and_use)


def _milliseconds(period: str) -> int:
    return round(period_seconds(period) * 1000)


def _moment(at_ms: int | None) -> str:
    return "never" if at_ms is None else f"{datetime.fromtimestamp(at_ms / 1000, UTC):%Y-%m-%d %H:%MZ}"


@token.command
def create(
    user: str,
    /,
    *,
    role: Annotated[tuple[str, ...], Parameter(negative="", show_default=False)] = (),
    expires_in: str | None = None,
    data: Data = DEFAULT_DATA,
    database: Shared = None,
) -> None:
    """Print a new token. It cannot be shown again.

    Parameters
    ----------
    user
        The name that assignees and history know this person or program by.
    role
        A role, such as admin or finance. Can be repeated.
    expires_in
        Its lifetime, such as 12h or 90d. By default it lasts until it is revoked.
    """
    caller, lifetime_ms = named_caller(user, role), None if expires_in is None else _milliseconds(expires_in)
    print(_with_store(data, database, lambda store, _: Tokens(store).create(caller, lifetime_ms)))


@token.command(name="list")
def list_tokens(*, data: Data = DEFAULT_DATA, database: Shared = None) -> None:
    """List the tokens, without their secrets."""
    table = Table("Id", "User", "Roles", "Created", "Expires", "State", box=None, pad_edge=False)
    for each in _with_store(data, database, lambda store, _: Tokens(store).all()):
        times = _moment(each.created_at_ms), _moment(each.expires_at_ms)
        table.add_row(*map(Text, (each.id, each.user, ",".join(each.roles), *times, each.state)))
    Console(width=1000).print(table)


@token.command
def revoke(
    which: Annotated[str, Parameter(name="id")], /, *, data: Data = DEFAULT_DATA, database: Shared = None
) -> None:
    """Revoke a token. Running servers refuse it from then on.

    Parameters
    ----------
    which
        The token's id, from the list, or the token itself.
    """
    revoked = _with_store(data, database, lambda store, _: Tokens(store).revoke(which))
    print(f"Revoked {revoked.id}, a token of {revoked.user}.")


def prune(*, older_than: str, data: Data = DEFAULT_DATA, database: Shared = None) -> None:
    """Delete instances that ended long ago, with their events and files. Unfinished ones always stay.

    Parameters
    ----------
    older_than
        How long ago they must have ended, such as 30d or 12h.
    """
    ended_before_ms = wall_clock_ms() - _milliseconds(older_than)

    async def delete(store: Store, blobs: Blobs) -> retention.Pruned:
        # Deleting signs no link, so it needs no key.
        vault = Vault([], public_url="", now_ms=wall_clock_ms, random_bytes=os.urandom)
        files = Files(store, blobs, vault, Limits(), wall_clock_ms, os.urandom)
        return await retention.prune(store, files, ended_before_ms)

    pruned = _with_store(data, database, delete)
    print(f"Instances deleted: {pruned.instances:,}. Files deleted: {pruned.files:,}.")


def backup(target: Path, /, *, data: Data = DEFAULT_DATA) -> None:
    """Copy a data folder, also while it is in use.

    Parameters
    ----------
    target
        A folder that does not exist yet. To restore, serve with it as --data.
    """
    back_up(data, target)
    print(f"{target} holds a copy of {data}, with its secret key. Keep it as safe as the original.")
