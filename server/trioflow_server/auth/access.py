"""Who is calling, and from where. What a caller may do is the engine's business."""

import ipaddress
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from werkzeug.datastructures import Headers
from werkzeug.http import parse_cookie

from trioflow.core.state.callers import ADMIN, Caller
from trioflow.errors import Forbidden, InvalidInput
from trioflow_server.auth.tokens import Tokens, named_caller
from trioflow_server.http.problems import Unauthenticated

COOKIE_NAME = "trioflow"
USER_HEADER, ROLES_HEADER = "X-Trioflow-User", "X-Trioflow-Roles"
EXPECTED_USER_HEADER = "X-Trioflow-Expected-User"
IMPERSONATOR = "impersonator"


class Identity(NamedTuple):
    caller: Caller
    token_digest: str | None = None


NOBODY = Identity(Caller(""))


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def header_text(headers: Headers, name: str) -> str | None:
    """Frameworks read a header as Latin-1, while curl and most clients send UTF-8."""
    if (text := headers.get(name)) is None or text.isascii():
        return text
    try:
        return text.encode("latin-1").decode()
    except UnicodeError:
        return text


def require_expected_user(headers: Headers, identity: Identity) -> None:
    """A browser's tabs share a cookie, so a page says whom it shows as signed in."""
    expected = headers.get(EXPECTED_USER_HEADER)
    if expected is not None and identity is not NOBODY and unquote(expected) != identity.caller.user:
        raise Unauthenticated(
            "Someone else has signed in since this page was opened.", code="session_changed"
        )


def _impersonated(holder: Caller, user: str | None, roles: str | None) -> Caller:
    """The user gets the roles that are named, or else the token's. `admin` is lent only if it is named."""
    if IMPERSONATOR not in holder.roles:
        message = f"Only a token with the role {IMPERSONATOR} may send {USER_HEADER} or {ROLES_HEADER}."
        raise Forbidden(message, code="impersonation_refused")
    if user is None:
        raise InvalidInput(f"{ROLES_HEADER} needs {USER_HEADER}, to say whose roles they are.")
    lent = [role for role in holder.roles if role not in (IMPERSONATOR, "admin")]
    named = named_caller(user, lent if roles is None else [roles])
    if lacking := [role for role in named.roles if role not in holder.roles]:
        message = f"This token cannot lend the role {lacking[0]!r}, which it does not have itself."
        raise Forbidden(message, code="impersonation_refused")
    return Caller(named.user, named.roles, holder.user)


class Access:
    def __init__(self, tokens: Tokens | None, public_url: str, cors_origins: Iterable[str]) -> None:
        """Without `tokens`, callers say who they are."""
        self.tokens = tokens
        public = urlsplit(public_url.lower())
        self._own_origin = f"{public.scheme}://{public.netloc}"
        self._cors_origins = {origin.lower().rstrip("/") for origin in cors_origins}

    def check_source(self, headers: Headers) -> None:
        """Keeps other sites' pages from acting through a visitor's browser."""
        host, origin = headers.get("Host", "").lower(), headers.get("Origin")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if self.tokens is None and not is_loopback(name):
            message = f"With --no-auth the server answers only to a loopback address, not to {host!r:.100}."
            raise Forbidden(message, code="foreign_host")
        if origin not in (None, f"http://{host}", f"https://{host}", self._own_origin, *self._cors_origins):
            message = f"Pages at {origin!r:.100} may not call this server (server.cors_origins)."
            raise Forbidden(message, code="foreign_origin")

    def cors_origin(self, headers: Headers) -> str | None:
        origin = headers.get("Origin") if self._cors_origins else None
        return origin if origin in self._cors_origins else None

    async def identify(self, headers: Headers) -> Identity:
        user, roles = header_text(headers, USER_HEADER), header_text(headers, ROLES_HEADER)
        if self.tokens is None:
            if user is None and roles is None:
                return Identity(ADMIN)
            return Identity(named_caller("anonymous" if user is None else user, [roles or ""]))
        scheme, _, secret = headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            # HTTP/2 may give each cookie a header of its own.
            secret = parse_cookie("; ".join(headers.getlist("Cookie"))).get(COOKIE_NAME, "")
        if not secret:
            raise Unauthenticated("This needs a token, sent as `Authorization: Bearer TOKEN`.")
        token = await self.tokens.check(secret)
        if user is None and roles is None:
            return Identity(token.caller, token.digest)
        return Identity(_impersonated(token.caller, user, roles), token.digest)

    async def confirm(self, identity: Identity) -> None:
        """For a connection that outlives its first check."""
        if self.tokens is not None and identity.token_digest is not None:
            await self.tokens.check_again(identity.token_digest)
