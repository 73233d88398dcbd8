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

from trioflow.activities.http.content import (
    ContentError,
    HttpFile,
    encode_body,
    encode_form,
    pairs_of,
    possible_files,
)
from trioflow.activities.work import Work
from trioflow.definition.expressions.values import as_text
from trioflow.variables import key_in_link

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
    """Text, what its JSON holds, an `HttpFile`, or None if it is empty."""
    retry_after_seconds: float = 0
    headers: dict[str, str] = {}
    """Names are in lower case."""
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
    form: Mapping[str, Any] | None = None,
    body: Any = None,
    files: Mapping[str, HttpFile] = {},
) -> HttpRequest:
    """`url` is what the template `written_url` came to, and `files` has uploads by their links.

    Null headers and parameters are left out.
    """
    _check_host(url, written_url, allowed_hosts)
    if parameters := pairs_of(query):
        url = url.partition("#")[0]
        url += ("&" if "?" in url else "?") + urlencode(parameters, quote_via=quote)
    sent = {"idempotency-key": idempotency_key}
    for name, value in headers.items():
        if value is not None:
            text = sent[name.lower()] = as_text(value).strip(" \t")
            if not _HEADER_NAME.fullmatch(name) or _CONTROL_CHARACTER.search(text):
                raise HttpError(
                    f"The header {name!r} has a line break or another character that HTTP forbids"
                )
    content = None
    try:
        if json is not None:
            sent.setdefault("content-type", "application/json")
            content = msgspec.json.encode(json)
        elif form is not None:
            content = encode_form(form, files, sent, idempotency_key)
        elif body is not None:
            content = encode_body(body, files, sent)
    except ContentError as error:
        raise HttpError(str(error)) from None
    return HttpRequest(method, url, sent, content)


async def files_to_send(work: Work, given: Mapping[str, Any]) -> dict[str, HttpFile]:
    """Only the instance's own uploads. Fetching any other link would let a value choose a host."""
    return {
        link: HttpFile(upload["name"], await work.read_upload(link))
        for link in possible_files(given)
        if (upload := work.secrets.file(key_in_link(link) or ""))
    }


async def exchange(work: Work, http: Http, request: HttpRequest) -> dict[str, Any]:
    """A file in the reply becomes an upload, and `body` a list of links, as a file variable is."""
    output = output_of(request, await http.send(request))
    if isinstance(file := output["body"], HttpFile):
        output["body"] = [await work.keep_upload(work.shown(file.name), file.content)]
    return output


def output_of(request: HttpRequest, reply: HttpReply) -> dict[str, Any]:
    """The activity's output. An error quotes the body whole, since cutting it could split a password."""
    if reply.status < 400:
        # A cookie is a credential that the engine does not know to mask, and outputs are stored and shown.
        headers = {name: value for name, value in reply.headers.items() if name != "set-cookie"}
        return {"status": reply.status, "headers": headers, "body": reply.body}
    is_quotable = reply.body is not None and not isinstance(reply.body, HttpFile)
    raise error_of(request, reply, f": {as_text(reply.body)}" if is_quotable else "")


def is_refusal(status: int) -> bool:
    """A 408 may come after the work began, and a 409 may say that an earlier attempt is still at it."""
    return 400 <= status < 500 and status not in (408, 409)


def error_of(request: HttpRequest, reply: HttpReply, detail: str) -> HttpError:
    """For a reply that cannot be the output. A proxy's 5xx says nothing of the service behind it."""
    refused = is_refusal(reply.status) and not reply.see_other
    answered = "was done (303), and the GET of its result answered" if reply.see_other else "answered"
    return HttpError(
        f"{request.method} to {host_of(request.url)} {answered} {reply.status}{detail}",
        retryable=reply.status in (408, 429) or reply.status >= 500,
        retry_after_seconds=reply.retry_after_seconds,
        outcome_unknown=not refused,
        refused=refused,
    )


def host_of(url: str) -> str:
    """With its port, if one is written."""
    return urlsplit(url).netloc.rpartition("@")[2]


def is_host_written(written_url: str) -> bool:
    return _WRITTEN_HOST.match(written_url) is not None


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
