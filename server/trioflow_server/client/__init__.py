"""A client for a trioflow server, on asyncio or trio, which reconnects, repeats and resumes by itself.

async with connect("http://127.0.0.1:8600", token) as client:
    instance_id = await client.start("expense", {"amount": 720})
    async with client.events(instance_id) as events:
        async for event in events:
            if event.event_type == "human_confirm":
                await client.operate(instance_id, "SEND", confirm_id=event.confirm_id, action="approve")
"""

import ssl
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import anyio
import anyio.abc
import httpx2
import msgspec

from trioflow.core.commands import Operation
from trioflow.core.queries.views import InstanceSummary, InstanceView, Page, SignalView, StartedView, TaskView
from trioflow.core.state.callers import Caller
from trioflow.core.versions.fork_view import ForkView
from trioflow.core.versions.migrate import MigrationView
from trioflow.definition.differences import Difference
from trioflow.errors import InstanceFailed, Overloaded, Unavailable
from trioflow.events.contract import Event
from trioflow.proxies import async_client
from trioflow.runtime.chats.views import ChatSummary, ChatView, DeletedChat
from trioflow.runtime.delivery import Delivery
from trioflow.runtime.flows.versions import VersionView
from trioflow.runtime.operating.batch_operations import NamedTarget, read_operation, read_targets
from trioflow.runtime.operating.batches import BatchSummary, BatchView
from trioflow.runtime.operating.filters import InstanceFilter, TaskFilter, read_filter
from trioflow.runtime.operating.search import InstanceCounts, TaskCounts
from trioflow.runtime.operating.task_stream import TaskEvent, decode_task_events
from trioflow.runtime.webhooks.service import WebhookView
from trioflow.tracing.propagation import of_current_span
from trioflow.variables import UploadedFile
from trioflow_server.api.batches import BatchRequest
from trioflow_server.api.flows import FlowSummary, FlowView, VersionSource
from trioflow_server.api.instances import ForkRequest, MigrationRequest, SignalRequest, StartRequest
from trioflow_server.auth.access import ROLES_HEADER, USER_HEADER
from trioflow_server.client.channel import Channel, Patience, Request
from trioflow_server.client.known_tasks import KnownTasks
from trioflow_server.client.over_http import HttpChannel
from trioflow_server.client.over_websocket import WebSocketChannel
from trioflow_server.verifying.messages import VerificationView

T = TypeVar("T")
__all__ = ["Client", "connect"]
_SHARED_BODY_BYTES = 256 * 1024
"""A larger body goes over HTTP. On the WebSocket it would hold up the rest, or past the limit close it."""


@asynccontextmanager
async def connect(
    url: str,
    token: str | None = None,
    *,
    acting_for: Caller | str | None = None,
    websocket: bool = False,
    patience_seconds: float = 60,
    silence_seconds: float = 45,
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator["Client"]:
    """With `websocket`, commands and streams share one connection.

    `acting_for` needs a token with the role `impersonator`. It is a user's name, or a `Caller` with roles.

    A failure that may pass is tried again for `patience_seconds`. A connection that says nothing for
    `silence_seconds` is taken for dead, so that must be longer than the server's `keep_alive_seconds`.
    """
    headers = {} if token is None else {"Authorization": f"Bearer {token.strip()}"}
    if isinstance(acting_for, Caller):
        headers |= {USER_HEADER: acting_for.user, ROLES_HEADER: ",".join(acting_for.roles)}
    elif acting_for is not None:
        headers[USER_HEADER] = acting_for
    # Each stream holds a connection, so a limit on those would hang a client with many.
    limits = httpx2.Limits(max_connections=None)
    async with (
        async_client(
            base_url=url,
            headers=httpx2.Headers(headers, "utf-8"),
            timeout=silence_seconds,
            limits=limits,
            verify=tls or True,
        ) as http,
        _background() as tasks,
    ):
        plain = HttpChannel(http)
        channel = WebSocketChannel(tasks, url, headers, tls, silence_seconds) if websocket else plain
        yield Client(channel, plain, patience_seconds)


@asynccontextmanager
async def _background() -> AsyncIterator[anyio.abc.TaskGroup]:
    """A task group that ends with its block, and lets the block's own exception through as it is."""
    raised = None
    async with anyio.create_task_group() as tasks:
        try:
            yield tasks
        except Exception as error:
            raised = error
        tasks.cancel_scope.cancel()
    if raised is not None:
        raise raised


def _params(kind: type[InstanceFilter], filters: Mapping[str, Any]) -> Any:
    return msgspec.to_builtins(read_filter(kind, filters))


class Client:
    """Made by `connect`. A refusal is raised as the engine's own exception, such as `trioflow.Conflict`.

    A command with no `idempotency_key` is given one, so however often it is sent it takes effect once.
    """

    def __init__(self, channel: Channel, http: HttpChannel, patience_seconds: float) -> None:
        self._channel = channel
        self._http = http
        self._patience_seconds = patience_seconds
        self.trace: Mapping[str, str] = {}
        """The `traceparent` and `tracestate` that commands carry while no span is current."""

    async def start(
        self,
        flow_id: str,
        variables: Mapping[str, Any] | None = None,
        *,
        chat_id: str | None = None,
        histories: Sequence[Any] = (),
        timezone: str | None = None,
        labels: Mapping[str, str] | None = None,
        idempotency_key: str | None = None,
    ) -> str:
        """Returns the instance's id."""
        body = StartRequest(
            flow_id=flow_id,
            variables=dict(variables or {}),
            chat_id=chat_id,
            histories=list(histories),
            timezone=timezone,
            labels=dict(labels or {}),
        )
        return (await self._ask(StartedView, "start", body, idempotency_key)).process_inst_id

    async def state(self, instance_id: str) -> InstanceView:
        return await self._ask(InstanceView, "getInstance", id=instance_id)

    async def operate(
        self, instance_id: str, operation: Any, *, idempotency_key: str | None = None, **arguments: Any
    ) -> InstanceView:
        """`arguments` are the fields of `trioflow.Operation`, such as `confirm_id`, `action` and `data`."""
        body = Operation(operation=operation.upper(), **arguments)
        return await self._ask(InstanceView, "operate", body, idempotency_key, id=instance_id)

    async def archive(self, instance_id: str, *, idempotency_key: str | None = None) -> InstanceView:
        return await self._ask(InstanceView, "archive", None, idempotency_key, id=instance_id)

    async def migrate(
        self,
        instance_id: str,
        version: str | None = None,
        *,
        renames: Mapping[str, str] | None = None,
        variables: Mapping[str, Any] | None = None,
        dry_run: bool = False,
        idempotency_key: str | None = None,
    ) -> MigrationView:
        body = MigrationRequest(
            version=version, renames=dict(renames or {}), variables=dict(variables or {}), dry_run=dry_run
        )
        return await self._ask(MigrationView, "migrate", body, idempotency_key, id=instance_id)

    async def fork(
        self,
        instance_id: str,
        from_: str,
        variables: Mapping[str, Any] | None = None,
        *,
        idempotency_key: str | None = None,
    ) -> str:
        """Returns the new instance's id."""
        body = ForkRequest(from_=from_, variables=dict(variables or {}))
        return (await self._ask(StartedView, "fork", body, idempotency_key, id=instance_id)).process_inst_id

    async def rehearse_fork(
        self, instance_id: str, from_: str, variables: Mapping[str, Any] | None = None
    ) -> ForkView:
        """A fork's dry run."""
        body = ForkRequest(from_=from_, variables=dict(variables or {}), dry_run=True)
        return await self._ask(ForkView, "fork", body, None, id=instance_id)

    async def signal(
        self,
        name: str,
        payload: Any = None,
        *,
        instance_id: str | None = None,
        idempotency_key: str | None = None,
    ) -> Delivery:
        """Without an instance it is a broadcast."""
        body = SignalRequest(name=name, payload=payload, process_inst_id=instance_id)
        return Delivery.of([await self._ask(SignalView, "signal", body, idempotency_key)])

    async def instances(
        self, *, cursor: str | None = None, limit: int = 50, **filters: Any
    ) -> Page[InstanceSummary]:
        """`filters` are those of `Engine.instances`."""
        wanted = _params(InstanceFilter, filters)
        return await self._ask(Page[InstanceSummary], "listInstances", cursor=cursor, limit=limit, **wanted)

    async def count_instances(self, **filters: Any) -> InstanceCounts:
        return await self._ask(InstanceCounts, "countInstances", **_params(InstanceFilter, filters))

    async def start_batch(
        self,
        filter: Mapping[str, Any],
        operation: str | Mapping[str, Any],
        *,
        dry_run: bool = False,
        targets: Sequence[NamedTarget | Mapping[str, Any]] | None = None,
        idempotency_key: str | None = None,
    ) -> BatchView:
        body = BatchRequest(
            filter=read_filter(InstanceFilter, filter),
            operation=read_operation(operation),
            dry_run=dry_run,
            targets=None if targets is None else read_targets(targets),
        )
        return await self._ask(BatchView, "startBatch", body, idempotency_key)

    async def batch(self, batch_id: str) -> BatchView:
        return await self._ask(BatchView, "getBatch", id=batch_id)

    async def list_batches(self, *, cursor: str | None = None, limit: int = 50) -> Page[BatchSummary]:
        return await self._ask(Page[BatchSummary], "listBatches", cursor=cursor, limit=limit)

    async def cancel_batch(self, batch_id: str) -> BatchView:
        return await self._ask(BatchView, "cancelBatch", id=batch_id)

    async def webhooks(self) -> list[WebhookView]:
        return await self._ask(list[WebhookView], "listWebhooks")

    async def retry_webhook(self, name: str) -> WebhookView:
        return await self._ask(WebhookView, "retryWebhook", name=name)

    async def discard_webhook(self, name: str) -> WebhookView:
        return await self._ask(WebhookView, "discardWebhook", name=name)

    async def chats(
        self, *, flow_id: str | None = None, cursor: str | None = None, limit: int = 50
    ) -> Page[ChatSummary]:
        return await self._ask(Page[ChatSummary], "listChats", flowId=flow_id, cursor=cursor, limit=limit)

    async def chat(self, chat_id: str, *, cursor: str | None = None, limit: int = 50) -> ChatView:
        """With its latest turns. The view's `next` is the cursor of those before."""
        return await self._ask(ChatView, "getChat", id=chat_id, cursor=cursor, limit=limit)

    async def delete_chat(self, chat_id: str) -> DeletedChat:
        return await self._ask(DeletedChat, "deleteChat", id=chat_id)

    def chat_events(self, chat_id: str, after: int = 0) -> AbstractAsyncContextManager[AsyncIterator[Event]]:
        """Every turn's events whose `seq` is past `after`, once each and in order, while the chat lasts."""
        return aclosing(self._events("followChat", chat_id, after))

    async def tasks(self, *, cursor: str | None = None, limit: int = 50, **filters: Any) -> Page[TaskView]:
        wanted = _params(TaskFilter, filters)
        return await self._ask(Page[TaskView], "listTasks", cursor=cursor, limit=limit, **wanted)

    def task_events(
        self, *, changes_only: bool = False
    ) -> AbstractAsyncContextManager[AsyncIterator[TaskEvent]]:
        """As `Engine.task_events`. After a lost connection come the differences, and `tasks_listed` again.

        With `changes_only` there is nothing to compare with, so read the list again at each `tasks_listed`.
        """
        return aclosing(self._task_events(changes_only))

    async def count_tasks(self, **filters: Any) -> TaskCounts:
        return await self._ask(TaskCounts, "countTasks", **_params(TaskFilter, filters))

    async def flows(self, *, cursor: str | None = None, limit: int = 50) -> Page[FlowSummary]:
        return await self._ask(Page[FlowSummary], "listFlows", cursor=cursor, limit=limit)

    async def deploy(
        self, flow_id: str, text: str, *, dry_run: bool = False, if_match: str | None = None
    ) -> FlowView:
        return await self._ask(FlowView, "deploy", text, id=flow_id, dryRun=dry_run, ifMatch=if_match)

    async def verify(self, flow_id: str, text: str, **bounds: float) -> VerificationView:
        """`bounds` are `unusual`, `turns`, `states` and `seconds`. Cancelling it ends the search."""
        # A command on the WebSocket cannot be withdrawn, while a request's connection can be closed.
        request = Request("verify", {"id": flow_id, **bounds}, text)
        return msgspec.convert(await self._persist(lambda: self._http.ask(request)), VerificationView)

    async def version_source(self, flow_id: str, version: str) -> str:
        return (await self._ask(VersionSource, "getVersion", id=flow_id, version=version)).source

    async def versions(self, flow_id: str) -> list[VersionView]:
        return await self._ask(list[VersionView], "listVersions", id=flow_id)

    async def compare_versions(self, flow_id: str, version: str, to: str | None = None) -> list[Difference]:
        return await self._ask(list[Difference], "compareVersions", id=flow_id, version=version, to=to)

    async def deploy_version(self, flow_id: str, version: str, *, if_match: str | None = None) -> FlowView:
        return await self._ask(FlowView, "deployVersion", id=flow_id, version=version, ifMatch=if_match)

    async def read_path(self, path: str) -> Any:
        """JSON values, or the bytes of one of an instance's own files."""
        return await self._persist(lambda: self._http.ask(Request("readPath", {"path": path})))

    async def upload(self, path: str | PathLike[str]) -> UploadedFile:
        """Returns a value for a file variable or field."""
        key = uuid.uuid4().hex
        return msgspec.convert(await self._persist(lambda: self._http.upload(Path(path), key)), UploadedFile)

    def events(self, instance_id: str, after: int = 0) -> AbstractAsyncContextManager[AsyncIterator[Event]]:
        """Every event whose `seq` is past `after`, once each and in order, until the instance has ended."""
        return aclosing(self._events("subscribe", instance_id, after))

    async def result(self, instance_id: str) -> Any:
        """Waits for the end, and raises `InstanceFailed` unless the instance completed."""
        state = await self.state(instance_id)
        if state.ended_at is None:
            async with self.events(instance_id, state.last_event_id) as events:
                async for _ in events:
                    pass
            state = await self.state(instance_id)
        if state.error is not None:
            raise InstanceFailed(state.error, state.status, state.reason_code)
        return state.result

    async def _events(self, command: str, source_id: str, after: int) -> AsyncGenerator[Event]:
        patience = Patience(self._patience_seconds)
        while True:
            request = Request(command, {"id": source_id, "after": after})
            try:
                async with aclosing(self._channel.follow(request)) as batches:
                    async for batch in batches:
                        if batch is None:
                            return
                        patience.renew()
                        for event in batch:
                            after = event.seq or after
                            yield event
            except (Unavailable, Overloaded) as error:
                await patience.wait_after(error)

    async def _task_events(self, changes_only: bool) -> AsyncGenerator[TaskEvent]:
        request = Request("followTasks", {"changesOnly": changes_only}, decode=decode_task_events)
        patience, known = Patience(self._patience_seconds), KnownTasks()
        while True:
            try:
                async with aclosing(self._channel.follow(request)) as batches:
                    async for batch in batches:
                        patience.renew()
                        for event in (batch or []) if changes_only else known.news_in(batch or []):
                            yield event
            except (Unavailable, Overloaded) as error:
                await patience.wait_after(error)
            known.begin_again()

    async def _ask(
        self, kind: type[T], command: str, body: Any = None, key: str | None = None, **params: Any
    ) -> T:
        given = {name: value for name, value in params.items() if value is not None}
        request = Request(
            command, given, body, key or uuid.uuid4().hex, trace=of_current_span() or self.trace
        )
        channel = self._channel if len(msgspec.json.encode(body)) <= _SHARED_BODY_BYTES else self._http
        return msgspec.convert(await self._persist(lambda: channel.ask(request)), kind)

    async def _persist(self, attempt: Callable[[], Awaitable[Any]]) -> Any:
        patience = Patience(self._patience_seconds)
        while True:
            try:
                return await attempt()
            except (Unavailable, Overloaded) as error:
                await patience.wait_after(error)
