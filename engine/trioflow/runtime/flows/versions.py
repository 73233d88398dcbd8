"""A flow's versions: those that were deployed or started on, and the one that starts now."""

from collections.abc import Callable

import msgspec

from trioflow.core.queries.views import View
from trioflow.core.state.callers import ADMIN, Caller
from trioflow.definition.differences import Difference, differences
from trioflow.definition.graph import Program
from trioflow.errors import NotFound
from trioflow.runtime.flows.catalogue import Catalogue


class VersionView(View, kw_only=True):
    version: str
    process_def_id: str
    latest: bool
    deployed_at: int | None
    """When it was last deployed. None for one that came from a file, or from a change to a called flow."""
    deployed_by: str | None


class _Named(msgspec.Struct):
    id: str


class Versions:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    async def of(self, flow_id: str) -> list[VersionView]:
        """The latest comes first, and then the most recently deployed."""
        catalogue = self._catalogue
        programs = {
            version: await catalogue.version(version)
            for version, encoded in (await catalogue.stored_versions()).items()
            if msgspec.json.decode(encoded, type=list[_Named])[0].id == flow_id
        }
        latest = None
        if not programs or (flow_id in catalogue.ids and catalogue.broken(flow_id) is None):
            latest = catalogue.program(flow_id)
            programs[latest.version] = latest
        views = []
        for version, program in programs.items():
            deployment = await catalogue.deployment_of(version)
            view = VersionView(
                version=version,
                process_def_id=program.root.process_def_id,
                latest=program is latest,
                deployed_at=None if deployment is None else deployment.at_ms,
                deployed_by=None if deployment is None else deployment.by,
            )
            views.append(view)
        return sorted(views, key=lambda each: (not each.latest, -(each.deployed_at or 0), each.version))

    async def program(self, flow_id: str, version: str | None = None) -> Program:
        """By default the latest."""
        catalogue = self._catalogue
        if version is None:
            return catalogue.program(flow_id)
        is_served = flow_id in catalogue.ids and catalogue.broken(flow_id) is None
        if is_served and (latest := catalogue.program(flow_id)).version == version:
            return latest
        try:
            # Every real version is a digest, and a database may be unable to encode other text.
            found = await catalogue.version(version) if version.isascii() and version.isalnum() else None
        except NotFound:
            found = None
        if found is None or found.root.flow.id != flow_id:
            raise NotFound(f"The flow {flow_id!r:.100} has no version {version!r:.100}.")
        return found

    async def compare(self, flow_id: str, version: str, to: str | None = None) -> list[Difference]:
        """What changes from that version to another, by default the latest."""
        return list(differences(await self.program(flow_id, version), await self.program(flow_id, to)))

    async def source(self, flow_id: str, version: str) -> str:
        """Its text, or where that was not kept, the definition as JSON."""
        catalogue, program = self._catalogue, await self.program(flow_id, version)
        if (text := await catalogue.text_of(version)) is not None:
            return text
        if flow_id in catalogue.ids and (flow := catalogue.flow(flow_id)).definition == program.root.flow:
            return flow.source
        return msgspec.json.format(msgspec.json.encode(program.root.flow)).decode()

    async def deploy(
        self,
        flow_id: str,
        version: str,
        caller: Caller = ADMIN,
        *,
        replaces_only: Callable[[str | None], bool] | None = None,
    ) -> Program:
        """Deploy that version's own flow again. The flows that it calls stay as they are now."""
        text = await self.source(flow_id, version)
        return await self._catalogue.deploy(flow_id, text, caller, replaces_only=replaces_only)
