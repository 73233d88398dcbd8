"""The Quart application: the table of endpoints as HTTP routes, and what is done for every request."""

import logging
import re
import time
from collections.abc import AsyncIterable
from functools import cache, lru_cache, partial
from typing import Any

import msgspec
from quart import Request, Response, request, websocket
from quart.ctx import RequestContext
from quart.globals import request_ctx
from quart.sessions import NullSession
from quart.wrappers import BaseRequestWebsocket
from quart_trio import QuartTrio
from werkzeug.exceptions import HTTPException
from werkzeug.routing import MapAdapter

from trioflow.errors import TooLarge, Unavailable
from trioflow_server import api
from trioflow_server.auth.access import NOBODY, header_text, require_expected_user
from trioflow_server.http.asgi import Receive, Send
from trioflow_server.http.endpoints import ENDPOINTS, JSON, Call, Endpoint, Subscription, decode_json
from trioflow_server.http.exchange import Exchange
from trioflow_server.http.openapi import describe_api
from trioflow_server.http.problems import PROBLEM, Malformed, describe
from trioflow_server.http.streams import EVENT_STREAM, come_back_later, event_stream, last_frame_for
from trioflow_server.pages import add_console
from trioflow_server.service import Service
from trioflow_server.websocket import WebSocketSession

_PUBLIC_BODY_BYTES = 4096
_ADVICE = {401: ("WWW-Authenticate", "Bearer"), 429: ("Retry-After", "1"), 503: ("Retry-After", "1")}
_PRECONDITIONS = {"ifMatch": "If-Match", "ifNoneMatch": "If-None-Match"}
_PREFLIGHT = {
    "Access-Control-Allow-Methods": "GET, POST, PUT, DELETE",
    "Access-Control-Allow-Headers": (
        "Authorization, Content-Type, Idempotency-Key, If-Match, If-None-Match, Last-Event-ID, Range, "
        "X-Trioflow-Roles, X-Trioflow-User, traceparent, tracestate"
    ),
    "Access-Control-Max-Age": "600",
}
_NO_SESSION = NullSession()
_access_logger = logging.getLogger("trioflow.access")


class _Application(QuartTrio):
    """Quart's own fails with a 500 on a `Host` or a request target that it cannot parse."""

    def __init__(self, service: Service) -> None:
        super().__init__(__name__, static_folder=None)
        self._service = service

    async def __call__(self, scope: Any, receive: Receive, send: Send) -> None:
        if not scope["path"].startswith("/"):
            scope["path"] = "/" + re.sub("^https?://[^/]*/?", "", scope["path"])
        await super().__call__(scope, receive, send)

    async def preprocess_request(self, request_context: Any = None) -> None:
        """This and `process_response` stand for hooks, which Quart would look for in every blueprint."""
        _admit(self._service, request_context.request)

    async def process_response(self, response: Any, request_context: Any = None) -> Response:
        return _finish(self._service, (request_context or request_ctx).request, response)

    def request_context(self, request: Request) -> RequestContext:
        """Quart's sessions are not used, so none is opened."""
        return RequestContext(self, request, _NO_SESSION)

    def create_url_adapter(self, request: BaseRequestWebsocket | None) -> MapAdapter | None:
        if request is None:
            return None
        return self.url_map.bind("any", None, None, request.scheme, request.method, request.path)


def create_app(service: Service) -> QuartTrio:
    app = _Application(service)
    app.asgi_http_class = Exchange
    # Quart would otherwise inspect each handler again at every request.
    app.ensure_async = lru_cache(app.ensure_async)  # type: ignore[method-assign]
    app.config["BODY_TIMEOUT"] = service.settings.stall_seconds
    app.url_map.merge_slashes = False
    for each in ENDPOINTS.values():
        app.add_url_rule(each.path, each.name, partial(_answer, service, each), methods=[each.method])
    app.add_url_rule("/openapi.json", "openapi", _send_description)
    app.add_websocket("/v1/ws", "websocket", partial(_converse, service))
    add_console(app)
    app.register_error_handler(Exception, _refuse)
    return app


async def _send_description() -> Response:
    return Response(_description(), content_type=JSON)


@cache
def _description() -> bytes:
    return msgspec.json.encode(describe_api())


async def _converse(service: Service) -> None:
    service.access.check_source(websocket.headers)
    identity = await service.access.identify(websocket.headers)
    await WebSocketSession(service, identity, websocket._get_current_object()).run()  # type: ignore[attr-defined]


def _admit(service: Service, asked: Request) -> None:
    asked.scope["state"]["began"] = time.perf_counter()
    service.access.check_source(asked.headers)


async def _answer(service: Service, endpoint: Endpoint, **path_values: str) -> Response:
    asked: Request = request._get_current_object()  # type: ignore[attr-defined]
    headers, is_subscription = asked.headers, endpoint.reply is Subscription
    try:
        identity = NOBODY if endpoint.public else await service.access.identify(headers)
        require_expected_user(headers, identity)
        wants_stream = EVENT_STREAM in headers.get("Accept", "")
        key = header_text(headers, "Idempotency-Key")
        call = Call(
            service, identity, key, wants_stream, headers.get, asked.scope["state"]["body"].wait_until_gone
        )
        params = {**_query(asked), **path_values}
        if is_subscription and (last_id := headers.get("Last-Event-ID")):
            params["after"] = last_id
        if endpoint.handler in (api.flows.deploy, api.flows.deploy_version):
            params |= {name: headers[header] for name, header in _PRECONDITIONS.items() if header in headers}
        reply = await endpoint.invoke(call, params, endpoint.body and await _body(service, endpoint, asked))
    except Unavailable as error:
        if not is_subscription:
            raise
        return event_stream(come_back_later(error))
    if isinstance(reply, Response):
        return reply
    if not isinstance(reply, Subscription):
        tagged = {"ETag": reply.etag} if isinstance(reply, api.flows.FlowView) else None
        return Response(msgspec.json.encode(reply), endpoint.status, tagged, content_type=JSON)
    if reply.reader.finished:
        return Response(b"", 204)
    response = event_stream(service.streams.server_sent(identity, reply.reader.frames, last_frame_for))
    if not is_subscription:
        response.headers["Location"] = f"instances/{reply.instance_id}"
    return response


def _query(asked: Request) -> dict[str, Any]:
    """An empty value, as in `?status=&flowId=`, is no value. Only `label` and `id` have several."""
    try:
        if not asked.query_string:
            return {}
        query: dict[str, Any] = {name: value for name, value in asked.args.items() if value}
        for name in ("label", "id"):
            if values := [value for value in asked.args.getlist(name) if value]:
                query[name] = values
        return query
    except UnicodeError:
        raise Malformed("The query is not percent-encoded UTF-8.") from None


async def _body(service: Service, endpoint: Endpoint, asked: Request) -> Any:
    limit, name = service.limits.value_bytes, " (limits.value_bytes)"
    if endpoint.public:
        limit, name = _PUBLIC_BODY_BYTES, ""
    chunks: AsyncIterable[bytes] = asked.scope["state"]["body"]
    content, promised = bytearray(), asked.content_length or 0
    if promised <= limit:
        async for chunk in chunks:
            content += chunk
            if len(content) > limit:
                break
    if max(promised, len(content)) > limit:
        raise TooLarge(f"The request's body is over the limit of {limit:,} bytes{name}.")
    if endpoint.body is not str:
        return decode_json(bytes(content), endpoint.body)
    try:
        return content.decode("utf-8-sig")
    except UnicodeError as error:
        raise Malformed(f"The body is not UTF-8 text. Save it as UTF-8: {error}") from None


async def _refuse(error: Exception) -> Response:
    problem = describe(error)
    response = Response(msgspec.json.encode(problem), problem.status, content_type=PROBLEM)
    if isinstance(error, HTTPException):
        response.headers.extend(pair for pair in error.get_headers() if pair[0] != "Content-Type")
    elif problem.status in _ADVICE:
        response.headers.add(*_ADVICE[problem.status])
    return response


def _finish(service: Service, asked: Request, response: Response) -> Response:
    headers, status = response.headers, response.status_code
    if status in (204, 304):
        del headers["Content-Type"], headers["Content-Length"]
    if not headers.getlist("Cache-Control"):
        headers.add("Cache-Control", "no-store")
    headers.add("X-Content-Type-Options", "nosniff")
    headers.add("Referrer-Policy", "same-origin")
    if origin := service.access.cors_origin(asked.headers):
        headers.add("Access-Control-Allow-Origin", origin)
        headers.add("Access-Control-Allow-Credentials", "true")
        headers.add("Access-Control-Expose-Headers", "Content-Disposition, ETag, Location, Retry-After")
        headers.add("Vary", "Origin")
        if asked.method == "OPTIONS":
            headers.update(_PREFLIGHT)
    seconds = time.perf_counter() - asked.scope["state"]["began"]
    service.metrics.observe((asked.endpoint or "none").partition("/")[0], status, seconds)
    if service.settings.access_log:
        # The query is left out, since a link's signature is in it.
        fields = {"method": asked.method, "path": asked.path, "status": status, "seconds": round(seconds, 6)}
        fields["client"] = asked.remote_addr
        _access_logger.info("%s %r %d", asked.method, asked.path, status, extra={"fields": fields})
    return response
