"""The request of an HTTP activity: where it may go, and what its reply means.

The host is written out in the definition or is on the operator's allow-list, so a value from a user or a
model cannot choose it. Sending is behind `Http`, which the simulator replaces.
"""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, Protocol
from urllib.parse import quote, urlencode, urlsplit

import msgspec

_WRITTEN_HOST = re.compile(r"https?://(?:[^/?#]*@)?([^/?#@{]+)(?:[/?#]|$)", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class HttpRequest(msgspec.Struct, frozen=True):
    method: str
    url: str
    headers: dict[str, str]
    """Names are in lower case."""
    content: bytes | None


class HttpReply(msgspec.Struct, frozen=True):
    status: int
    body: Any = None
    retry_after_seconds: float = 0
    see_other: bool = False
    """It answers the GET that a 303 asked for, so the request itself has been acted on."""


class HttpError(Exception):
    """With `outcome_unknown` the service may have acted, and with `refused` it said that it would not.

    With neither, the request never reached it.
    """

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = False,
        retry_after_seconds: float = 0,
        outcome_unknown: bool = False,
        refused: bool = False,
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after_seconds = retry_after_seconds
        self.outcome_unknown = outcome_unknown
        self.refused = refused


class Http(Protocol):
    async def send(self, request: HttpRequest) -> HttpReply:
        """A reply of any status, or `HttpError` if none came."""


def build_request(
    *,
    method: str,
    url: str,
    written_url: str,
    headers: Mapping[str, Any],
    query: Mapping[str, Any],
    json: Any,
    idempotency_key: str,
    allowed_hosts: Sequence[str],
) -> HttpRequest:
    """`url` is what the template `written_url` came to. Null headers and parameters are left out."""
    _check_host(url, written_url, allowed_hosts)
    parameters = [
        (name, _as_text(element))
        for name, value in query.items()
        for element in (value if isinstance(value, list) else [value])
        if element is not None
    ]
    if parameters:
        url = url.partition("#")[0]
        url += ("&" if "?" in url else "?") + urlencode(parameters, quote_via=quote)
    sent = {"idempotency-key": idempotency_key}
    if json is not None:
        sent["content-type"] = "application/json"
    for name, value in headers.items():
        if value is not None:
            text = sent[name.lower()] = _as_text(value).strip(" \t")
            if not _HEADER_NAME.fullmatch(name) or _CONTROL_CHARACTER.search(text):
                raise HttpError(
                    f"The header {name!r} has a line break or another character that HTTP forbids"
                )
    return HttpRequest(method, url, sent, None if json is None else msgspec.json.encode(json))


def output_of(request: HttpRequest, reply: HttpReply) -> dict[str, Any]:
    """The activity's output. An error quotes the body whole, since cutting it could split a password."""
    if reply.status < 400:
        return {"status": reply.status, "body": reply.body}
    detail = "" if reply.body is None else f": {_as_text(reply.body)}"
    raise error_of(request, reply, detail)


def is_refusal(status: int) -> bool:
    """A 408 may come after the work began, and a 409 may say that an earlier attempt is still at it."""
    return 400 <= status < 500 and status not in (408, 409)


def error_of(request: HttpRequest, reply: HttpReply, detail: str) -> HttpError:
    """For a reply that cannot be the output. A proxy's 5xx says nothing of the service behind it."""
    refused = is_refusal(reply.status) and not reply.see_other
    return HttpError(
        f"{request.method} to {host_of(request.url)} answered {reply.status}{detail}",
        retryable=reply.status in (408, 429) or reply.status >= 500,
        retry_after_seconds=reply.retry_after_seconds,
        outcome_unknown=not refused,
        refused=refused,
    )


def host_of(url: str) -> str:
    """With its port, if one is written."""
    return urlsplit(url).netloc.rpartition("@")[2]


def _check_host(url: str, written_url: str, allowed_hosts: Sequence[str]) -> None:
    try:
        parts = urlsplit(url)
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError:
        raise HttpError("The URL's host or port is malformed") from None
    # Parsers disagree about a backslash, and this one drops control characters.
    misleading = "\\" in parts.netloc or _CONTROL_CHARACTER.search(url) or "\t" in url
    if parts.scheme not in ("http", "https") or not parts.hostname or misleading:
        raise HttpError("The URL must be absolute, start with http:// or https://, and be on one line")
    written = _WRITTEN_HOST.match(written_url)
    if written and written[1] == host_of(url):
        return
    names = (parts.hostname, f"{parts.hostname}:{port}", host_of(url).lower())
    # A bracket belongs to an IPv6 address here, not to the pattern.
    patterns = [allowed.lower().replace("[", "[[]") for allowed in allowed_hosts]
    if not any(fnmatchcase(name, pattern) for name in names for pattern in patterns):
        raise HttpError(
            f"The host {host_of(url)} comes from a value, and is not among the operator's allowed hosts. "
            "Write it out in the definition, or allow it."
        )


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
