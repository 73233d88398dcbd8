"""Open tasks and escalations are counted in the store, so no node and no restart changes the count."""

from collections import Counter
from contextlib import nullcontext

from tests.activities.flows import call, chain, human
from tests.monitoring.test_usage import paused
from tests.server.support import eventually, serving

ASK = chain(human(assignees=["ann", "bob"]), id="ask")
STUCK = chain(human(prompt="{{ 1 / 0 }}"), id="stuck")
FLOWS = [ASK, STUCK, chain(call("stuck"), id="parent")]


async def counts(server):
    lines = [line.rpartition(" ") for line in (await server.get("/metrics")).text.splitlines()]
    names = ("trioflow_open_tasks", "trioflow_open_escalations")
    return {name: float(value) for name, _, value in lines if name.startswith(names) and float(value)}


async def test_they_follow_the_tasks_over_restarts_and_nodes(place):
    async with serving(FLOWS, **place) as server:
        assert await server.metric("trioflow_open_tasks") == 0
        instances = [await server.engine.start(name) for name in ("ask", "ask", "stuck", "stuck", "parent")]
        states = [await paused(each) for each in instances]
        escalations = f'trioflow_open_escalations{{reason="{states[2].tasks[0].escalation.reason_code}"}}'
        assert await counts(server) == {"trioflow_open_tasks": 5, escalations: 3}
        assert await server.metric('trioflow_open_escalations{reason="write_conflict"}') == 0
        for each in instances[1:3]:
            await each.operate("TERMINATE")
        left = {"trioflow_open_tasks": 3, escalations: 2}
        async with serving(FLOWS, **place) if "database" in place else nullcontext(server) as other:
            assert await counts(other) == left
    if any(place.values()):
        async with serving(FLOWS, **place) as server:
            assert await counts(server) == left


async def test_a_store_of_the_first_release_is_counted(old):
    async with old.engine() as engine:

        async def between_changes():
            """Recovery opens tasks meanwhile."""
            before, counted = await engine.store.tasks(limit=1000), await engine.store.count_open_tasks()
            return before == await engine.store.tasks(limit=1000) and (before, counted)

        tasks, counted = await eventually(between_changes)
    assert counted == (len(tasks), Counter(each.reason for each in tasks if each.reason))
    assert counted[1]
