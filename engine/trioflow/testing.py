"""Test flows on the real engine, in virtual time, with stand-ins for skills and crashes on demand.

async def test_a_claim_is_paid(autojump_clock):
    async with open_lab("flows") as lab:
        run = await lab.start("expense", {"amount": 720})
        await lab.crash()
        await run.answer("review", action="approve")
        assert (await run.result())["paid"] == 720
"""

import math
import random
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import trio
import trio.testing

from trioflow.activities.skill_loading import SkillSources, load_skills
from trioflow.core.state import ADMIN, Caller
from trioflow.core.views import InstanceView, TaskView
from trioflow.events.contract import Event
from trioflow.events.encoding import decode_events
from trioflow.runtime.catalogue import FlowSources, flow_sources
from trioflow.runtime.engine import Engine
from trioflow.runtime.instance import Instance
from trioflow.runtime.opening import Project, run_engine
from trioflow.runtime.seams import Seams
from trioflow.runtime.settings import Settings
from trioflow.store.blobs import MemoryBlobs
from trioflow.store.memory import MemoryStore
from trioflow.variables import KEY_BYTES

EPOCH_MS = 1_800_000_000_000
"""What the engine's clock shows when a lab opens."""


class Lab:
    """An engine that can be killed and started again on the same store."""

    engine: Engine

    def __init__(self, nursery: trio.Nursery, project: Project, seams: Seams) -> None:
        self.project = project
        self.seams = seams
        self._nursery = nursery
        self._scope = trio.CancelScope()
        self._stopped = trio.Event()
        self._stopped.set()

    async def settle(self) -> None:
        """Wait until nothing more can happen without time passing."""
        await trio.testing.wait_all_tasks_blocked()

    async def crash(self, *, down_for_seconds: float = 0, project: Project | None = None) -> None:
        """Lose all that is in memory, and start again, perhaps with other flows."""
        self._scope.cancel()
        await self._stopped.wait()
        await trio.sleep(down_for_seconds)
        self.project = project or self.project
        self._scope, self._stopped = trio.CancelScope(), trio.Event()
        await self._nursery.start(self._run)
        await self.settle()

    async def _run(self, task_status: trio.TaskStatus[None]) -> None:
        with self._scope:
            async with run_engine(self.project, self.seams) as self.engine:
                task_status.started()
                await trio.sleep_forever()
        self._stopped.set()

    async def start(
        self, flow_id: str, variables: Mapping[str, Any] | None = None, **options: Any
    ) -> "LabRun":
        instance = await self.engine.start(flow_id, variables, **options)
        await self.settle()
        return LabRun(self, instance.id)


class LabRun:
    """An instance in a lab. It outlives crashes, and each call returns once the engine has settled."""

    def __init__(self, lab: Lab, instance_id: str) -> None:
        self.lab = lab
        self.id = instance_id

    def instance(self, caller: Caller = ADMIN) -> Instance:
        return self.lab.engine.instance(self.id, caller)

    async def state(self, caller: Caller = ADMIN) -> InstanceView:
        return await self.instance(caller).state()

    async def task(self, activity_id: str) -> TaskView:
        """The one open task or escalation of an activity."""
        tasks = (await self.state()).tasks
        found = [task for task in tasks if task.activity_id == activity_id]
        if len(found) != 1:
            raise AssertionError(
                f"Wanted one task of {activity_id!r}, among {[t.activity_id for t in tasks]}"
            )
        return found[0]

    async def operate(self, operation: str, **arguments: Any) -> InstanceView:
        await self.instance().operate(operation, **arguments)
        await self.lab.settle()
        return await self.state()

    async def answer(self, activity_id: str, operation: str = "SEND", **arguments: Any) -> InstanceView:
        return await self.operate(
            operation, confirm_id=(await self.task(activity_id)).confirm_id, **arguments
        )

    async def signal(self, name: str, payload: Any = None, **options: Any) -> int:
        delivered = await self.lab.engine.signal(name, payload, instance_id=self.id, **options)
        await self.lab.settle()
        return delivered

    async def history(self, activity_id: str) -> dict[str, Any]:
        return await self.instance().history(activity_id)

    async def result(self) -> Any:
        return await self.instance().result()

    async def log(self, *event_types: str) -> list[Any]:
        """The events so far, or those of some types."""
        last_seq, reader = (await self.state()).last_event_id, await self.instance().reader()
        events: list[Event] = []
        while reader.cursor < last_seq and not reader.finished:
            events += decode_events(await reader.lines())
        return [event for event in events if not event_types or event.event_type in event_types]


@asynccontextmanager
async def open_lab(
    flows: FlowSources,
    *,
    skills: SkillSources | None = None,
    stand_ins: Mapping[str, Callable[..., Any]] = {},
    settings: Settings | None = None,
    seed: int = 0,
    **seams: Any,
) -> AsyncIterator[Lab]:
    """`stand_ins` replace skills by name. Other keywords, such as `model`, are fields of `Seams`."""
    paths = [source for source in flow_sources(flows) if hasattr(source, "parent")]
    project = Project(flows, load_skills(skills, paths) | load_skills(stand_ins, ()), settings)  # type: ignore[arg-type]
    dice, opened_at = random.Random(seed), trio.current_time()
    defaults: dict[str, Any] = {
        "store": MemoryStore(),
        "blobs": MemoryBlobs(),
        "keys": [dice.randbytes(KEY_BYTES)],
        "now_ms": lambda: EPOCH_MS + round((trio.current_time() - opened_at) * 1000),
        "random_bytes": dice.randbytes,
        "clock_check_seconds": math.inf,
        "sweeps_uploads": False,
    }
    raised: Exception | None = None
    async with trio.open_nursery() as nursery:
        lab = Lab(nursery, project, Seams(**defaults | seams))
        try:
            await lab.crash()
            yield lab
        except Exception as error:
            raised = error
        nursery.cancel_scope.cancel()
    if raised is not None:
        raise raised
