"""The flows that can be started now, and every version on which an instance was ever started."""

import hashlib
import logging
import os
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Set
from pathlib import Path
from typing import get_args

import msgspec
import trio

from trioflow.activities.skills.loading import Skills
from trioflow.core.state.callers import ADMIN, Caller
from trioflow.definition.graph import Program
from trioflow.definition.loading import DefinitionError, FlowSource, FlowText, LoadedFlow, load_flows
from trioflow.definition.spelling import unknown
from trioflow.definition.structs import FlowDefinition
from trioflow.errors import Conflict, Forbidden, InvalidInput, NotFound, PreconditionFailed
from trioflow.events.contract import EVENT_TYPES, Phase
from trioflow.runtime.seams import Seams
from trioflow.runtime.services.lookup import store_needed
from trioflow.runtime.settings import Settings
from trioflow.variables import check_default

FlowSources = str | os.PathLike[str] | FlowSource | Iterable[str | os.PathLike[str] | FlowSource]
PROGRAMS = "program"
_DEPLOYED = "flow"
_DEPLOYED_VERSIONS = "deployed_version"
_VERSION_TEXTS = "version_text"
_VERSIONS_IN_MEMORY = 256
_logger = logging.getLogger("trioflow")


class Deployment(msgspec.Struct):
    text: str
    by: str
    replaces: str | None
    """A digest of the operator's own flow of this id. Once that file is edited, it is the newer one."""
    impersonator: str | None = None
    at_ms: int | None = None


class BrokenFlow(msgspec.Struct):
    """A flow that cannot be started, since it or one that it calls was deployed and no longer loads."""

    text: str
    problem: str


def flow_sources(flows: FlowSources) -> list[FlowSource]:
    each = [flows] if isinstance(flows, str | os.PathLike | FlowText | FlowDefinition) else flows
    return [source if isinstance(source, FlowText | FlowDefinition) else Path(source) for source in each]


def check_flows(
    sources: Iterable[FlowSource],
    skills: Skills,
    settings: Settings,
    known: Mapping[str, FlowDefinition] = {},
    *,
    are_stored: bool = False,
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
        are_stored=are_stored,
    )


def _digest(flow: LoadedFlow | None) -> str | None:
    return flow and hashlib.sha256(msgspec.json.encode(flow.definition)).hexdigest()


class Catalogue:
    def __init__(self, seams: Seams, own: dict[str, LoadedFlow], skills: Skills, settings: Settings) -> None:
        self._store = seams.store
        self._run_blocking = seams.run_blocking
        self._now_ms = seams.now_ms
        self._own = own
        self.skills = skills
        self._settings = settings
        self._flows = own
        self._programs: dict[str, Program] = {}
        self._stored: OrderedDict[str, Program] = OrderedDict()
        self._deployed: dict[str, bytes] = {}
        self._broken: dict[str, BrokenFlow] = {}
        self._deploying = trio.Lock()
        self._refreshing = trio.Lock()
        self.announce: Callable[[], Awaitable[None]] = trio.lowlevel.checkpoint
        """On a cluster, this tells the other nodes of a deployment."""

    @property
    def ids(self) -> list[str]:
        return list(self._flows)

    @property
    def broken_ids(self) -> list[str]:
        """Of the deployed flows that no longer load. They are not among `ids`."""
        return list(self._broken)

    def broken(self, flow_id: str) -> BrokenFlow | None:
        if flow_id not in self._broken:
            try:
                self.program(flow_id)
            except Conflict as error:
                return BrokenFlow(self.flow(flow_id).source, f"A flow that it calls is broken. {error}")
        return self._broken.get(flow_id)

    def flow(self, flow_id: str) -> LoadedFlow:
        if flow_id in self._broken:
            problems = self._broken[flow_id].problem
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
                await self._store.put_record(PROGRAMS, program.version, program.encoded, replace=False)
            self._remember(program.version, program)

    async def version(self, version: str) -> Program:
        if (program := self._stored.get(version)) is None:
            with store_needed():
                encoded = await self._store.record(PROGRAMS, version)
            if encoded is None:
                raise NotFound(f"The store has lost the definition with version {version}.")
            self._remember(version, program := Program.decode(encoded))
        return program

    async def stored_versions(self) -> dict[str, bytes]:
        with store_needed():
            return await self._store.records(PROGRAMS)

    async def deployment_of(self, version: str) -> Deployment | None:
        with store_needed():
            record = await self._store.record(_DEPLOYED_VERSIONS, version)
        return None if record is None else msgspec.json.decode(record, type=Deployment)

    async def text_of(self, version: str) -> str | None:
        """As it was deployed, or as its file was when a deployment replaced it."""
        if (deployment := await self.deployment_of(version)) is not None:
            return deployment.text
        with store_needed():
            text = await self._store.record(_VERSION_TEXTS, version)
        return None if text is None else text.decode()

    def _remember(self, version: str, program: Program) -> None:
        self._stored[version] = program
        if len(self._stored) > _VERSIONS_IN_MEMORY:
            self._stored.popitem(last=False)

    async def check(self, flow_id: str, text: str) -> LoadedFlow:
        """What deploying this text would give. The flows that call it must still load."""
        others = {other: flow for other, flow in self._flows.items() if other != flow_id}
        callers = [other for other in others if flow_id in (self._reach(other) or ())]
        [(written_id, flow)] = (await self._load([FlowText(flow_id, text)], others, are_stored=False)).items()
        if written_id != flow_id:
            raise InvalidInput(f"The text defines the flow {written_id!r}, and not {flow_id!r}.")
        texts = [FlowText(other, others[other].source) for other in callers]
        await self._load(texts, others | {flow_id: flow})
        return flow

    async def draft(self, flow_id: str, text: str) -> dict[str, LoadedFlow]:
        """The checked text, with every flow that it can call."""
        checked = await self.check(flow_id, text)
        definitions = _Definitions(self)
        definitions[flow_id] = checked.definition
        reach = Program(flow_id, definitions).graphs
        return {key: checked if key == flow_id else self.flow(key) for key in reach}

    async def _load(
        self, texts: list[FlowText], beside: Mapping[str, LoadedFlow], *, are_stored: bool = True
    ) -> dict[str, LoadedFlow]:
        """A large flow takes seconds to read, and the instances must go on meanwhile."""
        known = {flow_id: flow.definition for flow_id, flow in beside.items()}
        loaded: dict[str, LoadedFlow] = await self._run_blocking(
            lambda: check_flows(texts, self.skills, self._settings, known, are_stored=are_stored)
        )
        return loaded

    def _reach(self, flow_id: str) -> Set[str] | None:
        """The flow and all that it can call, or None if one of them is broken."""
        try:
            return self.program(flow_id).graphs.keys()
        except Conflict:
            return None

    async def deploy(
        self,
        flow_id: str,
        text: str,
        caller: Caller = ADMIN,
        *,
        replaces_only: Callable[[str | None], bool] | None = None,
    ) -> Program:
        """New instances start on it. Those under way stay on their own version.

        `replaces_only` is given the present text, or None if there is no such flow, and can refuse.
        """
        if not caller.is_admin:
            raise Forbidden("Only an admin can deploy a flow.")
        async with self._deploying:
            await self.refresh()
            await self.check(flow_id, text)
            replaces = _digest(self._own.get(flow_id))
            deployment = Deployment(text, caller.user, replaces, caller.impersonator, self._now_ms())
            record = msgspec.json.encode(deployment)
            # A caller who leaves must not leave a stored version that is not served.
            with trio.CancelScope(shield=True), store_needed():
                while not await self._replace(flow_id, text, record, replaces_only):
                    await self.refresh()  # Another node has deployed this flow meanwhile.
                through = f", through {caller.impersonator}," if caller.impersonator else ""
                _logger.info("%s%s deployed the flow %s.", caller.user, through, flow_id)
                await self.refresh()
                await self.pin(program := self.program(flow_id))
                await self._store.put_record(_DEPLOYED_VERSIONS, program.version, record)
        await self.announce()
        return program

    async def _replace(
        self, flow_id: str, text: str, record: bytes, replaces_only: Callable[[str | None], bool] | None
    ) -> bool:
        """False if the store no longer has the deployment that this node knows."""
        known, present = self._deployed.get(flow_id), self._text(flow_id)
        # The same text again is a repeat of a request whose reply was lost.
        if replaces_only is not None and present != text and not replaces_only(present):
            message = f"The flow {flow_id!r} is not as this request expects. Read it again."
            raise PreconditionFailed(message, code="flow_changed")
        if present is not None and flow_id in self._flows and self._reach(flow_id):
            await self.pin(replaced := self.program(flow_id))  # So that it can be deployed again.
            await self._store.put_record(_VERSION_TEXTS, replaced.version, present.encode())
        return await self._store.swap_record(_DEPLOYED, flow_id, known, record)

    def _text(self, flow_id: str) -> str | None:
        if flow_id in self._broken:
            return self._broken[flow_id].text
        return self._flows[flow_id].source if flow_id in self._flows else None

    async def refresh(self) -> None:
        """Take up what has been deployed, by this node or another."""
        async with self._refreshing:
            with store_needed():
                records = await self._store.records(_DEPLOYED)
            if records != self._deployed:
                await self._take_up(records)

    async def _take_up(self, records: dict[str, bytes]) -> None:
        """Only what has changed, and what calls it, is read again."""
        changed = {flow_id for flow_id, _ in records.items() ^ self._deployed.items()} | self._broken.keys()
        reaches = {flow_id: self._reach(flow_id) for flow_id in self._flows}
        untouched = {key for key, reach in reaches.items() if reach and reach.isdisjoint(changed)}
        flows = self._own | {key: flow for key, flow in self._flows.items() if key in untouched}
        texts, broken = {}, {}
        for flow_id in sorted(records.keys() - untouched):
            try:
                deployment = msgspec.json.decode(records[flow_id], type=Deployment)
            except (msgspec.DecodeError, UnicodeError) as error:
                broken[flow_id] = BrokenFlow(
                    records[flow_id].decode(errors="replace"), f"Its record is damaged: {error}"
                )
                flows.pop(flow_id, None)
                continue
            if flow_id not in self._own or deployment.replaces == _digest(self._own[flow_id]):
                texts[flow_id] = FlowText(flow_id, deployment.text)
        while True:
            try:
                flows |= await self._load(list(texts.values()), flows)
                break
            except DefinitionError as error:
                for flow_id in dict.fromkeys(problem.file for problem in error.problems):
                    problems = DefinitionError(each for each in error.problems if each.file == flow_id)
                    broken[flow_id] = BrokenFlow(texts.pop(flow_id).text, str(problems))
                    flows.pop(flow_id, None)
        for flow_id, flow in broken.items():
            _logger.error("The deployed flow %s no longer loads:\n%s", flow_id, flow.problem)
        self._flows = {key: flows[key] for key in (*self._own, *sorted(records)) if key in flows}
        self._programs = {key: self._programs[key] for key in untouched}
        self._deployed, self._broken = records, broken


class _Definitions(dict[str, FlowDefinition]):
    """Looks flows up as a program needs them, and so refuses one that calls a broken flow."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    def __missing__(self, flow_id: str) -> FlowDefinition:
        return self._catalogue.flow(flow_id).definition
