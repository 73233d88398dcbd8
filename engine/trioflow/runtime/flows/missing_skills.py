"""Saying at the start which unfinished instances run on a version of a flow whose skills are not loaded."""

import logging
from collections.abc import Container, Iterable, Iterator

import msgspec
import trio

from trioflow.definition.structs import ActivityDefinition, FlowDefinition
from trioflow.errors import Refused, Unavailable
from trioflow.runtime.flows.catalogue import Catalogue
from trioflow.runtime.services.lookup import find_log, roots_with
from trioflow.store.interface import Store

_NAMED = 10

_logger = logging.getLogger("trioflow")


async def warn_of_missing_skills(
    catalogue: Catalogue, store: Store, loaded: Container[str], done: trio.Event
) -> None:
    try:
        lacking: dict[str, dict[str, list[str]]] = {}
        for version, encoded in (await catalogue.stored_versions()).items():
            try:
                flows = msgspec.json.decode(encoded, type=list[FlowDefinition])
            except (msgspec.DecodeError, UnicodeError):
                continue  # Its instances are set aside when they are loaded.
            used = {name for flow in flows for name in skills_of(flow.activities) if name}
            if missing := [name for name in used if name not in loaded]:
                lacking.setdefault(flows[0].id, {})[version] = missing
            await trio.lowlevel.checkpoint()
        for flow_id, versions in lacking.items():
            await _warn(store, flow_id, versions)
    except (Refused, Unavailable) as error:
        _logger.warning("The skills that unfinished instances need could not be checked: %s", error)
    done.set()


def skills_of(activities: Iterable[ActivityDefinition]) -> Iterator[str | None]:
    for config in (activity.config for activity in activities):
        yield from (
            config.skill,
            config.source,
            config.delegate_skill,
            *(tool.skill for tool in config.tools),
        )
        yield from skills_of(config.activities)


async def _warn(store: Store, flow_id: str, versions: dict[str, list[str]]) -> None:
    roots: list[str] = []
    missing: set[str] = set()
    for root in await roots_with(store, "running", flow_id) + await roots_with(store, "paused", flow_id):
        stored = await find_log(store, root)
        # A snapshot and a log's first entry both open with the origin, so nothing need be replayed.
        opening = b"" if stored is None else stored.snapshot or stored.facts[0]
        if names := next((names for version, names in versions.items() if version.encode() in opening), None):
            roots.append(root)
            missing.update(names)
        await trio.lowlevel.checkpoint()
    if roots:
        _logger.warning(
            "Skills that are not loaded (%s) are used by unfinished instances of the flow %s (%d: %s). "
            "An activity that calls one fails, so load them again under those names.",
            ", ".join(sorted(missing)),
            flow_id,
            len(roots),
            ", ".join(roots[:_NAMED]) + ", …" * (len(roots) > _NAMED),
        )
