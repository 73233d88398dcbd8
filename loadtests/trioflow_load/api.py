"""Requests to a server, or to the nodes of a cluster in turn."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle

import msgspec
import urllib3

TOKEN_VARIABLE = "TRIOFLOW_TOKEN"
_CONNECTIONS_KEPT = 10_000
_WORTH_ANOTHER_TRY = (429, 502, 503, 504)


class Broken(Exception):
    """No answer, or one that says to come back later."""


class Rejected(Exception):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class _Error(msgspec.Struct):
    message: str


class _Problem(msgspec.Struct):
    """As trioflow words one, or as OpenAI does."""

    detail: str = ""
    error: _Error | None = None


@contextmanager
def network_errors() -> Iterator[None]:
    try:
        yield
    except (urllib3.exceptions.HTTPError, OSError) as error:
        # The first cause says it best, and names no address or object that would differ each time.
        cause: BaseException = error
        while (earlier := cause.__cause__ or cause.__context__) is not None:
            cause = earlier
        raise Broken(getattr(cause, "strerror", None) or "the connection ended early") from None


class Api:
    def __init__(
        self,
        urls: Sequence[str],
        timeout_seconds: float | None = None,
        token_variable: str | None = TOKEN_VARIABLE,
    ) -> None:
        self._urls = cycle(urls)
        self._pools = urllib3.PoolManager(
            len(urls), maxsize=_CONNECTIONS_KEPT, retries=False, timeout=timeout_seconds
        )
        token = os.environ.get(token_variable or "", "").strip()
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def open(
        self, method: str, path: str, body: bytes | None = None, headers: Mapping[str, str] = {}
    ) -> urllib3.BaseHTTPResponse:
        """Returns as soon as the headers of a success have come."""
        with network_errors():
            response = self._pools.urlopen(
                method,
                next(self._urls) + path,
                body=body,
                headers={"Content-Type": "application/json", **self._headers, **headers},
                redirect=False,
                preload_content=False,
            )
            if response.status < 300:
                return response
            content = response.read()
        try:
            problem = msgspec.json.decode(content, type=_Problem)
        except (msgspec.DecodeError, UnicodeError):
            problem = _Problem()
        # A model's endpoint may quote the key that it refuses.
        said = problem.error.message if problem.error and response.status != 401 else problem.detail
        message = f"{response.status} {said or response.reason}"
        raise Broken(message) if response.status in _WORTH_ANOTHER_TRY else Rejected(message, response.status)

    def ask(
        self, method: str, path: str, body: bytes | None = None, headers: Mapping[str, str] = {}
    ) -> bytes:
        response = self.open(method, path, body, headers)
        with network_errors():
            return response.read()

    def close(self) -> None:
        self._pools.clear()
