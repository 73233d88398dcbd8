"""A browser exchanges its token for a cookie, since `EventSource` and `WebSocket` can send no header."""

from typing import Any

import msgspec
from quart import Response, request

from trioflow.core.queries.views import View
from trioflow.core.state.callers import Caller
from trioflow.errors import Forbidden
from trioflow_server.auth.access import COOKIE_NAME, ROLES_HEADER, USER_HEADER
from trioflow_server.http.endpoints import JSON, Call, Input, endpoint


class SignIn(Input):
    token: str


class Session(View):
    user: str
    roles: list[str]
    impersonator: str | None
    """The token's own user, if it acts for `user`."""
    auth: bool
    """False under `--no-auth`."""
    simulated_model: bool


def _session(call: Call, caller: Caller) -> Session:
    service = call.service
    return Session(
        user=caller.user,
        roles=list(caller.roles),
        impersonator=caller.impersonator,
        auth=service.access.tokens is not None,
        simulated_model=service.simulated_model,
    )


def _cookie_options(call: Call) -> dict[str, Any]:
    addresses = (call.service.public_url, request.headers.get("Origin", ""))
    return {
        "httponly": True,
        "samesite": "Strict",
        "secure": any(url.startswith("https:") for url in addresses),
    }


@endpoint("GET /v1/session")
async def get_session(call: Call) -> Session:
    """Who the caller is."""
    return _session(call, call.caller)


@endpoint("POST /v1/session", public=True, reply=Session)
async def sign_in(call: Call, body: SignIn) -> Response:
    """Exchange a token for a cookie."""
    access = call.service.access
    if access.tokens is not None and (USER_HEADER in request.headers or ROLES_HEADER in request.headers):
        message = f"A cookie stands for its token alone. Send {USER_HEADER} with each request instead."
        raise Forbidden(message, code="impersonation_refused")
    known = await (
        access.identify(request.headers) if access.tokens is None else access.tokens.check(body.token)
    )
    response = Response(msgspec.json.encode(_session(call, known.caller)), content_type=JSON)
    if access.tokens is not None:
        response.set_cookie(COOKIE_NAME, body.token.strip(), **_cookie_options(call))
    return response


@endpoint("DELETE /v1/session", status=204, public=True)
async def sign_out(call: Call) -> Response:
    """Remove the cookie."""
    response = Response(b"", 204)
    response.delete_cookie(COOKIE_NAME, **_cookie_options(call))
    return response
