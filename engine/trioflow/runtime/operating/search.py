"""Finding and counting instances and tasks in the store's index, as one caller may see them.

The index yields families newest first and tasks oldest first. A condition that it holds in another order,
such as a part of a label, is probed first. If few families meet it, only those are read. If many do, a walk
in the list's own order soon fills a page.
"""

import logging
import re
from collections import Counter
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from operator import attrgetter
from typing import TypeVar

import msgspec
import trio
from msgspec.structs import replace

from trioflow.core.decision import Decision
from trioflow.core.people.visibility import can_see
from trioflow.core.queries.labels import labels_of
from trioflow.core.queries.views import InstanceSummary, Page, TaskView, View, view_tasks
from trioflow.core.state.callers import ADMIN, Caller
from trioflow.errors import InvalidInput, Refused
from trioflow.runtime.host import Host
from trioflow.runtime.operating.filters import InstanceFilter, TaskFilter
from trioflow.runtime.queries import MAX_PAGE, check_limit
from trioflow.runtime.services.lookup import store_needed
from trioflow.runtime.services.providers import ProviderFailed
from trioflow.store.facets import HAS_TASK, MIN_FRAGMENT_CHARS, Term, fragments_for
from trioflow.store.interface import FamilyRow, Store, TaskRow

T = TypeVar("T")
FEW = 1_000
_LONGEST_START_MS = 300_000
_CLOCK_SKEW_MS = 5_000
"""An id begins with the time of its request. The start comes later, perhaps by another node's clock."""
_logger = logging.getLogger("trioflow")


class TaskCounts(View):
    total: int
    escalated: int
    by_flow: dict[str, int]
    by_activity: dict[str, int]
    by_reason_code: dict[str, int]


class InstanceCounts(TaskCounts):
    by_status: dict[str, int]
    escalated_by_activity: dict[str, int]
    escalated_by_status: dict[str, int]


async def find_families(
    store: Store,
    wanted: InstanceFilter,
    caller: Caller,
    *,
    before: str | None = None,
    size: int = MAX_PAGE,
    also: Sequence[Term] = (),
    among: list[str] | None = None,
    executing: Mapping[str, list[str]] = {},
) -> AsyncGenerator[list[FamilyRow]]:
    """Newest first, in parts. The first part comes from a read of `size` rows.

    The index knows where families wait. `executing` adds the activities at which they work.
    """
    terms = [*wanted.terms(), *also]
    if wanted.started_before is not None:
        latest = f"{wanted.started_before + _CLOCK_SKEW_MS:011x}"
        before = min(before or latest, latest)
    earliest = f"{max((wanted.started_after or 0) - _LONGEST_START_MS, 0):011x}"
    if (named := wanted.roots()) is not None:
        among = named if among is None else list(set(among).intersection(named))
    if among is None and wanted.q is not None:
        among = await _few_with_part(store, wanted.q.casefold())
    at_work = {root for root, activities in executing.items() if wanted.activity in activities}
    working = sorted(at_work if among is None else at_work.intersection(among))
    read = partial(
        store.families,
        status=wanted.status,
        flow_id=wanted.flow_id,
        visible_to=None if caller.is_admin else caller.names,
    )
    while among != []:
        with store_needed():
            rows = await read(terms=terms, among=among, before=before, limit=size)
            if working:
                other_terms = [*replace(wanted, activity=None).terms(), *also]
                rows += await read(terms=other_terms, among=working, before=before, limit=size)
                distinct = {row.root: row for row in rows}.values()
                rows = sorted(distinct, key=attrgetter("root"), reverse=True)[:size]
        yield [row for row in rows if wanted.admits(row)]
        if len(rows) < size or rows[-1].root < earliest:
            return
        before, size = rows[-1].root, min(size * 4, MAX_PAGE)
        await trio.lowlevel.checkpoint()


async def executing_for(host: Host, wanted: InstanceFilter) -> Mapping[str, list[str]]:
    return {} if wanted.activity is None else await host.executing_activities()


async def _few_with_part(store: Store, part: str) -> list[str] | None:
    if len(part) < MIN_FRAGMENT_CHARS:
        return None
    with store_needed():
        roots = await store.roots_by_fragment(fragments_for(part), FEW)
    return list(dict.fromkeys(roots)) if len(roots) < FEW else None


async def find_tasks(
    store: Store,
    wanted: TaskFilter,
    caller: Caller,
    *,
    after: tuple[int, str] | None = None,
    size: int = MAX_PAGE,
) -> AsyncGenerator[list[TaskRow]]:
    """Oldest first, in parts. A condition on the root holds only for a caller who may see the root."""
    of_root = wanted.of_root()
    asks_of_root = of_root != InstanceFilter()
    among = await _few_with_tasks(store, wanted, caller if asks_of_root else ADMIN)
    if wanted.opened_after is not None:
        after = max(after or (-1, ""), (wanted.opened_after, ""))
    while among != []:
        with store_needed():
            rows = await store.tasks(
                assigned_to=None if caller.is_admin else caller.names, among=among, after=after, limit=size
            )
        found = [row for row in rows if wanted.admits_task(row)]
        if asks_of_root and among is None:
            roots = list(dict.fromkeys(row.root for row in found))
            families = await _first(find_families(store, of_root, caller, among=roots), len(roots))
            admitted = {family.root for family in families}
            found = [row for row in found if row.root in admitted]
        yield found
        is_past = wanted.opened_before is not None and rows and rows[-1].opened_at_ms >= wanted.opened_before
        if len(rows) < size or is_past:
            return
        after, size = (rows[-1].opened_at_ms, rows[-1].confirm_id), min(size * 4, MAX_PAGE)
        await trio.lowlevel.checkpoint()


async def _few_with_tasks(store: Store, wanted: TaskFilter, caller: Caller) -> list[str] | None:
    narrowed = replace(
        wanted.of_root(),
        escalated=wanted.escalated or None,
        reason_code=wanted.reason_code,
        activity=wanted.activity,
    )
    if narrowed == InstanceFilter() and wanted.flow_id is None:
        return None
    also = HAS_TASK if wanted.flow_id is None else Term("wait", "taskFlow", wanted.flow_id)
    rows = await _first(find_families(store, narrowed, caller, also=[also]), FEW)
    return [row.root for row in rows] if len(rows) < FEW else None


async def _first(parts: AsyncGenerator[list[T]], count: int) -> list[T]:
    found: list[T] = []
    async with aclosing(parts):
        async for part in parts:
            found += part
            if len(found) >= count:
                break
    return found[:count]


async def list_instances(
    host: Host, caller: Caller, wanted: InstanceFilter, cursor: str | None, limit: int
) -> Page[InstanceSummary]:
    check_limit(limit)
    if cursor is not None and not re.fullmatch("[0-9a-f]{1,64}", cursor):
        raise InvalidInput("That is not a cursor that an earlier page gave.", code="invalid_cursor")
    executing = await executing_for(host, wanted)
    parts = find_families(host.store, wanted, caller, before=cursor, size=limit + 1, executing=executing)
    rows = await _first(parts, limit + 1)
    items = [
        msgspec.convert(
            {
                "processInstId": row.root,
                "flowId": row.flow_id,
                "status": row.status,
                "pausedReason": row.paused_reason,
                "startedBy": row.started_by,
                "startedAt": row.started_at_ms,
                "endedAt": row.ended_at_ms,
                "version": row.facets.version,
                "labels": row.facets.labels,
                "escalated": bool(row.facets.escalations),
            },
            InstanceSummary,
        )
        for row in rows[:limit]
    ]
    return Page(items=items, next=rows[limit - 1].root if len(rows) > limit else None)


def timed_cursor(cursor: str) -> tuple[int, str]:
    """The time and id of the last item of the page before."""
    if (match := re.fullmatch(r"([0-9]{1,18})\.(.+)", cursor)) is None:
        raise InvalidInput("That is not a cursor that an earlier page gave.", code="invalid_cursor")
    return int(match[1]), match[2]


async def list_tasks(
    host: Host, caller: Caller, wanted: TaskFilter, cursor: str | None, limit: int
) -> Page[TaskView]:
    """Oldest first. An admin may answer any task, and so sees them all."""
    check_limit(limit)
    after = None if cursor is None else timed_cursor(cursor)
    rows = await _first(find_tasks(host.store, wanted, caller, after=after, size=limit + 1), limit + 1)
    page = rows[:limit]
    views: dict[str, TaskView] = {}
    for root, ids in ids_by_root(page).items():
        try:
            views |= await view_open_tasks(host, root, ids, caller)
        except (Refused, ProviderFailed) as refusal:
            _logger.error("The tasks of instance %s cannot be listed: %s", root, refusal)
    following = f"{page[-1].opened_at_ms}.{page[-1].confirm_id}" if len(rows) > limit else None
    return Page(items=[views[row.confirm_id] for row in page if row.confirm_id in views], next=following)


def ids_by_root(tasks: Iterable[TaskRow]) -> dict[str, list[str]]:
    ids: dict[str, list[str]] = {}
    for task in tasks:
        ids.setdefault(task.root, []).append(task.confirm_id)
    return ids


async def view_open_tasks(host: Host, root: str, ids: list[str], caller: Caller) -> dict[str, TaskView]:
    """By id, those of a family's tasks that are still open."""

    def view(decision: Decision) -> dict[str, TaskView]:
        family = decision.family
        tasks = [task for each in ids if (task := family.tasks.get(each))]
        labels = labels_of(decision) if can_see(family, root, caller) else {}
        return {each.confirm_id: replace(each, labels=labels) for each in view_tasks(decision, tasks, caller)}

    return await host.inspect(root, view)


async def count_instances(host: Host, caller: Caller, wanted: InstanceFilter) -> InstanceCounts:
    statuses, flows, activities, reasons, escalated_at = (Counter[str]() for _ in range(5))
    escalated, executing = Counter[str](), await host.executing_activities()
    async with aclosing(find_families(host.store, wanted, caller, executing=executing)) as parts:
        async for rows in parts:
            statuses.update(row.status for row in rows)
            flows.update(row.flow_id for row in rows)
            activities.update(
                each
                for row in rows
                for each in sorted({*row.facets.activities, *executing.get(row.root, ())})
            )
            reasons.update(each for row in rows for each in row.facets.reasons)
            escalated_at.update(each for row in rows for each in row.facets.escalated_at)
            escalated.update(row.status for row in rows if row.facets.escalations)
    return InstanceCounts(
        total=flows.total(),
        escalated=escalated.total(),
        by_flow=dict(flows),
        by_activity=dict(activities),
        by_reason_code=dict(reasons),
        by_status=dict(statuses),
        escalated_by_activity=dict(escalated_at),
        escalated_by_status=dict(escalated),
    )


async def count_tasks(store: Store, caller: Caller, wanted: TaskFilter) -> TaskCounts:
    flows, activities, reasons = (Counter[str]() for _ in range(3))
    async with aclosing(find_tasks(store, wanted, caller)) as parts:
        async for rows in parts:
            flows.update(row.flow_id for row in rows)
            activities.update(row.activity for row in rows)
            reasons.update(row.reason for row in rows if row.reason)
    return TaskCounts(
        total=flows.total(),
        escalated=reasons.total(),
        by_flow=dict(flows),
        by_activity=dict(activities),
        by_reason_code=dict(reasons),
    )
