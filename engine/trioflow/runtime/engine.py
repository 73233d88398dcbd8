"""The engine as a program uses it."""

from collections.abc import Mapping, Sequence
from typing import Any

import trio

from trioflow.core.commands import Signal, Start
from trioflow.core.queries.views import InstanceSummary, Page, StartedView, TaskView
from trioflow.core.state.callers import ADMIN, Caller
from trioflow.errors import Forbidden, InvalidInput
from trioflow.runtime.actor.mailbox import receipt_key
from trioflow.runtime.chats.handle import ChatHandle
from trioflow.runtime.chats.views import ChatSummary, list_chats
from trioflow.runtime.delivery import Delivery
from trioflow.runtime.flows.versions import Versions
from trioflow.runtime.host import Host
from trioflow.runtime.instance import Instance
from trioflow.runtime.operating import search
from trioflow.runtime.operating.batch_operations import BatchOperation, NamedTarget
from trioflow.runtime.operating.batches import Batches, BatchSummary, BatchView
from trioflow.runtime.operating.filters import InstanceFilter, TaskFilter, read_filter
from trioflow.runtime.operating.task_stream import TaskStream
from trioflow.runtime.queries import read_path
from trioflow.runtime.schedules import Scheduler
from trioflow.runtime.services.chat_turns import check_chat_id
from trioflow.runtime.settings import Settings
from trioflow.runtime.webhooks.service import Webhooks, WebhookView
from trioflow.tracing.propagation import continuing
from trioflow.variables import Vault, plain

MAX_SIGNAL_NAME_CHARS = 1024


class Engine:
    """Made by `open_engine`. The caller is an admin unless one is given."""

    def __init__(self, host: Host, settings: Settings, vault: Vault, outbox: Webhooks) -> None:
        self.host = host
        self.settings = settings
        self.vault = vault
        self.store = host.store
        self.files = host.files
        self.flows = host.catalogue
        self.batches = Batches(host)
        self.outbox = outbox
        self.versions = Versions(host.catalogue)

    async def start(
        self,
        flow_id: str,
        variables: Mapping[str, Any] | None = None,
        *,
        chat_id: str | None = None,
        histories: Sequence[Any] = (),
        timezone: str | None = None,
        labels: Mapping[str, str] | None = None,
        caller: Caller = ADMIN,
        idempotency_key: str | None = None,
    ) -> Instance:
        """Returns once the start is committed."""
        host, program = self.host, self.flows.program(flow_id)
        await self.flows.pin(program)
        is_turn, root = program.root.flow.chat is not None, host.new_id()
        if is_turn and chat_id is not None:
            check_chat_id(chat_id)
            root = host.new_turn_id(chat_id)
        elif is_turn:
            chat_id = root
        request = Start(
            caller,
            root,
            flow_id,
            program.version,
            dict(variables or {}),
            chat_id,
            list(histories),
            timezone,
            dict(labels or {}),
        )
        request, key = host.traced(request), receipt_key(caller.user, idempotency_key)
        if is_turn and chat_id:
            async with host.chat_lock(chat_id):
                started: StartedView = await host.deliver(request, key)
        else:
            started = await host.deliver(request, key)
        return Instance(host, started.process_inst_id, caller, started.status)

    def instance(self, instance_id: str, caller: Caller = ADMIN) -> Instance:
        return Instance(self.host, instance_id, caller)

    async def instances(
        self, *, cursor: str | None = None, limit: int = 50, caller: Caller = ADMIN, **filters: Any
    ) -> Page[InstanceSummary]:
        """Root instances, newest first. `filters` are such as `status`, `flow_id`, `label` and `q`."""
        return await search.list_instances(
            self.host, caller, read_filter(InstanceFilter, filters), cursor, limit
        )

    async def count_instances(self, *, caller: Caller = ADMIN, **filters: Any) -> search.InstanceCounts:
        return await search.count_instances(self.host, caller, read_filter(InstanceFilter, filters))

    async def start_batch(
        self,
        filter: Mapping[str, Any],
        operation: str | Mapping[str, Any] | BatchOperation,
        *,
        dry_run: bool = False,
        targets: Sequence[NamedTarget | Mapping[str, Any]] | None = None,
        caller: Caller = ADMIN,
        idempotency_key: str | None = None,
    ) -> BatchView:
        """Act on all that match now. Returns once the batch is stored, or when a dry run has ended."""
        return await self.batches.start(filter, operation, dry_run, caller, idempotency_key, targets)

    async def batch(self, batch_id: str, caller: Caller = ADMIN) -> BatchView:
        return await self.batches.progress(batch_id, caller)

    async def list_batches(
        self, *, cursor: str | None = None, limit: int = 50, caller: Caller = ADMIN
    ) -> Page[BatchSummary]:
        """Newest first."""
        return await self.batches.page(cursor, limit, caller)

    async def cancel_batch(self, batch_id: str, caller: Caller = ADMIN) -> BatchView:
        """It stops after the targets that are under way. What it has done stays done."""
        return await self.batches.cancel(batch_id, caller)

    async def webhooks(self, caller: Caller = ADMIN) -> list[WebhookView]:
        return await self.outbox.views(caller)

    async def retry_webhook(self, name: str, caller: Caller = ADMIN) -> WebhookView:
        """Send its whole backlog now, also what it has given up on."""
        return await self.outbox.retry(name, caller)

    async def discard_webhook(self, name: str, caller: Caller = ADMIN) -> WebhookView:
        """Delete what it has given up on, or all its backlog if it has left the settings."""
        return await self.outbox.discard(name, caller)

    def chat(self, chat_id: str, caller: Caller = ADMIN) -> ChatHandle:
        return ChatHandle(self.host, chat_id, caller)

    async def chats(
        self,
        *,
        flow_id: str | None = None,
        cursor: str | None = None,
        limit: int = 50,
        caller: Caller = ADMIN,
    ) -> Page[ChatSummary]:
        """The caller's chats, or for an admin everyone's. The one with the latest message is first."""
        return await list_chats(self.host, caller, flow_id, cursor, limit)

    async def tasks(
        self, *, cursor: str | None = None, limit: int = 50, caller: Caller = ADMIN, **filters: Any
    ) -> Page[TaskView]:
        return await search.list_tasks(self.host, caller, read_filter(TaskFilter, filters), cursor, limit)

    def task_events(self, *, changes_only: bool = False, caller: Caller = ADMIN) -> TaskStream:
        """The caller's open tasks, unless `changes_only`, and then each as it opens and closes."""
        return TaskStream(self.host, caller, changes_only)

    async def count_tasks(self, *, caller: Caller = ADMIN, **filters: Any) -> search.TaskCounts:
        return await search.count_tasks(self.store, caller, read_filter(TaskFilter, filters))

    async def read_path(self, path: str, caller: Caller = ADMIN) -> Any:
        return await read_path(self.host, path, caller)

    async def signal(
        self,
        name: str,
        payload: Any = None,
        *,
        instance_id: str | None = None,
        caller: Caller = ADMIN,
        idempotency_key: str | None = None,
    ) -> Delivery:
        """Without an instance it is a broadcast."""
        if not 0 < len(plain(name)) <= MAX_SIGNAL_NAME_CHARS:
            raise InvalidInput(f"A signal needs a name of 1 to {MAX_SIGNAL_NAME_CHARS:,} characters.")
        payload = plain(payload, self.settings.limits.value_bytes)
        key = receipt_key(caller.user, idempotency_key)
        if instance_id is None and not caller.is_admin:
            raise Forbidden("Only an admin can broadcast. Give the id of an instance.")
        signal = Signal(caller, instance_id or "", name, payload, instance_id is None)
        signal.trace = self.host.callers_span()
        return await self.host.signals.send(signal, key)

    async def run_schedules(self) -> None:
        """Start flows as their `schedule` says, until this is cancelled. `serve` does so."""
        with continuing({}):  # Each start has a trace of its own, whatever span the program is in.
            await Scheduler(self.flows, self.store, self.start, self.host.now_ms).run()

    async def finish_unrepeatable_work(self, seconds: float) -> None:
        """Before closing: wait a while for the work that a restart would have to ask a person about."""
        actors = self.host.actors
        with trio.move_on_after(seconds):
            while any(actor.has_unrepeatable_work for actor in actors.values()):
                await trio.sleep(0.05)
