"""`trioflow key`: the secret key that encrypts passwords and signs links."""

from pathlib import Path
from typing import Annotated

import trio
from cyclopts import App, Parameter

from trioflow.errors import NotFound
from trioflow.store.keys import fingerprint, forget_key, new_key_text, rotate_key_file
from trioflow.store.sqlite.data_folder import DATABASE_NAME
from trioflow.store.sqlite.store import open_sqlite

DEFAULT_DATA = Path(".trioflow")

key = App(name="key", help="Make and rotate the secret key.")


@key.command
def new() -> None:
    """Print a new key, for TRIOFLOW_SECRET_KEY."""
    print(new_key_text())


@key.command
def rotate(*, data: Path = DEFAULT_DATA) -> None:
    """Put a new key first in the data folder's key file. The older keys stay, and still decrypt.

    Parameters
    ----------
    data
        The data folder.
    """
    newest = fingerprint(rotate_key_file(data)[0])
    print(f"The new key's fingerprint is {newest}. Restart the engine to use it, and back the key file up.")


@key.command
def forget(
    lost: Annotated[str, Parameter(name="fingerprint")],
    /,
    *,
    data: Path = DEFAULT_DATA,
    database: Annotated[str | None, Parameter(env_var="TRIOFLOW_DATABASE")] = None,
) -> None:
    """Let an engine start without a lost key, giving up the instances with passwords or files under it.

    Parameters
    ----------
    lost
        The fingerprint that the engine named when it refused to start.
    data
        The data folder.
    database
        The URL of a PostgreSQL store, in place of the data folder.
    """
    trio.run(_forget, lost, data, database)
    print(f"The store no longer asks for the key {lost}.")


async def _forget(lost: str, data: Path, database: str | None) -> None:
    if database is not None:
        from trioflow.store.postgres.store import open_postgres

        async with open_postgres(database) as shared:
            await forget_key(shared, lost)
    elif not (data / DATABASE_NAME).is_file():
        raise NotFound(f"There is no store in {data}. Name the data folder with --data.")
    else:
        async with open_sqlite(data, exclusive=False) as store:
            await forget_key(store, lost)
