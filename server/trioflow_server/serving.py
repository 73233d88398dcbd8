"""An engine behind a listening socket, from the first request to a bounded shutdown."""

import logging
import socket
from collections.abc import Awaitable, Callable

import trio

from trioflow.definition.durations import seconds
from trioflow.runtime.engine import Engine
from trioflow.runtime.services.retention import prune_for_ever
from trioflow_server.app import create_app
from trioflow_server.auth.access import is_loopback
from trioflow_server.http.transport import Transport
from trioflow_server.service import Service
from trioflow_server.settings import read_server_settings

_logger = logging.getLogger("trioflow.server")


async def serve_engine(
    engine: Engine,
    listener: socket.socket,
    stop: Callable[[], Awaitable[object]] = trio.sleep_forever,
    *,
    auth: bool = True,
    simulated_model: bool = False,
    task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve until `stop` returns, and then shut down gracefully. `nursery.start` returns the URL."""
    settings = read_server_settings(engine.settings.server)
    host, port = listener.getsockname()[:2]
    url = f"{'https' if settings.tls_certificate else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
    engine.vault.public_url = engine.settings.public_url or url
    if not is_loopback(host) and engine.settings.public_url is None:
        _logger.warning(
            "Links to files will start with %s. Set public_url to the address that clients use.", url
        )
    service = Service(engine, settings, auth=auth, simulated_model=simulated_model)
    app = create_app(service)
    transport = Transport(app, settings, service.limits.value_bytes)
    service.metrics.add("connections", "Open connections.", lambda: len(transport.connections))
    service.metrics.add("verifications", "Drafts being verified.", lambda: service.verifier.running)
    service.metrics.add("stalled_clients_total", "Clients dropped for not reading.", lambda: transport.stalls)

    async def shut_down() -> None:
        try:
            await stop()
            _logger.info("Shutting down, within %g seconds.", settings.shutdown_seconds)
            service.streams.close()
            await transport.stop()
            await trio.sleep(settings.shutdown_seconds)
        finally:
            transport.drop_all()
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(shut_down)
        if service.access.tokens is not None:
            nursery.start_soon(service.streams.end_revoked, service.access.tokens)
        if settings.retention is not None:
            nursery.start_soon(prune_for_ever, engine.store, engine.files, seconds(settings.retention))
        task_status.started(url)
        async with app.app_context():  # Each request would otherwise make one of its own.
            await transport.serve(listener)
        await engine.finish_unrepeatable_work(settings.shutdown_seconds)
        nursery.cancel_scope.cancel()
