"""Flows that signal across nodes, and a schedule that every node serves."""

import trio

from tests.cluster.nodes import PATIENCE_SECONDS, result_of
from tests.support import event, flow, gives
from trioflow import Caller


async def test_an_emit_reaches_another_node_as_its_flow(cluster):
    first, second = await cluster.of(2)
    wait = event("WAIT", event="paid", senders=["flow:payer"])
    emit = event("EMIT", event="paid", payload=7, to="{{ to }}")
    for each in (
        flow("start > wait > end", {"wait": wait, "end": gives("{{ outputs.wait }}")}, id="payee"),
        flow("start > emit > end", {"emit": emit}, id="payer", variables={"to": {}}),
    ):
        await first.flows.deploy(each.name, each.text)
    await second.flows.refresh()
    payee = await second.start("payee")
    assert not first.host.owns(payee.id)
    await result_of(await first.start("payer", {"to": payee.id}, caller=Caller("ann")))
    assert await result_of(payee) == 7


async def test_each_time_of_a_schedule_starts_one_instance(cluster):
    engines = await cluster.of(3)
    ticking = flow("start > end", id="ticking", schedule={"cron": "* * * * * *", "overlap": "ALLOW"})
    await engines[0].flows.deploy("ticking", ticking.text)
    async with trio.open_nursery() as nursery:
        for engine in engines:
            await engine.flows.refresh()
            nursery.start_soon(engine.run_schedules)
        with trio.fail_after(PATIENCE_SECONDS):
            while len(rows := await engines[0].store.families(flow_id="ticking", limit=100)) < 3:
                await trio.sleep(0.1)
        nursery.cancel_scope.cancel()
    assert len({row.started_at_ms // 1000 for row in rows}) == len(rows)
