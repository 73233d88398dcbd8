"""Reading, verifying and deploying definitions."""

import hashlib
import math
from functools import partial
from typing import Annotated

import trio
from msgspec import Meta
from msgspec.structs import asdict
from werkzeug.http import parse_etags, quote_etag

from trioflow.core.limits import Positive
from trioflow.core.queries.views import Page, View
from trioflow.definition.dates import next_cron_ms
from trioflow.definition.differences import Difference
from trioflow.definition.graph import Program
from trioflow.definition.structs import FlowDefinition, VariableDefinition
from trioflow.errors import Forbidden
from trioflow.events.contract import EVENT_TYPES
from trioflow.runtime.flows.catalogue import Catalogue
from trioflow.runtime.flows.versions import VersionView
from trioflow.runtime.seams import wall_clock_ms
from trioflow_server.api.instances import Paging
from trioflow_server.http.endpoints import Call, Input, endpoint
from trioflow_server.http.problems import Malformed
from trioflow_server.verifying.messages import VerificationView


class FlowSummary(View, kw_only=True):
    flow_id: str
    name: str
    description: str | None
    process_def_id: str | None
    variables: dict[str, VariableDefinition]
    scene_events: list[str]
    """Of this flow and of every flow that it can call."""
    chat: bool = False
    """Starts that share a `chatId` are turns of one chat."""
    broken: str | None = None
    """Why it cannot be started. Such a flow has no `processDefId`, `variables` or `definition`."""


class FlowView(FlowSummary, kw_only=True):
    definition: FlowDefinition | None
    next_start_at: int | None = None
    """The next time that the definition's `schedule` names."""
    source: str
    etag: str
    """Of `source`, as in the `ETag` header, for `If-Match`."""


class VersionSource(View):
    source: str


class OneFlow(Input):
    id: str


class OneVersion(OneFlow):
    version: str


class Comparison(OneVersion):
    to: str | None = None


class Replacement(OneFlow):
    if_match: str | None = None
    if_none_match: str | None = None

    def may_replace(self, source: str | None) -> bool:
        if source is None:
            return self.if_match is None
        tag = _digest(source)
        is_expected = self.if_match is None or parse_etags(self.if_match).contains(tag)
        return is_expected and not parse_etags(self.if_none_match).contains_weak(tag)


class Deployment(Replacement):
    dry_run: bool = False


class Redeployment(Replacement, kw_only=True):
    version: str


class Verification(OneFlow):
    unusual: Annotated[int, Meta(ge=0, le=100)] | None = None
    turns: Annotated[int, Meta(ge=1, le=100)] | None = None
    states: Positive | None = None
    seconds: Annotated[float, Meta(gt=0)] | None = None


def _digest(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:32]


def _summary(program: Program) -> FlowSummary:
    flow = program.root.flow
    names = (name for graph in program.graphs.values() for name in graph.scene_events())
    return FlowSummary(
        flow_id=flow.id,
        name=flow.name or flow.id,
        description=flow.description,
        process_def_id=program.root.process_def_id,
        variables=flow.variables,
        chat=flow.chat is not None,
        scene_events=list(dict.fromkeys(names)),
    )


def _summary_of(flows: Catalogue, flow_id: str) -> FlowSummary:
    if (broken := flows.broken(flow_id)) is None:
        return _summary(flows.program(flow_id))
    return FlowSummary(
        flow_id=flow_id,
        name=flow_id,
        description=None,
        process_def_id=None,
        variables={},
        scene_events=[],
        broken=broken.problem,
    )


def _view(program: Program, source: str) -> FlowView:
    schedule = program.root.flow.schedule
    return FlowView(
        **asdict(_summary(program)),
        next_start_at=next_cron_ms(schedule.cron, schedule.timezone, wall_clock_ms()) if schedule else None,
        definition=program.root.flow,
        source=source,
        etag=quote_etag(_digest(source)),
    )


@endpoint("GET /v1/flows")
async def list_flows(call: Call, params: Paging) -> Page[FlowSummary]:
    """The flows in order of id, with those that are broken."""
    flows = call.engine.flows
    ids = sorted(flow_id for flow_id in flows.ids + flows.broken_ids if flow_id > (params.cursor or ""))
    items = [_summary_of(flows, flow_id) for flow_id in ids[: params.limit]]
    return Page(items=items, next=ids[params.limit - 1] if len(ids) > params.limit else None)


@endpoint("GET /v1/flows/<id>")
async def get_flow(call: Call, params: OneFlow) -> FlowView:
    """One flow, with its definition and its text."""
    flows = call.engine.flows
    if (broken := flows.broken(params.id)) is not None:
        return FlowView(
            **asdict(_summary_of(flows, params.id)),
            definition=None,
            source=broken.text,
            etag=quote_etag(_digest(broken.text)),
        )
    return _view(flows.program(params.id), flows.flow(params.id).source)


@endpoint("PUT /v1/flows/<id>")
async def deploy(call: Call, params: Deployment, body: str) -> FlowView:
    """Deploy a flow's YAML or JSON text, or with `dryRun` only check it. For admins."""
    flows = call.engine.flows
    if not params.dry_run:
        return _view(await flows.deploy(params.id, body, call.caller, replaces_only=params.may_replace), body)
    if not call.caller.is_admin:
        raise Forbidden("Only an admin can check a flow for deployment.")
    draft = await flows.draft(params.id, body)
    return _view(Program(params.id, {key: flow.definition for key, flow in draft.items()}), body)


@endpoint("POST /v1/flows/<id>/verify")
async def verify(call: Call, params: Verification, body: str) -> VerificationView:
    """Try every story of a flow's YAML or JSON text, without deploying it or calling anything. For admins."""
    if not call.caller.is_admin:
        raise Forbidden("Only an admin can verify a flow.")
    bounds = {name: value for name, value in asdict(params).items() if name != "id" and value is not None}
    search = partial(call.service.verifier.verify, params.id, body, bounds)

    async def stop_when_gone() -> None:
        await call.wait_until_gone()
        nursery.cancel_scope.cancel()

    outcome: VerificationView | Exception | None = None
    async with trio.open_nursery() as nursery:
        nursery.start_soon(stop_when_gone)
        try:
            # A stream's slot ends the search at a shutdown, and when its token is revoked.
            with call.service.streams.slot(call.identity) as slot:
                outcome = await slot.read(search, math.inf)
        except Exception as error:
            outcome = error  # The nursery would wrap it in a group.
        nursery.cancel_scope.cancel()
    if isinstance(outcome, VerificationView):
        return outcome
    raise outcome or Malformed("The client left before the end of the search.")


@endpoint("GET /v1/flows/<id>/versions")
async def list_versions(call: Call, params: OneFlow) -> list[VersionView]:
    """A flow's versions, the latest first."""
    return await call.engine.versions.of(params.id)


@endpoint("GET /v1/flows/<id>/versions/<version>")
async def get_version(call: Call, params: OneVersion) -> VersionSource:
    """The text of one version."""
    return VersionSource(await call.engine.versions.source(params.id, params.version))


@endpoint("GET /v1/flows/<id>/versions/<version>/changes")
async def compare_versions(call: Call, params: Comparison) -> list[Difference]:
    """What changes from this version to the version `to`, by default the latest."""
    return await call.engine.versions.compare(params.id, params.version, params.to)


@endpoint("POST /v1/flows/<id>/versions/<version>/deploy")
async def deploy_version(call: Call, params: Redeployment) -> FlowView:
    """Deploy an earlier version of a flow again. For admins."""
    program = await call.engine.versions.deploy(
        params.id, params.version, call.caller, replaces_only=params.may_replace
    )
    return _view(program, await call.engine.versions.source(params.id, program.version))


@endpoint("GET /v1/event-types")
async def list_event_types(call: Call) -> list[str]:
    """The names of the engine's events. Each flow lists its own `sceneEvents`."""
    return list(EVENT_TYPES)
