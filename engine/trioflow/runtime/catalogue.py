"""The flows that can be started now, and every version on which an instance was ever started."""

import hashlib
import logging
import os
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import get_args

import msgspec
import trio

from trioflow.activities.skill_loading import Skills
from trioflow.core.state import ADMIN, Caller
from trioflow.definition.graph import Program
from trioflow.definition.loading import DefinitionError, FlowSource, FlowText, LoadedFlow, load_flows
from trioflow.definition.spelling import unknown
from trioflow.definition.structs import FlowDefinition
from trioflow.errors import Conflict, Forbidden, InvalidInput, NotFound
from trioflow.events.contract import EVENT_TYPES, Phase
from trioflow.runtime.files import store_needed
from trioflow.runtime.settings import Settings
from trioflow.store.interface import Store
from trioflow.variables import check_default

FlowSources = str | os.PathLike[str] | FlowSource | Iterable[str | os.PathLike[str] | FlowSource]
_PROGRAMS = "program"
_DEPLOYED = "flow"
_VERSIONS_IN_MEMORY = 256
_logger = logging.getLogger("trioflow")


class Deployment(msgspec.Struct):
    text: str
    by: str
    replaces: str | None
    """A digest of the operator's own flow of this id. Once that file is edited, it is the newer one."""


def flow_sources(flows: FlowSources) -> list[FlowSource]:
    each = [flows] if isinstance(flows, str | os.PathLike | FlowText | FlowDefinition) else flows
    return [source if isinstance(source, FlowText | FlowDefinition) else Path(source) for source in each]


def check_flows(
    sources: Iterable[FlowSource],
    skills: Skills,
    settings: Settings,
    known: Mapping[str, FlowDefinition] = {},
) -> dict[str, LoadedFlow]:
    return load_flows(
        sources,
        skills,
        known=known,
        check_default=check_default,
        models={"default", *settings.models} if settings.models else None,
        mcp_servers=settings.mcp_servers,
        event_names=[*EVENT_TYPES, *get_args(Phase)],
        limits=settings.limits.definition,
    )


def _digest(flow: LoadedFlow | None) -> str | None:
    return flow and hashlib.sha256(msgspec.json.encode(flow.definition)).hexdigest()


class Catalogue:
    def __init__(self, store: Store, own: dict[str, LoadedFlow], skills: Skills, settings: Settings) -> None:
        self._store = store
        self._own = own
        self._skills = skills
        self._settings = settings
        self._flows = own
        self._programs: dict[str, Program] = {}
        self._stored: OrderedDict[str, Program] = OrderedDict()
        self._deployed: dict[str, bytes] = {}
        self._broken: dict[str, DefinitionError] = {}
        self._deploying = trio.Lock()
        self._refreshing = trio.Lock()
        self.announce: Callable[[], Awaitable[None]] = trio.lowlevel.checkpoint
        """On a cluster, this tells the other nodes of a deployment."""

    @property
    def ids(self) -> list[str]:
        return list(self._flows)

    def flow(self, flow_id: str) -> LoadedFlow:
        if flow_id in self._broken:
            problems = self._broken[flow_id]
            raise Conflict(
                f"The deployed flow no longer loads. Deploy it again.\n{problems}", code="flow_broken"
            )
        if flow_id not in self._flows:
            raise NotFound(f"There is no such flow: {unknown('flow', flow_id[:100], self._flows)}")
        return self._flows[flow_id]

    def program(self, flow_id: str) -> Program:
        if flow_id not in self._programs:
            self.flow(flow_id)
            self._programs[flow_id] = Program(flow_id, _Definitions(self))
        return self._programs[flow_id]

    async def pin(self, program: Program) -> None:
        """Store this version, before any instance refers to it."""
        if program.version not in self._stored:
            with store_needed():
                await self._store.put_record(_PROGRAMS, program.version, program.encoded, replace=False)
            self._remember(program.version, program)

    async def version(self, version: str) -> Program:
        if (program := self._stored.get(version)) is None:
            with store_needed():
                encoded = await self._store.record(_PROGRAMS, version)
            if encoded is None:
                raise NotFound(f"The store has lost the definition with version {version}.")
            self._remember(version, program := Program.decode(encoded))
        return program

    def _remember(self, version: str, program: Program) -> None:
        self._stored[version] = program
        if len(self._stored) > _VERSIONS_IN_MEMORY:
            self._stored.popitem(last=False)

    def check(self, flow_id: str, text: str) -> LoadedFlow:
        """What deploying this text would give. The flows that call it must still load."""
        known = {other: flow.definition for other, flow in self._flows.items() if other != flow_id}
        [(written_id, flow)] = check_flows(
            [FlowText(flow_id, text)], self._skills, self._settings, known
        ).items()
        if written_id != flow_id:
            raise InvalidInput(f"The text defines the flow {written_id!r}, and not {flow_id!r}.")
        callers = [other for other in known if other not in self._broken and self._calls(other, flow_id)]
        texts = [FlowText(other, self._flows[other].source) for other in callers]
        check_flows(texts, self._skills, self._settings, known | {flow_id: flow.definition})
        return flow

    def _calls(self, caller_id: str, callee_id: str) -> bool:
        try:
            return callee_id in self.program(caller_id).graphs
        except Conflict:
            return False

    async def deploy(self, flow_id: str, text: str, caller: Caller = ADMIN) -> Program:
        """New instances start on it. Those under way stay on their own version."""
        if not caller.is_admin:
            raise Forbidden("Only an admin can deploy a flow.")
        async with self._deploying:
            await self.refresh()
            self.check(flow_id, text)
            record = msgspec.json.encode(Deployment(text, caller.user, _digest(self._own.get(flow_id))))
            with store_needed():
                await self._store.put_record(_DEPLOYED, flow_id, record)
            _logger.info("%s deployed the flow %s.", caller.user, flow_id)
            await self.refresh()
            program = self.program(flow_id)
        await self.announce()
        return program

    async def refresh(self) -> None:
        """Take up what has been deployed, by this node or another."""
        async with self._refreshing:
            with store_needed():
                records = await self._store.records(_DEPLOYED)
            if records != self._deployed:
                self._take_up(records)

    def _take_up(self, records: dict[str, bytes]) -> None:
        texts = {}
        for flow_id, record in records.items():
            deployment = msgspec.json.decode(record, type=Deployment)
            if flow_id not in self._own or deployment.replaces == _digest(self._own[flow_id]):
                texts[flow_id] = FlowText(flow_id, deployment.text)
        self._deployed, self._programs, self._broken = records, {}, {}
        while True:
            own = {key: flow for key, flow in self._own.items() if key not in self._broken}
            known = {key: flow.definition for key, flow in own.items()}
            try:
                self._flows = own | check_flows(texts.values(), self._skills, self._settings, known)
                return
            except DefinitionError as error:
                for flow_id in dict.fromkeys(problem.file for problem in error.problems):
                    problems = DefinitionError(each for each in error.problems if each.file == flow_id)
                    _logger.error("The deployed flow %s no longer loads:\n%s", flow_id, problems)
                    self._broken[flow_id] = problems
                    del texts[flow_id]


class _Definitions(dict[str, FlowDefinition]):
    """Looks flows up as a program needs them, and so refuses one that calls a broken flow."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    def __missing__(self, flow_id: str) -> FlowDefinition:
        return self._catalogue.flow(flow_id).definition
