"""A host that runs the families of its own shards, and reaches the others by mail."""

import os
import socket
from collections.abc import Collection, Iterator
from contextlib import AsyncExitStack, suppress
from functools import partial
from itertools import count
from typing import Any

import msgspec
import trio

from trioflow.activities.executor import Executor
from trioflow.core.commands import ExpectStop
from trioflow.core.decision import CoreServices
from trioflow.core.state.ids import root_id
from trioflow.errors import Refused, Unavailable
from trioflow.runtime.actor.actor import Actor
from trioflow.runtime.actor.mailbox import REPLY_TYPES, Envelope, Request
from trioflow.runtime.cluster.leases import Leases
from trioflow.runtime.cluster.messages import (
    Forward,
    ListExecuting,
    Message,
    Refresh,
    Response,
    TasksChanged,
    Watch,
    WatchTasks,
)
from trioflow.runtime.cluster.periodic import Periodic
from trioflow.runtime.cluster.relay import Relay
from trioflow.runtime.cluster.rpc import Rpc
from trioflow.runtime.cluster.task_relay import TaskRelay
from trioflow.runtime.cluster.transport import Transport
from trioflow.runtime.encoding import decode_request, encode_request
from trioflow.runtime.flows.catalogue import Catalogue
from trioflow.runtime.host import Host
from trioflow.runtime.seams import Seams
from trioflow.runtime.services.lookup import store_needed
from trioflow.runtime.settings import Settings
from trioflow.store.keys import record_newest_key
from trioflow.store.postgres.mail import Mail
from trioflow.store.postgres.store import PostgresStore, shard_of

# Long enough for a request to outlast a dead node's lease, and be taken by the next holder.
_LEASES_PER_REQUEST = 2
_ASKING_ALL_SECONDS = 2


class ClusterHost(Host):
    is_shared = True

    def __init__(
        self,
        store: PostgresStore,
        stack: AsyncExitStack,
        nursery: trio.Nursery,
        seams: Seams,
        settings: Settings,
        services: CoreServices,
        catalogue: Catalogue,
        executor: Executor,
    ) -> None:
        super().__init__(nursery, seams, settings, services, catalogue, executor)
        lease_seconds, mail = settings.lease_seconds, Mail(store.database)
        node = self.node = f"{socket.gethostname()}-{os.getpid()}-{seams.random_bytes(4).hex()}"
        self.leases = Leases(self, store, node, seams.keys, lease_seconds)
        lifetime_seconds = _LEASES_PER_REQUEST * lease_seconds
        self._transport = Transport(mail, services.vault, lifetime_seconds, self._addresses, self._receive)
        self._rpc = Rpc(self._transport, settings.limits.executing_instances)
        self._relay = Relay(
            store,
            self._transport,
            node,
            self.publisher.feeds,
            self.owns,
            self.actors.__contains__,
            lease_seconds,
        )
        self.publisher.remote = self._relay
        self._task_relay = TaskRelay(
            self.task_changes, self._transport, node, lambda: self.leases.other_nodes, lease_seconds
        )
        self.task_changes.remote = self._task_relay
        self._recovery = Periodic("Recovery", self._wake_abandoned, lease_seconds)
        listen = partial(mail.listen, node, self._transport.polling.hint, self.leases.renewal.hint)
        self._periodic = (
            self.leases.renewal,
            self._transport.polling,
            self._relay.renewal,
            self._task_relay.renewal,
            Periodic("Listening for hints", listen, lease_seconds),
            Periodic("Taking up deployed flows", catalogue.refresh, lease_seconds),
            Periodic("Discarding old mail", mail.discard_expired, lifetime_seconds),
        )
        catalogue.announce = self._announce_deployment
        stack.push_async_callback(self.leases.leave)

    async def start(self) -> None:
        with store_needed():
            await self.leases.join()
            await record_newest_key(self.store, self._seams.keys)
        await super().start()
        for service in (self.leases.watchdog, self._transport.run, *(each.run for each in self._periodic)):
            self._nursery.start_soon(service)

    def close(self) -> None:
        super().close()
        self._rpc.close()

    def owns(self, root: str) -> bool:
        return shard_of(root) in self.leases.shards

    def new_id(self) -> str:
        """A family starts on the node that was asked, so that most requests and streams need no mail."""
        shards = self.leases.for_starts
        while True:
            if shard_of(root := super().new_id()) in shards or not shards:
                return root

    def new_turn_id(self, chat_id: str) -> str:
        """A chat's turns are in one shard, so that the end of one begins the next without mail."""
        return _in_shard_of(chat_id, iter(super().new_id, None))

    def chat_feed_key(self, chat_id: str) -> str:
        """Readers on other nodes then watch the node that starts the chat's turns."""
        key = super().chat_feed_key(chat_id)
        return _in_shard_of(chat_id, (f"{key}{number:x}" for number in count()))

    async def recover(self) -> None:
        await self._recovery.run()

    async def _wake_abandoned(self) -> None:
        """This runs at an interval, since a commit that timed out can still land, with work or timers."""
        self.timers.set(0)
        for root in await self.store.executing():
            if root not in self.actors and self.owns(root):
                self.registry.wake(root)
        await self.turn_queue.recover()

    def shards_moved(self) -> None:
        for periodic in (
            self._recovery,
            self._transport.polling,
            self._relay.renewal,
            self._task_relay.renewal,
        ):
            periodic.hint()

    def stop_work(self, shards: Collection[int]) -> None:
        for actor in [actor for root, actor in self.actors.items() if shard_of(root) in shards]:
            actor.stop()
            self.registry.forget(actor)

    def expect_stop(self, shards: Collection[int]) -> None:
        for root, actor in self.actors.items() if shards else ():
            if shard_of(root) in shards:
                actor.post(Envelope(ExpectStop()))

    def busy_shards(self, *, unrepeatable: bool) -> set[int]:
        actors = self.actors.values()
        return {shard_of(actor.root) for actor in actors if not unrepeatable or not _can_repeat(actor)}

    async def deliver(self, request: Request, receipt_key: str | None) -> Any:
        root = root_id(request.instance_id)
        if self.registry.is_closed or self.owns(root):
            return await super().deliver(request, receipt_key)
        encoded = encode_request(request)
        response = await self._rpc.call(
            str(shard_of(root)), lambda number: Forward(self.node, number, encoded, receipt_key)
        )
        return msgspec.json.decode(response, type=REPLY_TYPES[type(request)])

    def _addresses(self) -> list[str]:
        return [self.node, *map(str, self.leases.shards)]

    def _receive(self, message: Message) -> None:
        start, respond = self._nursery.start_soon, self._rpc.respond
        match message:
            case Forward(request=request, receipt_key=key):
                start(respond, message, lambda: self.deliver(decode_request(request), key))
            case Refresh():
                start(respond, message, self.catalogue.refresh)
            case Response():
                self._rpc.receive(message)
            case Watch():
                start(self._relay.serve, message)
            case WatchTasks():
                self._task_relay.serve(message)
            case TasksChanged():
                self._task_relay.receive(message)
            case ListExecuting():
                start(respond, message, super().executing_activities)
            case _:
                self._relay.receive(message)

    async def _announce_deployment(self) -> None:
        """A node that does not answer takes the flow up within a lease."""
        await self._ask_all(Refresh)

    async def executing_activities(self) -> dict[str, list[str]]:
        """A node that does not answer has lost its work, or soon will."""
        found = await super().executing_activities()
        for response in await self._ask_all(ListExecuting):
            found |= msgspec.json.decode(response, type=dict[str, list[str]])
        return found

    async def _ask_all(self, kind: type[Refresh | ListExecuting]) -> list[bytes]:
        """The responses of the other nodes that answer in time."""
        responses = []

        async def ask(node: str) -> None:
            with suppress(Refused, Unavailable):
                responses.append(await self._rpc.call(node, lambda number: kind(self.node, number)))

        with trio.move_on_after(_ASKING_ALL_SECONDS):
            async with trio.open_nursery() as nursery:
                for node in self.leases.other_nodes:
                    nursery.start_soon(ask, node)
        return responses


def _in_shard_of(chat_id: str, names: Iterator[str]) -> str:
    shard = shard_of(chat_id)
    return next(name for name in names if shard_of(name) == shard)


def _can_repeat(actor: Actor) -> bool:
    """The state may be ahead of the running jobs, by the commit that is under way."""
    if not actor.is_loaded or actor.has_unrepeatable_work:
        return False
    return all(job.idempotent for job in actor.decision.family.jobs.values())
