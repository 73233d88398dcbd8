"""What operators and their tools ask."""

import logging
import os

import trio
from prometheus_client import CONTENT_TYPE_LATEST
from quart import Response

from trioflow.core.queries.views import View
from trioflow.errors import Forbidden, Unavailable
from trioflow.store.interface import StoreError
from trioflow_server.http.endpoints import Call, endpoint

MONITOR_ROLE = "monitor"
_READY_SECONDS = 2
_PROBE_BYTES = 64 * 1024
_logger = logging.getLogger("trioflow.server")


class Health(View):
    status: str


@endpoint("GET /healthz", public=True)
async def healthz(call: Call) -> Health:
    """The process answers."""
    return Health(status="ok")


@endpoint("GET /readyz", public=True)
async def readyz(call: Call) -> Health:
    """The store answers and takes writes, and the server is not shutting down."""
    if call.service.streams.is_closed:
        raise Unavailable("The server is shutting down.")
    try:
        with trio.fail_after(_READY_SECONDS):
            await call.engine.store.alarms(1)
            # A full disk still answers reads. With no traffic, no commit would show it has room again.
            if call.engine.host.committer.failing:
                await call.engine.store.put_record("probe", "ready", os.urandom(_PROBE_BYTES))
    except (StoreError, trio.TooSlowError) as error:
        # Anyone may ask, so the store's address and its own words go only to the log.
        _logger.warning("The store does not answer: %r", error)
        raise Unavailable("The store does not answer.") from None
    return Health(status="ok")


@endpoint("GET /metrics", http_only=True, replies={"text/plain": {}})
async def metrics(call: Call) -> Response:
    """Prometheus metrics. For admins and the role `monitor`."""
    if not call.caller.among((f"role:{MONITOR_ROLE}",)):
        raise Forbidden(f"Only an admin, or a token with the role `{MONITOR_ROLE}`, can read the metrics.")
    return Response(await call.service.metrics.render(), content_type=CONTENT_TYPE_LATEST)
