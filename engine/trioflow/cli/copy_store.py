"""`trioflow copy-store`: from one node on SQLite to many on PostgreSQL."""

from functools import partial
from pathlib import Path
from typing import Annotated

import trio
from cyclopts import Parameter

from trioflow.cli.key import DEFAULT_DATA
from trioflow.store.keys import KEY_FILE_NAME, KEY_VARIABLE
from trioflow.store.sqlite.data_folder import require_store


def copy_store(
    *, data: Path = DEFAULT_DATA, database: Annotated[str, Parameter(env_var="TRIOFLOW_DATABASE")]
) -> None:
    """Copy a data folder into PostgreSQL: instances, waiting ones too, events, files, flows and tokens.

    Parameters
    ----------
    data
        The data folder. Its server must be stopped. It is left as it is.
    database
        The URL of a database that trioflow has not used yet.
    """
    from trioflow.store.postgres.copying import Copied, copy_folder
    from trioflow.store.postgres.store import open_postgres

    async def copy() -> Copied:
        async with open_postgres(database) as store:
            return await store.database.on_thread(partial(copy_folder, data))

    require_store(data)
    copied = trio.run(copy)
    print(
        f"Instances copied: {copied.instances:,} ({copied.unfinished:,} unfinished). Files: {copied.files:,}."
    )
    key_file = data / KEY_FILE_NAME
    key = f"the content of {key_file}" if key_file.exists() else "the value that it had"
    print(f"On every node, set {KEY_VARIABLE} to {key}.")
    print(f"Do not serve {data} again: its unfinished instances would run twice.")
