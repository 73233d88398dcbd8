"""Commands as requests, and a stream as server-sent events."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx2
import msgspec

from trioflow.errors import Unavailable
from trioflow.http_responses import unwinding
from trioflow_server.api import ENDPOINTS
from trioflow_server.client.channel import Request, error_of_reply
from trioflow_server.http.endpoints import JSON, PATH_VALUE
from trioflow_server.http.streams import ERROR_EVENT, KEEP_ALIVE


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (httpx2.NetworkError, httpx2.TimeoutException, httpx2.RemoteProtocolError) as error:
        raise Unavailable(f"The server cannot be reached: {error!r}") from error


class HttpChannel:
    def __init__(self, http: httpx2.AsyncClient) -> None:
        self._http = http

    def _build(self, request: Request, **content: Any) -> httpx2.Request:
        endpoint, query = ENDPOINTS[request.command], dict(request.params)
        path = PATH_VALUE.sub(lambda name: quote(query.pop(name[1]), safe=""), endpoint.path)
        key = request.idempotency_key
        headers = {} if key is None else {b"Idempotency-Key": key.encode()}
        headers |= {name.encode(): value.encode() for name, value in request.trace.items()}
        if endpoint.body is str:
            content["content"] = request.body
        elif endpoint.body is not None:
            content["content"], headers[b"Content-Type"] = msgspec.json.encode(request.body), JSON.encode()
        return self._http.build_request(endpoint.method, path, params=query, headers=headers, **content)

    async def ask(self, request: Request, **content: Any) -> Any:
        with _reaching():
            response = await self._http.send(self._build(request, **content))
        if not response.is_success:
            raise error_of_reply(response.status_code, response.content)
        is_json = response.headers.get("Content-Type") == JSON
        return msgspec.json.decode(response.content) if is_json else response.content

    async def upload(self, path: Path, idempotency_key: str) -> Any:
        with path.open("rb") as file:
            return await self.ask(
                Request("upload", {}, None, idempotency_key), files={"file": (path.name, file)}
            )

    async def follow(self, request: Request) -> AsyncGenerator[list[Any] | None]:
        with _reaching():
            async with aclosing(await self._http.send(self._build(request), stream=True)) as response:
                if response.status_code == 204:
                    await response.aread()  # Closing it unread would also close its connection.
                    yield None
                elif response.status_code != 200:
                    raise error_of_reply(response.status_code, await response.aread())
                else:
                    async with aclosing(_batches(request, response)) as batches:
                        async for batch in batches:
                            yield batch


async def _batches(request: Request, response: httpx2.Response) -> AsyncGenerator[list[Any]]:
    """A comment gives an empty batch, which shows that the stream is alive. Each event's data is one line."""
    unfinished = bytearray()
    async with unwinding(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            unfinished += chunk
            if b"\n" not in chunk:
                continue
            whole, _, unfinished = unfinished.rpartition(b"\n\n")
            lines = bytes(whole).split(b"\n")
            data = [line.removeprefix(b"data: ") for line in lines if line.startswith(b"data: ")]
            problem = data.pop() if ERROR_EVENT in lines else None
            if data or KEEP_ALIVE.strip() in lines:
                yield request.decode(b"\n".join(data))
            if problem is not None:
                raise error_of_reply(409, problem)
            if any(line.startswith(b"retry:") for line in lines):
                raise Unavailable(f"The server ended the stream: {whole[-300:].decode(errors='replace')!r}")
