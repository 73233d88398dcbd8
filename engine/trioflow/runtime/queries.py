"""Reading what the store and the actors hold, as one caller may see it. Nothing here changes anything."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from trioflow.core.decision import Decision
from trioflow.core.people.visibility import require_viewer
from trioflow.core.queries.history import Past
from trioflow.core.queries.views import (
    InstanceView,
    view_instance,
)
from trioflow.core.state.callers import Caller
from trioflow.core.state.family import InstanceState
from trioflow.core.state.ids import root_id
from trioflow.core.state.log import facts_in
from trioflow.errors import InvalidInput, NotFound, no_such_instance
from trioflow.runtime.host import Host
from trioflow.runtime.services.lookup import find_log, find_row, replay_past
from trioflow.runtime.services.streams import Reader

T = TypeVar("T")
MAX_PAGE = 1_000
_DEFINITION_PATH = re.compile(r"process-def/(.+)/definition\.json")
_INSTANCE_PATH = re.compile(
    r"process-inst/(?P<id>[^/]+)/(?:(?P<whole>instance|definition|operations)\.json"
    r"|activities/(?P<activity>.+)/history\.json|(?:runs/(?P<run>[^/]+)/)?files/(?P<file>.+))"
)


def _find(decision: Decision, instance_id: str, caller: Caller) -> InstanceState | None:
    """None for a child that has ended."""
    require_viewer(decision.family, instance_id, caller)
    found = decision.find(instance_id)
    return found if isinstance(found, InstanceState) else None


async def _past(host: Host, instance_id: str, caller: Caller) -> tuple[Decision, InstanceState, Past]:
    if (stored := await find_log(host.store, instance_id, whole_log=True)) is None:
        raise no_such_instance(instance_id)
    past = await replay_past(facts_in(stored.facts), instance_id)
    decision = await host.loader.decision_of(past.family, stored.last_seq)
    instance = _find(decision, instance_id, caller)
    assert instance is not None
    return decision, instance, past


async def _look(
    host: Host, instance_id: str, caller: Caller, look: Callable[[Decision, InstanceState], T]
) -> T:
    def if_present(decision: Decision) -> list[T]:
        instance = _find(decision, instance_id, caller)
        return [] if instance is None else [look(decision, instance)]

    if seen := await host.inspect(root_id(instance_id), if_present):
        return seen[0]
    decision, instance, _ = await _past(host, instance_id, caller)
    return look(decision, instance)


async def read_state(host: Host, instance_id: str, caller: Caller) -> InstanceView:
    return await _look(
        host, instance_id, caller, lambda decision, instance: view_instance(decision, instance, caller)
    )


async def read_history(host: Host, instance_id: str, activity_id: str, caller: Caller) -> dict[str, Any]:
    decision, instance, past = await _past(host, instance_id, caller)
    node = decision.graph(instance).nodes.get(activity_id)
    # An activity that a migration has removed has no node, and keeps its history.
    if (history := past.history(activity_id, activity_id if node is None else node.name)) is None:
        problem = "has no activity" if node is None else "has not yet run the activity"
        raise NotFound(f"This instance {problem} {activity_id!r:.100}.")
    shown: dict[str, Any] = decision.secrets.preview(history)
    # What people wrote was sealed as theirs. Searching it again would confirm their guesses at a password.
    for stored, record in zip([history, *history["runs"]], [shown, *shown.get("runs", ())], strict=False):
        for key in stored.keys() & record.keys() & {"operations", "assignees"}:
            record[key] = decision.secrets.mask(stored[key], search=False)
    return shown


async def read_path(host: Host, path: str, caller: Caller) -> Any:
    """JSON values, or the bytes of one of an instance's own files."""
    if definition := _DEFINITION_PATH.fullmatch(path):
        return msgspec.to_builtins(host.catalogue.flow(definition[1]).definition)
    if (match := _INSTANCE_PATH.fullmatch(path)) is None:
        raise NotFound(f"Nothing is at the path {path!r:.200}.")
    instance_id = match["id"]
    if match["activity"]:
        return await read_history(host, instance_id, match["activity"], caller)
    if match["file"]:
        return await _read_file(host, instance_id, match["file"], match["run"], caller)
    if match["whole"] == "instance":
        return msgspec.to_builtins(await read_state(host, instance_id, caller))
    if match["whole"] == "operations":
        decision, _, past = await _past(host, instance_id, caller)
        return decision.secrets.mask(past.operations, search=False)
    return await _look(
        host, instance_id, caller, lambda decision, each: msgspec.to_builtins(decision.graph(each).flow)
    )


async def _read_file(host: Host, instance_id: str, path: str, run: str | None, caller: Caller) -> bytes:
    def locate(decision: Decision) -> tuple[Decision, str | None]:
        _find(decision, instance_id, caller)
        return decision, decision.family.files.get(f"{instance_id}/{path}")

    if run is None:
        decision, key = await host.inspect(root_id(instance_id), locate)
    else:
        decision, _, past = await _past(host, instance_id, caller)
        key = past.files.get((run, path))
    if key is None:
        raise NotFound(f"This instance has no file {path!r:.200}.")
    text: str = decision.secrets.preview((await host.files.read(key)).decode(errors="surrogateescape"))
    return text.encode(errors="surrogateescape")


async def open_reader(host: Host, instance_id: str, after: int, caller: Caller) -> Reader:
    if after < 0:
        raise InvalidInput("An event id is a whole number, from 0 up.", code="invalid_cursor")
    root = root_id(instance_id)
    # The feed comes first, so that it misses nothing that is committed during the look-ups.
    feed = host.publisher.feed(root)
    has_ended = False
    if instance_id != root or not caller.is_admin:
        has_ended = await host.inspect(root, lambda decision: _find(decision, instance_id, caller) is None)
    if root not in host.actors or not 0 < feed.last_seq >= after:
        if (found := await find_row(host.store, root)) is None:
            raise no_such_instance(instance_id)
        feed.advance(found[1], found[0].ended_at_ms is not None)
    if after > feed.last_seq and not feed.ended:
        message = f"The event id {after} lies past this instance's last, {feed.last_seq}."
        raise InvalidInput(message, code="invalid_cursor")
    reader = Reader(host.store, feed, instance_id, after)
    if has_ended:
        await reader.stop_at_present()
    return reader


def check_limit(limit: int) -> None:
    if not 0 < limit <= MAX_PAGE:
        raise InvalidInput(f"`limit` must be from 1 to {MAX_PAGE:,}.")
