"""One operation on all that a filter matches.

A batch's targets are fixed when it is made, and stored with it. Each is sent an ordinary request, under an
idempotency key of the batch and the target, so going over one again after a crash changes nothing. The
outcome of each chunk of targets is a record, which is written once.
"""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from hashlib import sha256
from typing import Any, Literal

import trio
from msgspec import Struct, json, to_builtins
from msgspec.structs import asdict, replace

from trioflow.core.queries.views import Page, View
from trioflow.core.state.callers import Caller
from trioflow.errors import Forbidden, InvalidInput, NotFound, Overloaded, Refused, TooLarge, Unavailable
from trioflow.runtime.actor.mailbox import key_reused, receipt_key
from trioflow.runtime.host import Host
from trioflow.runtime.operating.batch_operations import (
    BatchOperation,
    NamedTarget,
    Target,
    act,
    acts_on_tasks,
    is_meant,
    read_operation,
    read_targets,
    rehearse,
    with_version,
)
from trioflow.runtime.operating.filters import InstanceFilter, TaskFilter, read_filter
from trioflow.runtime.operating.search import executing_for, find_families, timed_cursor
from trioflow.runtime.queries import check_limit
from trioflow.runtime.services.lookup import store_needed
from trioflow.runtime.services.providers import ProviderFailed
from trioflow.runtime.services.retention import (
    BATCH_CANCELLATIONS,
    BATCH_PLANS,
    BATCHES,
    batch_starts,
    outcomes_of,
)
from trioflow.runtime.unfinished import finish_soon, take_up
from trioflow.store.facets import HAS_TASK
from trioflow.store.sql.batch import digest

MAX_TARGETS = 100_000
_CHUNK = 50
_logger = logging.getLogger("trioflow")


class Refusal(View):
    process_inst_id: str
    confirm_id: str | None
    code: str
    detail: str


class BatchSummary(View, kw_only=True):
    id: str | None
    """None for a dry run, which is not stored."""
    operation: str
    dry_run: bool
    started_by: str
    started_at: int
    status: Literal["running", "completed", "cancelled"]
    total: int
    succeeded: int
    refused: int
    cancelled_by: str | None = None


class BatchView(BatchSummary, kw_only=True):
    refusals: list[Refusal]
    targets: list[NamedTarget] | None = None
    """Of a dry run, those that were not refused."""


class _Plan(Struct):
    """What an unfinished batch still needs."""

    view: BatchView
    caller: Caller
    operation: str
    """Encrypted, since its variables may be passwords."""
    targets: list[Target]
    request: str = ""


class _Origin(Struct):
    """What a batch's record holds beside its view."""

    request: str = ""
    """A hash of the whole request. It is encrypted, since it would confirm a guess at a password."""


class _Outcome(Struct):
    count: int
    refusals: list[Refusal]


class Batches:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._store = host.store

    async def start(
        self,
        filters: Mapping[str, Any],
        operation: str | Mapping[str, Any] | BatchOperation,
        dry_run: bool,
        caller: Caller,
        idempotency_key: str | None,
        named: Sequence[NamedTarget | Mapping[str, Any]] | None = None,
    ) -> BatchView:
        _require_admin(caller)
        host, wanted, given = self._host, read_filter(InstanceFilter, filters), read_operation(operation)
        if named is not None:
            if wanted != InstanceFilter(flow_id=wanted.flow_id if given.operation == "MIGRATE" else None):
                raise InvalidInput("A batch with `targets` takes no `filter`, except MIGRATE's `flowId`.")
        elif wanted == InstanceFilter():
            raise InvalidInput("A batch needs a `filter`. An empty one would match every instance.")
        key = receipt_key(caller.user, idempotency_key)
        batch_id = host.new_id() if key is None else digest(key)
        listed = None if named is None else _exactly(named)
        request = sha256(json.encode([wanted, given, listed], order="sorted")).digest()
        if key is not None and not dry_run:
            with store_needed():
                earlier = await self._store.record(BATCHES, batch_id)
            if earlier is not None:
                self._require_same(batch_id, json.decode(earlier, type=_Origin), request)
                return await self.progress(batch_id, caller)
        given = await with_version(host, given, wanted)
        targets = await self._targets(wanted, given, caller) if listed is None else listed
        view = BatchView(
            id=None if dry_run else batch_id,
            operation=given.operation,
            dry_run=dry_run,
            started_by=caller.user,
            started_at=host.now_ms(),
            status="running",
            total=len(targets),
            succeeded=0,
            refused=0,
            refusals=[],
        )
        if dry_run:
            attempt = partial(rehearse, host, caller, given)
            view = _with_outcomes(view, [await _try_all(attempt, chunk) for chunk in _chunks(targets)])
            refused = {Target(each.process_inst_id, each.confirm_id) for each in view.refusals}
            passed = [NamedTarget(each.root, each.confirm_id) for each in targets if each not in refused]
            return replace(view, targets=passed)
        sealed = host.vault.encrypt(json.encode(given), batch_id.encode())
        # Once its plan is stored a batch must run, even if its caller has gone.
        with store_needed(), trio.CancelScope(shield=True):
            plan = json.encode(
                _Plan(view, caller, sealed, targets, host.vault.encrypt(request, batch_id.encode()))
            )
            try:
                stored = await self._store.put_record(BATCH_PLANS, batch_id, plan, replace=False)
                first = await self._announce(batch_id, json.decode(stored, type=_Plan))
            finally:
                self._run_soon(batch_id)
        self._require_same(batch_id, first, request)
        return await self.progress(batch_id, caller)

    async def progress(self, batch_id: str, caller: Caller) -> BatchView:
        _require_admin(caller)
        if not batch_id.isascii() or (view := await self._view(batch_id)) is None:
            raise NotFound(f"There is no batch {batch_id!r:.100}.")
        return view

    async def page(self, cursor: str | None, limit: int, caller: Caller) -> Page[BatchSummary]:
        _require_admin(caller)
        check_limit(limit)
        with store_needed():
            starts = await batch_starts(self._store)
        if cursor is not None:
            last = timed_cursor(cursor)
            starts = [each for each in starts if each < last]
        items = [
            BatchSummary(**{name: getattr(view, name) for name in BatchSummary.__struct_fields__})
            for _, batch_id in starts[:limit]
            if (view := await self._view(batch_id))
        ]
        return Page(items=items, next="{}.{}".format(*starts[limit - 1]) if len(starts) > limit else None)

    async def cancel(self, batch_id: str, caller: Caller) -> BatchView:
        if (view := await self.progress(batch_id, caller)).status != "running":
            return view
        with store_needed():
            await self._store.put_record(
                BATCH_CANCELLATIONS, batch_id, json.encode(caller.user), replace=False
            )
        return await self.progress(batch_id, caller)

    async def resume(self) -> None:
        """Go on with unfinished batches. On a shared store, also with those that another node leaves."""
        await take_up(self._host, BATCH_PLANS, self._run_soon)

    async def _targets(self, wanted: InstanceFilter, given: BatchOperation, caller: Caller) -> list[Target]:
        """Oldest first."""
        on_tasks, targets = acts_on_tasks(given, wanted), list[Target]()
        of_task = TaskFilter(**{key: asdict(wanted)[key] for key in ("activity", "escalated", "reason_code")})
        also = [HAS_TASK] if on_tasks else []
        executing = {} if on_tasks else await executing_for(self._host, wanted)
        async with aclosing(
            find_families(self._store, wanted, caller, also=also, executing=executing)
        ) as parts:
            async for rows in parts:
                roots = [row.root for row in rows]
                if on_tasks:
                    with store_needed():
                        tasks = await self._store.tasks(among=roots, limit=2**31 - 1)
                    targets += [
                        Target(each.root, each.confirm_id)
                        for each in filter(of_task.admits_task, tasks)
                        if is_meant(each, given, wanted)
                    ]
                else:
                    targets += map(Target, roots)
                if len(targets) > MAX_TARGETS:
                    raise TooLarge(f"A batch has {MAX_TARGETS:,} targets at most. Narrow the filter.")
        return sorted(targets, key=lambda target: target.root)

    async def _view(self, batch_id: str) -> BatchView | None:
        with store_needed():
            if (record := await self._store.record(BATCHES, batch_id)) is None:
                return None
            cancellation = await self._store.record(BATCH_CANCELLATIONS, batch_id)
            # Asked before the outcomes are read, so that those of a batch that has stopped are all there.
            has_stopped = cancellation is not None and batch_id not in await self._store.record_keys(
                BATCH_PLANS
            )
            outcomes = (await self._store.records(outcomes_of(batch_id))).values()
        view = _with_outcomes(
            json.decode(record, type=BatchView), [json.decode(each, type=_Outcome) for each in outcomes]
        )
        if cancellation is None or view.status == "completed":
            return view
        canceller = json.decode(cancellation, type=str)
        return replace(view, status="cancelled" if has_stopped else "running", cancelled_by=canceller)

    async def _announce(self, batch_id: str, plan: _Plan) -> _Origin:
        """That of the first plan under this id, which is the one that counts."""
        record = json.encode(to_builtins(plan.view) | {"request": plan.request})
        return json.decode(
            await self._store.put_record(BATCHES, batch_id, record, replace=False), type=_Origin
        )

    def _require_same(self, batch_id: str, first: _Origin, request: bytes) -> None:
        if not first.request or self._host.vault.decrypt(first.request, batch_id.encode()) != request:
            raise key_reused()

    def _run_soon(self, batch_id: str) -> None:
        if self._host.owns(batch_id):
            finish_soon(self._host, BATCH_PLANS, batch_id, self._work_through)

    async def _work_through(self, batch_id: str) -> None:
        host, store = self._host, self._store
        if (record := await store.record(BATCH_PLANS, batch_id)) is None:
            return
        plan = json.decode(record, type=_Plan)
        if (await self._announce(batch_id, plan)).request != plan.request:
            # Another request with this key ran to its end while this one was finding its targets.
            plan.targets = []
        given = json.decode(host.vault.decrypt(plan.operation, batch_id.encode()), type=BatchOperation)
        done = set(await store.record_keys(outcomes_of(batch_id)))
        for number, chunk in enumerate(_chunks(plan.targets)):
            if not host.owns(batch_id):
                return
            if (key := f"{number:06}") not in done:
                outcome = await _try_all(partial(act, host, plan.caller, given, batch_id), chunk)
                await store.put_record(outcomes_of(batch_id), key, json.encode(outcome), replace=False)
                # Asked only after a chunk, since a crash may have left that one half done and unreported.
                if await store.record(BATCH_CANCELLATIONS, batch_id) is not None:
                    break
        await store.delete_record(BATCH_PLANS, batch_id)


def _require_admin(caller: Caller) -> None:
    if not caller.is_admin:
        raise Forbidden("Only an admin can start, read or cancel a batch.")


def _exactly(named: Sequence[NamedTarget | Mapping[str, Any]]) -> list[Target]:
    if len(named) > MAX_TARGETS:
        raise TooLarge(f"A batch has {MAX_TARGETS:,} targets at most.")
    return [Target(each.process_inst_id, each.confirm_id) for each in read_targets(named)]


def _chunks(targets: list[Target]) -> list[list[Target]]:
    return [targets[start : start + _CHUNK] for start in range(0, len(targets), _CHUNK)]


async def _try_all(attempt: Callable[[Target], Awaitable[None]], targets: list[Target]) -> _Outcome:
    """All at once, so that they share commits. A failure that may pass is raised when all have ended."""
    errors: dict[Target, Exception] = {}

    async def try_one(target: Target) -> None:
        try:
            await attempt(target)
        except (Refused, Unavailable) as error:
            errors[target] = error
        except Exception as error:
            _logger.exception("A batch's operation on instance %s failed.", target.root)
            message = f"The operation failed ({type(error).__name__}). The server's log has the cause."
            errors[target] = Refused(message, code="internal_error")

    async with trio.open_nursery() as nursery:
        for target in targets:
            nursery.start_soon(try_one, target)
    refusals = []
    for target in filter(errors.__contains__, targets):
        error = errors[target]
        if isinstance(error, ProviderFailed):
            error = Refused(str(error), code="provider_failed")  # One instance must not hold up the rest.
        if isinstance(error, Overloaded) or not isinstance(error, Refused):
            raise error
        refusals.append(
            Refusal(
                process_inst_id=target.root, confirm_id=target.confirm_id, code=error.code, detail=str(error)
            )
        )
    return _Outcome(len(targets), refusals)


def _with_outcomes(view: BatchView, outcomes: list[_Outcome]) -> BatchView:
    refusals = [refusal for outcome in outcomes for refusal in outcome.refusals]
    tried = sum(outcome.count for outcome in outcomes)
    return replace(
        view,
        status="completed" if tried == view.total else "running",
        succeeded=tried - len(refusals),
        refused=len(refusals),
        refusals=refusals,
    )
