"""Many nodes as one engine. They are identical, and each talks only to PostgreSQL.

Every family belongs to a shard, and every shard is leased to one node, which runs its families. Any node
reads any family from the store. Requests and events travel between nodes as messages in the mail table.

`leases` and `sharing` settle who holds which shard. `transport` carries `messages`, on which `rpc` builds
calls, and `relay` and `task_relay` streams. `host` joins them to the rest of the runtime.
"""

from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial

from trioflow.migrations import migrate
from trioflow.runtime.cluster.host import ClusterHost
from trioflow.runtime.host import Host
from trioflow.runtime.seams import Seams
from trioflow.store.keys import find_keys
from trioflow.store.postgres.blobs import PostgresBlobs
from trioflow.store.postgres.store import open_postgres


async def open_cluster_storage(stack: AsyncExitStack, url: str) -> tuple[Seams, Callable[..., Host]]:
    store = await stack.enter_async_context(open_postgres(url))
    seams = Seams(store=store, blobs=PostgresBlobs(store.database), keys=await find_keys(store, None))
    await migrate(store, seams.keys)
    return seams, partial(ClusterHost, store, stack)
