"""Migrations and forks reach the node that runs the instance."""

from contextlib import suppress

import pytest
import trio

import trioflow
from tests.cluster.nodes import result_of
from tests.support import flow, gives, human


async def first_task(instance):
    with trio.fail_after(60):
        while not (tasks := (await instance.state()).tasks):
            await trio.sleep(0.02)
    return tasks[0]


async def test_a_migration_and_a_fork_are_forwarded(cluster):
    owner, other = await cluster.of(2)
    await owner.flows.deploy("case", flow("start > ask > pay > end", {"ask": human()}, id="case").text)
    started = await owner.start("case")
    remote = other.instance(started.id)
    assert not other.host.owns(started.id)
    edited = flow("start > check > pay > end", {"check": human(), "end": gives(2)}, id="case")
    await other.flows.deploy("case", edited.text)
    with pytest.raises(trioflow.InvalidInput, match="renames"):
        await remote.migrate(renames={"ask": "nope"})
    done = await remote.migrate(renames={"ask": "check"}, idempotency_key="once")
    assert [each.activity_id for each in done.standing] == ["start", "check"]
    assert await started.migrate(renames={"ask": "check"}, idempotency_key="once") == done

    await remote.operate("SEND", confirm_id=(await first_task(remote)).confirm_id)
    assert await result_of(remote) == 2
    assert [each.activity_id for each in (await remote.fork("pay", dry_run=True)).asks] == ["pay"]
    first = await remote.fork("pay", idempotency_key="fork")
    assert (await started.fork("pay", idempotency_key="fork")).id == first.id
    second = await started.fork("pay")
    assert (await first_task(second)).escalation.relatives == (first.id,)
    await first.operate("RESUME", confirm_id=(await first_task(first)).confirm_id)
    assert (await first_task(first)).escalation.relatives == (second.id,)
    assert cluster.calls.total() == 1


async def test_a_fork_that_is_repeated_on_another_node_meanwhile_is_made_once(cluster):
    async def fork(node):
        while True:
            with suppress(trioflow.Unavailable):
                return made.add((await node.instance(original.id).fork("ask", idempotency_key="once")).id)
            await trio.sleep(0.02)

    nodes, made = await cluster.of(2), set()
    await nodes[0].flows.deploy("case", flow("start > ask > pay > end", {"ask": human()}, id="case").text)
    original = await nodes[0].start("case")
    with trio.fail_after(60):
        async with trio.open_nursery() as nursery:
            for node in [*nodes, *nodes]:
                nursery.start_soon(fork, node)
    assert len(made) == 1
    assert set((await original.fork("ask", dry_run=True)).relatives) == {original.id, *made}
