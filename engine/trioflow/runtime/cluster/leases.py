"""The shards that this node holds: renewing them, taking its share, and giving up the rest.

The database's clock says when a lease is over. The node counts from before it asked, so it stops its work
no later than another node can start it. Should that fail, the epoch refuses its commits.
"""

import logging
import math
from collections.abc import Collection, Iterable
from typing import Protocol

import trio

from trioflow.runtime.cluster.periodic import Periodic
from trioflow.runtime.cluster.sharing import fair_plan
from trioflow.store.interface import StoreError
from trioflow.store.keys import KEY_VARIABLE, SecretKeyError, fingerprint
from trioflow.store.postgres.membership import Membership, Survey
from trioflow.store.postgres.store import PostgresStore

RENEWALS_PER_LEASE = 5
_LEASES_OF_PATIENCE = 6
_LEAVING_SECONDS = 2
_logger = logging.getLogger("trioflow")


class ShardRunner(Protocol):
    def shards_moved(self) -> None: ...

    def stop_work(self, shards: Collection[int]) -> None: ...

    def expect_stop(self, shards: Collection[int]) -> None: ...

    def busy_shards(self, *, unrepeatable: bool) -> set[int]: ...


class Leases:
    def __init__(
        self, runner: ShardRunner, store: PostgresStore, node: str, keys: Iterable[bytes], seconds: float
    ) -> None:
        self._runner = runner
        self._node = node
        self._seconds = seconds
        self._key_prints = [fingerprint(key) for key in keys]
        self._membership = Membership(store.database, node, self._key_prints, seconds)
        self._epochs: dict[int, int] = {}
        self._deadline = -math.inf
        self._unwanted_since: dict[int, float] = {}
        self._survey = Survey([], [], [])
        self.for_starts: set[int] = set()
        """Where new families should go: shards that are not about to move, and if possible its own."""
        self.renewal = Periodic("Renewing the lease", self._renew, seconds / RENEWALS_PER_LEASE)
        store.epochs, store.fenced = self._epochs, self._fenced

    @property
    def shards(self) -> Collection[int]:
        # After a freeze, any task may run before the watchdog does.
        if self._epochs and trio.current_time() >= self._deadline:
            self._lose(list(self._epochs), "its lease ran out")
        return self._epochs

    @property
    def other_nodes(self) -> list[str]:
        return [node for node in self._survey.nodes if node != self._node]

    async def join(self) -> None:
        if stranger := await self._membership.join():
            node, key_prints = stranger
            raise SecretKeyError(
                f"This node cannot join: its secret keys ({', '.join(self._key_prints)}) differ from those "
                f"of the node {node} ({', '.join(key_prints)}). Give every node the same {KEY_VARIABLE}. To "
                "rotate, add the new key last on every node, and only then move it to the front."
            )
        await self._renew()

    async def leave(self) -> None:
        """Once all work has stopped, so that the others need not wait for the lease to run out."""
        with trio.move_on_after(_LEAVING_SECONDS, shield=True):
            try:
                await self._membership.leave()
            except StoreError as error:
                _logger.warning("The other nodes must wait for this one's lease to run out: %s", error)

    async def watchdog(self) -> None:
        while True:
            await (trio.sleep_until(self._deadline) if self.shards else trio.sleep(self._seconds / 2))

    async def _renew(self) -> None:
        asked_at = trio.current_time()
        # A connection that hangs must leave time to try another.
        with trio.move_on_after(self._seconds / 2):
            await self._membership.renew()
            survey = await self._membership.survey()
            if lost := [shard for shard in self.shards if survey.epochs[shard] != self._epochs[shard]]:
                self._lose(lost, "another node has them")
            if self._node in survey.nodes:
                self._deadline = asked_at + self._seconds
                await self._follow(survey)
            return
        raise StoreError(f"PostgreSQL did not answer within {self._seconds / 2:g} s.")

    async def _follow(self, survey: Survey) -> None:
        me, plan = self._node, fair_plan(survey.nodes, survey.holders)
        wanted = {shard for shard, node in enumerate(plan) if node == me}
        settled = {shard for shard, node in enumerate(plan) if node == survey.holders[shard]}
        self.for_starts = wanted & self._epochs.keys() or settled - wanted
        self._let_go_of(self._epochs.keys() - wanted)
        # The rows may name this node for shards that it has dropped, or whose taking it never heard of.
        unused = {shard: survey.epochs[shard] for shard in range(len(plan)) if shard not in self._epochs}
        surplus = {s: epoch for s, epoch in unused.items() if s not in wanted and survey.holders[s] == me}
        vacant = {s: epoch for s, epoch in unused.items() if s in wanted and survey.holders[s] in (None, me)}
        if surplus:
            await self._membership.release(surplus)
        if taken := vacant and await self._membership.take(vacant):
            self._epochs.update(taken)
            self.for_starts = wanted & self._epochs.keys()
            _logger.info("The node %s took %d shards, and holds %d.", me, len(taken), len(self._epochs))
        if taken or survey.epochs != self._survey.epochs:
            self._runner.shards_moved()
        self._survey = survey

    def _let_go_of(self, unwanted: set[int]) -> None:
        """Give up each shard once it is idle, or once it is overdue and its work can safely be repeated."""
        now = trio.current_time()
        since = self._unwanted_since = {shard: self._unwanted_since.get(shard, now) for shard in unwanted}
        if not unwanted:
            return
        overdue = {shard for shard in unwanted if now - since[shard] > _LEASES_OF_PATIENCE * self._seconds}
        # Families are told a lease ahead, so that their logs show the stop to be no crash.
        soon = now - (_LEASES_OF_PATIENCE - 1) * self._seconds
        self._runner.expect_stop({shard for shard in unwanted - overdue if since[shard] < soon})
        ready = unwanted - self._runner.busy_shards(unrepeatable=False)
        if overdue:
            ready |= overdue - self._runner.busy_shards(unrepeatable=True)
        if ready:
            self._drop(ready)
            _logger.info(
                "The node %s gave up %d shards, and holds %d.", self._node, len(ready), len(self._epochs)
            )

    def _fenced(self, shard: int, epoch: int) -> None:
        if self._epochs.get(shard) == epoch:
            self._lose([shard], "a commit was refused")
            self.renewal.hint()

    def _lose(self, shards: list[int], cause: str) -> None:
        _logger.warning("The node %s has stopped its work on %d shards: %s.", self._node, len(shards), cause)
        self._drop(set(shards))

    def _drop(self, shards: set[int]) -> None:
        for shard in shards:
            del self._epochs[shard]
        self.for_starts -= shards
        self._runner.stop_work(shards)
