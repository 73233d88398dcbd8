"""Test flows on the real engine, in virtual time, with stand-ins for skills and crashes on demand.

async def test_a_claim_is_paid(autojump_clock):
    async with open_lab("flows") as lab:
        run = await lab.start("expense", {"amount": 720})
        await lab.crash()
        await run.answer("review", action="approve")
        assert (await run.result())["paid"] == 720
"""

import copy
import math
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import trio
import trio.testing

from trioflow.activities.skills.lifespans import open_resources
from trioflow.activities.skills.loading import SkillSources, load_skills
from trioflow.core.queries.views import InstanceView, TaskView
from trioflow.core.state.callers import ADMIN, Caller
from trioflow.definition.reading.documents import Document, read_document, read_text
from trioflow.events.contract import Event
from trioflow.events.encoding import decode_events
from trioflow.runtime.delivery import Delivery
from trioflow.runtime.engine import Engine
from trioflow.runtime.flows.catalogue import FlowSources
from trioflow.runtime.instance import Instance
from trioflow.runtime.opening import Project
from trioflow.runtime.seams import Seams
from trioflow.runtime.settings import Settings
from trioflow.sim.virtual.ledger import Ledger, record_effect, recorder
from trioflow.sim.virtual.machine import EPOCH_MS, Machine, virtual_seams
from trioflow.sim.virtual.virtual_time import in_lockstep

__all__ = [
    "EPOCH_MS",
    "Lab",
    "LabRun",
    "check_chaos",
    "open_lab",
    "record_effect",
    "replay_story",
    "verify_flow",
]


class Lab:
    """An engine that can be killed and started again on the same store."""

    def __init__(self, project: Project, seams: Seams) -> None:
        self.seams = seams
        self.ledger = Ledger()
        """What skills gave to `record_effect`, by name. It survives crashes."""
        self.crashes = 0
        self._machine = Machine(_for_this_clock(project), seams)
        self._fatal_effect: str | None = None
        self._token = trio.lowlevel.current_trio_token()

    @property
    def engine(self) -> Engine:
        return self._machine.engine

    async def _run(self) -> None:
        recorder.set(self._record)
        await self._machine.run()

    def _record(self, name: str, key: str | None, details: dict[str, Any]) -> bool:
        if not trio.lowlevel.in_trio_task():
            return trio.from_thread.run_sync(self._record, name, key, details, trio_token=self._token)
        is_new = self.ledger.record(name, key, details)
        if name == self._fatal_effect:
            self._fatal_effect = None
            self._kill()
        return is_new

    def _kill(self, down_seconds: float = 0) -> None:
        self.crashes += 1
        self._machine.kill(down_seconds)

    async def settle(self) -> None:
        """Wait until nothing more can happen without time passing."""
        await self._machine.running()
        await trio.testing.wait_all_tasks_blocked()

    async def crash(self, *, down_for_seconds: float = 0, project: Project | None = None) -> None:
        """Lose all that is in memory, and start again, perhaps with other flows."""
        await self._machine.running()
        if project is not None:
            self._machine.project = _for_this_clock(project)
        self._kill(down_for_seconds)
        await self.settle()

    def crash_after_effect(self, name: str) -> None:
        """Crash once, when a skill has recorded this effect and the engine does not yet know of it."""
        self._fatal_effect = name

    def crash_on(self, event_type: str, **fields: Any) -> None:
        """Crash once, just after the commit of an event of this type that has these fields."""

        def listen(event: Event) -> None:
            matches = event.event_type == event_type and all(
                getattr(event, k) == v for k, v in fields.items()
            )
            if matches and listen in self.seams.listeners:
                self.seams.listeners = [each for each in self.seams.listeners if each is not listen]
                self._kill()

        self.seams.listeners = [*self.seams.listeners, listen]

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

    async def signal(self, name: str, payload: Any = None, **options: Any) -> Delivery:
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


def _for_this_clock(project: Project) -> Project:
    clock, project = trio.lowlevel.current_clock(), copy.copy(project)
    if isinstance(clock, trio.testing.MockClock) and clock.autojump_threshold < math.inf:
        project.skills = {name: in_lockstep(each) for name, each in project.skills.items()}
    return project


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
    """`stand_ins` replace skills by name. Other keywords, such as `model`, are fields of `Seams`.

    The lifespans are entered once, and outlast crashes. `resources` takes their place.
    """
    project = Project(flows, skills, settings, stand_ins)
    lab = Lab(project, virtual_seams(seed, **seams))
    raised: BaseException | None = None
    lifespans = project.lifespans if lab.seams.resources is None else []
    # A virtual clock would reach any limit on closing before the asyncio loop had done anything.
    async with open_resources(lifespans, math.inf) as resources, trio.open_nursery() as nursery:
        lab.seams.resources = lab.seams.resources or resources
        nursery.start_soon(lab._run)
        try:
            await lab.settle()
            yield lab
        except trio.Cancelled:
            raise
        except BaseException as error:
            # A test's own failure is raised as it is, and not inside this nursery's group.
            raised = error
        nursery.cancel_scope.cancel()
    if raised is not None:
        raise raised


def check_chaos(
    flow: str | os.PathLike[str],
    scenario: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    seeds: int | range = 200,
    faults: Sequence[str] | None = None,
    skills: SkillSources | None = None,
    stand_ins: Mapping[str, Callable[..., Any]] = {},
) -> dict[str, Any]:
    """`trioflow chaos` for a plain `def` test. It returns the JSON report, or fails at the first bad seed."""
    from trioflow.sim.chaos.campaign import Findings, explain, run_seeds
    from trioflow.sim.reports.chaos import ChaosReport
    from trioflow.sim.scenario.plan import Plan

    project, command = Project(Path(flow), skills), ["trioflow", "chaos", str(flow)]
    if scenario is None or isinstance(scenario, Mapping):
        document, folder = Document("scenario", dict(scenario or {})), Path(flow).parent
    else:
        document, folder = read_document(str(scenario), read_text(Path(scenario))), Path(scenario).parent
        command += ["--scenario", str(scenario)]
    plan, findings = Plan(project, document, folder, load_skills(stand_ins, ())), Findings()
    for seed in range(seeds) if isinstance(seeds, int) else seeds:
        findings.add(run_seeds(plan, range(seed, seed + 1), faults))
        if findings.has_failed:
            break
    explain(plan, findings, faults)
    # The command line cannot be given what only this call knows.
    is_in_files = not (stand_ins or skills or isinstance(scenario, Mapping))
    report = ChaosReport(plan, findings, command if is_in_files else None, faults)
    for headline, lines in (*report.own_faults(), *report.explanations()):
        raise AssertionError("\n".join([headline, *lines]))
    return report.as_json()


def verify_flow(
    flow: str | os.PathLike[str], *, skills: SkillSources | None = None, **bounds: Any
) -> dict[str, Any]:
    """`trioflow verify` for a test. It returns the JSON report, and fails unless the verdict is a pass.

    The bounds are `unusual`, `turns`, `states` and `seconds`.
    """
    from trioflow.sim.reports.verify import bounds_in_words, headline, lines_of, title_of
    from trioflow.sim.verify.flows import search, verdict

    report = verdict.verify(Project(Path(flow), skills), None, search.Bounds(**bounds))
    if report["verdict"] != "pass":
        found = [line for each in report["findings"] for line in (title_of(each), *lines_of(each))]
        raise AssertionError("\n".join([headline(report), *found, bounds_in_words(report)]))
    return report


def replay_story(
    flow: str | os.PathLike[str], story: Sequence[Mapping[str, Any]], *, skills: SkillSources | None = None
) -> dict[str, Any]:
    """Play a finding's `trace` on the real engine, in a plain `def` test. Nothing real is called.

    It stops at a step that the flow does not allow, and returns the count of `steps` and their `findings`.
    """
    from trioflow.sim.verify.flows import verdict

    return verdict.replay(Project(Path(flow), skills), story)
