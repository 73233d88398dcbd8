"""Several engines in one process, on one real database."""

from collections import Counter, defaultdict

import trio

import trioflow
from tests.store.postgres_server import run_sql
from tests.support import event, flow, gives, human, work
from trioflow.store.postgres.schema import SHARD_COUNT

PATIENCE_SECONDS = 20
VARIABLES = {
    "pin": {"type": "password"},
    "amount": {"type": "number"},
    "paper": {"type": "file"},
}
FORM = human(fields={"code": {"type": "password"}, "count": {"type": "number"}}, assignees=["clerk"])
FLOWS = [
    flow("start > ask > end", {"ask": FORM}, id="ask", variables=VARIABLES),
    flow("start > before > gate > after > end", {"gate": work(skill="gate")}, id="gated"),
    flow("start > gate > end", {"gate": work(skill="gate", idempotent=False)}, id="pay"),
    flow("start > nap > end", {"nap": event("TIMER", duration="700ms")}, id="nap"),
    flow("start > gate > talk > end", {"gate": work(skill="gate"), "talk": work(skill="talk")}, id="talk"),
    flow(
        "start > wait > end",
        {"wait": event("WAIT", event="paid"), "end": gives("{{ outputs.wait }}")},
        id="wait",
    ),
]


async def eventually(check):
    """The database keeps real time, so these tests cannot run on a virtual clock."""
    with trio.fail_after(PATIENCE_SECONDS):
        while not (found := check()):
            await trio.sleep(0.02)
    return found


async def all_events(instance, after=0):
    with trio.fail_after(PATIENCE_SECONDS):
        events = [each async for each in instance.events(after) if each.seq]
    assert [each.seq for each in events] == list(range(after + 1, after + 1 + len(events)))
    return events


async def result_of(instance):
    with trio.fail_after(PATIENCE_SECONDS):
        return await instance.result()


class Cluster:
    def __init__(self, nursery, url):
        self.url = url
        self.gate = trio.Event()
        self.calls = Counter()
        """Of the skill `work`, by idempotency key."""
        self.at_gate = defaultdict(int)
        """By node, how many calls of the skill `gate` wait now."""
        self._nursery = nursery
        self._stoppers = {}

    def skills(self, name):
        async def work(ctx: trioflow.Context):
            self.calls[ctx.idempotency_key] += 1

        async def gate():
            self.at_gate[name] += 1
            try:
                await self.gate.wait()
            finally:
                self.at_gate[name] -= 1

        async def talk(ctx: trioflow.Context):
            for number in range(3000):
                await ctx.token(f"{number}\n")
                if number in (1, 2, 2000):
                    await trio.sleep(0.01)

        return {"work": work, "gate": gate, "talk": talk}

    async def add(self, name=None, url=None, **settings):
        async def serve(task_status):
            options = {"skills": self.skills(name), "settings": trioflow.Settings(**settings)}
            async with trioflow.open_engine(FLOWS, database=url or self.url, **options) as engine:
                task_status.started(engine)
                await stopping.wait()
            stopped.set()

        stopping, stopped = trio.Event(), trio.Event()
        engine = await self._nursery.start(serve)
        self._stoppers[engine] = stopping, stopped
        return engine

    async def stop(self, engine):
        stopping, stopped = self._stoppers.pop(engine)
        stopping.set()
        await stopped.wait()

    async def of(self, count, **settings):
        engines = [await self.add(index, **settings) for index in range(count)]
        await self.balanced()
        return engines

    async def balanced(self):
        def is_balanced():
            shares = [len(engine.host.leases.shards) for engine in self._stoppers]
            return sum(shares) == SHARD_COUNT and max(shares) - min(shares) <= 1

        await eventually(is_balanced)

    def sql(self, statement):
        return run_sql(self.url, f"SET search_path = trioflow; {statement}")
