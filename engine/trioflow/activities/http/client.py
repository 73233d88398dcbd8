"""The one HTTP client that an engine's HTTP activities share.

Sharing must carry nothing from one instance to another, so it keeps no cookies. It follows a redirect only
within the same host, stops reading at the reply's limit, and keeps its library from logging, since a URL or
a header may hold a password.
"""

import logging
from contextlib import aclosing, suppress
from contextvars import ContextVar
from functools import cached_property
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import TYPE_CHECKING

import trio
from msgspec.structs import replace

from trioflow.activities.http.content import (
    ContentError,
    HttpFile,
    decode_text,
    file_name,
    is_text,
    parsed_headers,
)
from trioflow.activities.http.request import HttpError, HttpReply, HttpRequest, error_of, host_of
from trioflow.http_responses import never_connected, retry_after_seconds, unwinding
from trioflow.variables import MAX_VALUE_BYTES

if TYPE_CHECKING:
    import httpx2

CONNECT_TIMEOUT_SECONDS = 10
MAX_REDIRECTS = 10
_UNWANTED_BODY_SECONDS = 0.1

_REDIRECTS = (301, 302, 303, 307, 308)
_LIBRARY_LOGGERS = ("httpx2", *(f"httpcore2.{part}" for part in ("connection", "http11", "proxy", "socks")))
_sending = ContextVar("sending", default=False)


def _not_sending(record: logging.LogRecord) -> bool:
    return not _sending.get()


class HttpClient:
    def __init__(self, max_reply_bytes: int = MAX_VALUE_BYTES, max_file_bytes: int = MAX_VALUE_BYTES) -> None:
        self._max_file_bytes = max_file_bytes
        self._max_reply_bytes = max_reply_bytes

    @cached_property
    def _client(self) -> "httpx2.AsyncClient":
        import httpx2

        from trioflow.proxies import async_client

        for name in _LIBRARY_LOGGERS:
            logging.getLogger(name).addFilter(_not_sending)
        try:
            return async_client(
                # httpx2 also offers deflate and Brotli, and takes a cut stream of either for a whole one.
                headers={"accept-encoding": "gzip"},
                cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
                # The activity's own time-out bounds the rest.
                timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS),
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100),
            )
        except (ValueError, OSError) as error:
            raise HttpError(f"The environment's certificate settings cannot be used: {error}") from None

    async def aclose(self) -> None:
        if "_client" in vars(self):
            await self._client.aclose()

    async def send(self, request: HttpRequest) -> HttpReply:
        import httpx2

        place = f"{request.method} to {host_of(request.url)}"
        answered = see_other = False
        quiet = _sending.set(True)
        try:
            headers = {name.encode(): value.encode() for name, value in request.headers.items()}
            outgoing = self._client.build_request(
                request.method, request.url, headers=headers, content=request.content
            )
            for _ in range(MAX_REDIRECTS + 1):
                async with aclosing(await self._client.send(outgoing, stream=True)) as response:
                    answered = True
                    wait_seconds = retry_after_seconds(response.headers)
                    head = HttpReply(
                        response.status_code, None, wait_seconds, dict(response.headers), see_other
                    )
                    if (onward := _redirected(request, head, response)) is None:
                        return await self._read(request, head, response)
                    see_other = see_other or onward.method != outgoing.method
                    outgoing = onward
            raise HttpError(f"{place} was redirected more than {MAX_REDIRECTS} times", outcome_unknown=True)
        except (httpx2.InvalidURL, httpx2.LocalProtocolError, httpx2.UnsupportedProtocol) as error:
            raise HttpError(f"{place} cannot be sent: {error}", outcome_unknown=answered) from None
        except httpx2.RequestError as error:
            unsent = never_connected(error) and not answered
            problem = "could not connect" if unsent else "got no whole reply"
            raise HttpError(
                f"{place} {problem}: {str(error) or type(error).__name__}",
                retryable=True,
                outcome_unknown=not unsent,
            ) from None
        finally:
            _sending.reset(quiet)

    async def status_of(self, request: HttpRequest) -> HttpReply:
        """The reply without its body. No redirect is followed, and an error quotes no URL and no reply."""
        import httpx2

        quiet = _sending.set(True)
        try:
            outgoing = self._client.build_request(
                request.method, request.url, headers=request.headers, content=request.content
            )
            async with aclosing(await self._client.send(outgoing, stream=True)) as response:
                # Only a connection whose reply has been read can be used again.
                with trio.move_on_after(_UNWANTED_BODY_SECONDS), suppress(httpx2.RequestError):
                    async for _ in response.aiter_raw():
                        pass
                return HttpReply(response.status_code, None, retry_after_seconds(response.headers))
        except httpx2.RequestError as error:
            if never_connected(error):
                raise HttpError(f"could not connect: {str(error) or type(error).__name__}") from None
            raise HttpError(f"no whole reply ({type(error).__name__})", outcome_unknown=True) from None
        finally:
            _sending.reset(quiet)

    async def _read(self, request: HttpRequest, head: HttpReply, response: "httpx2.Response") -> HttpReply:
        headers = parsed_headers(head.headers)
        is_file = not is_text(headers)
        max_bytes = self._max_file_bytes if is_file and not response.is_error else self._max_reply_bytes
        received, size_bytes = [], 0
        async with unwinding(response.aiter_bytes()) as pieces:
            async for piece in pieces:
                received.append(piece)
                if (size_bytes := size_bytes + len(piece)) > max_bytes:
                    raise error_of(request, head, f" with more than the limit of {max_bytes:,} bytes")
        if not (content := b"".join(received)):
            return head
        if is_file:
            return replace(head, body=HttpFile(file_name(headers, response.url.path), content))
        try:
            return replace(head, body=decode_text(content, headers, is_error=response.is_error))
        except ContentError as error:
            raise error_of(request, head, f" with {error}") from None


def _redirected(
    request: HttpRequest, head: HttpReply, response: "httpx2.Response"
) -> "httpx2.Request | None":
    """The request to send next, or None if this reply is the answer."""
    asked, onward = response.request, response.next_request
    if head.status not in _REDIRECTS:
        # A 304 answers a conditional request. Any other such status says that the request was not served.
        if 300 <= head.status < 400 and head.status != 304:
            raise error_of(request, head, ", a redirect that is not followed")
        return None
    if onward is None:
        raise error_of(request, head, " with no Location")
    # Only a 303 says that the work is done, and that the Location merely shows its result.
    is_done = head.status == 303 and asked.method not in ("GET", "HEAD")
    if not _same_host(asked.url, onward.url):
        if is_done:
            return None
        reason = "it is on another host, or less secure"
    elif onward.method != asked.method and not is_done:
        reason = f"the {asked.method} would become a {onward.method}"
    else:
        return onward
    location = response.headers["location"]
    raise error_of(request, head, f" with the Location {location}, which is not followed: {reason}")


def _same_host(asked: "httpx2.URL", onward: "httpx2.URL") -> bool:
    """Moving up from HTTP to HTTPS is allowed, and moving down is not."""
    return asked.netloc == onward.netloc and onward.scheme in (asked.scheme, "https")
