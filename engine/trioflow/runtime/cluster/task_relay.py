"""Tasks that open and close on other nodes.

A node with streams of tasks asks every other node for its changes, and asks again now and then. Each node
counts its changes and gives the count in every message, so a message that is lost shows in the next one.
"""

from collections.abc import Callable, Sequence

import trio

from trioflow.runtime.cluster.messages import TasksChanged, WatchTasks
from trioflow.runtime.cluster.periodic import Periodic
from trioflow.runtime.cluster.transport import Transport
from trioflow.runtime.services.task_changes import TaskChanges
from trioflow.store.interface import TaskRow

_LEASES_BETWEEN_COMPARISONS = 6
"""A commit that timed out can land later, and no node then tells of it."""


class TaskRelay:
    def __init__(
        self,
        changes: TaskChanges,
        transport: Transport,
        node: str,
        other_nodes: Callable[[], list[str]],
        lease_seconds: float,
    ) -> None:
        self._changes = changes
        self._transport = transport
        self._node = node
        self._other_nodes = other_nodes
        self._lease_seconds = lease_seconds
        self._count = 0
        self._counts: dict[str, int] = {}
        """The latest that each other node has given."""
        self._asked: set[str] = set()
        self._watchers: dict[str, float] = {}
        """The nodes that have streams, and until when."""
        self._compare_at = 0.0
        self.renewal = Periodic("Watching other nodes' tasks", self._renew, lease_seconds / 5)

    def watch_opened(self) -> None:
        self.renewal.hint()

    async def _renew(self) -> None:
        now = trio.current_time()
        self._watchers = {node: until for node, until in self._watchers.items() if until > now}
        nodes = set(self._other_nodes() if self._changes.is_watched else ())
        # A node that has gone may have committed changes that it never passed on.
        if self._asked - nodes or now >= self._compare_at:
            self._compare_at = now + _LEASES_BETWEEN_COMPARISONS * self._lease_seconds
            self._changes.doubt()
        self._asked, self._counts = nodes, {node: self._counts[node] for node in nodes & self._counts.keys()}
        for node in nodes:
            self._transport.send(node, WatchTasks(self._node))

    def serve(self, watch: WatchTasks) -> None:
        self._watchers[watch.sender] = trio.current_time() + self._lease_seconds
        self._transport.send(watch.sender, TasksChanged(self._node, self._count))

    def pass_on(self, opened: Sequence[TaskRow], closed: Sequence[str], is_certain: bool) -> None:
        """A change that is counted and not given has the other nodes look for themselves."""
        self._count += 1
        for node in self._watchers:
            message = TasksChanged(self._node, self._count)
            if is_certain and not self._transport.is_backed_up:
                message.opened, message.closed = list(opened), list(closed)
            self._transport.send(node, message)

    def receive(self, message: TasksChanged) -> None:
        if self._counts.get(message.sender) != message.count - bool(message.opened or message.closed):
            self._changes.doubt()
        self._counts[message.sender] = message.count
        self._changes.apply(message.opened, message.closed)
