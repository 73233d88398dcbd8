"""Serving an engine that your own program has opened."""

import logging
import os
from collections.abc import Awaitable, Callable
from pathlib import Path

import trio

from trioflow.runtime.engine import Engine
from trioflow_server.auth.tokens import ADMIN_TOKEN_FILE_NAME, Tokens
from trioflow_server.http.transport import listen
from trioflow_server.serving import serve_engine

_logger = logging.getLogger("trioflow.server")


async def serve(
    engine: Engine,
    bind: str = "127.0.0.1:8600",
    *,
    auth: bool = True,
    token_file: str | os.PathLike[str] = f".trioflow/{ADMIN_TOKEN_FILE_NAME}",
    stop: Callable[[], Awaitable[object]] = trio.sleep_forever,
    task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve the API and the console until cancelled, or shut down gracefully once `stop` returns.

    `nursery.start` returns the URL. If the store has never had a token, an admin's goes to `token_file`.
    Without `auth`, the address must be a loopback one.
    """
    with listen(bind, loopback_only=not auth) as listener:
        if auth and await Tokens(engine.store).create_first(path := Path(token_file).absolute()):
            _logger.warning("The first admin token is in %s", path)
        await serve_engine(engine, listener, stop, auth=auth, task_status=task_status)
