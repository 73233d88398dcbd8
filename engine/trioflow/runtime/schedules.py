"""Starting flows at the times that their `schedule` names.

The store marks up to when each schedule has been served. The first time after the mark is the start's
idempotency key, so nodes that race, and one that crashed before it moved the mark, make one instance between
them. The mark then moves to that instance's start, which leaves one catch-up for an outage of any length.
"""

import logging
import math
from collections.abc import Awaitable, Callable

import msgspec
import trio

from trioflow.core.state.callers import Caller
from trioflow.definition.dates import next_cron_ms
from trioflow.definition.structs import Schedule
from trioflow.errors import Overloaded, Refused, Unavailable
from trioflow.runtime.flows.catalogue import Catalogue
from trioflow.runtime.instance import Instance
from trioflow.store.interface import Store, StoreError

SCHEDULER = Caller("role:schedule", ("admin",))
"""No user can have this name. It is an admin, like whoever wrote the flow."""
_MARKS = "schedule"
_LOOK_SECONDS = 5
"""How soon a deployed schedule or a corrected clock is noticed, and a failed start is tried again."""
_logger = logging.getLogger("trioflow")


class _Mark(msgspec.Struct):
    cron: str
    timezone: str
    served_ms: int


class Scheduler:
    def __init__(
        self,
        flows: Catalogue,
        store: Store,
        start: Callable[..., Awaitable[Instance]],
        now_ms: Callable[[], int],
    ) -> None:
        self._flows = flows
        self._store = store
        self._start = start
        self._now_ms = now_ms

    async def run(self) -> None:
        known: dict[str, tuple[Schedule | None, float]] = {}
        """For each flow, the schedule that was last looked at, and when it is next due."""
        while True:
            wake_ms = self._now_ms() + _LOOK_SECONDS * 1000.0
            schedules = {
                flow_id: self._flows.flow(flow_id).definition.schedule for flow_id in self._flows.ids
            }
            for flow_id, schedule in schedules.items():
                try:
                    if (
                        flow_id not in known
                        or known[flow_id][0] != schedule
                        or known[flow_id][1] <= self._now_ms()
                    ):
                        known[flow_id] = schedule, await self._serve(flow_id, schedule)
                    wake_ms = min(wake_ms, known[flow_id][1])
                except (StoreError, Unavailable, Overloaded) as error:
                    _logger.warning("The schedule of the flow %s has to wait: %s", flow_id, error)
            await trio.sleep(max(wake_ms - self._now_ms(), 1) / 1000)

    async def _serve(self, flow_id: str, schedule: Schedule | None) -> float:
        """Start the flow if it is due, and say when to look again."""
        record = await self._store.record(_MARKS, flow_id)
        if schedule is None:
            if record is not None:
                await self._store.delete_record(_MARKS, flow_id)
            return math.inf
        mark = _read(flow_id, record)
        if mark is None or (mark.cron, mark.timezone) != (schedule.cron, schedule.timezone):
            served_ms = self._now_ms()
        else:
            due_ms = next_cron_ms(schedule.cron, schedule.timezone, mark.served_ms)
            if due_ms is None or due_ms > self._now_ms():
                return due_ms or math.inf
            served_ms = max(due_ms, await self._start_once(flow_id, schedule, due_ms))
        await self._store.put_record(
            _MARKS, flow_id, msgspec.json.encode(_Mark(schedule.cron, schedule.timezone, served_ms))
        )
        return next_cron_ms(schedule.cron, schedule.timezone, served_ms) or math.inf

    async def _start_once(self, flow_id: str, schedule: Schedule, due_ms: int) -> int:
        """Returns the time up to which the schedule is now served."""
        if schedule.overlap == "SKIP":
            for latest in await self._store.families(flow_id=flow_id, visible_to=[SCHEDULER.user], limit=1):
                if latest.started_at_ms >= due_ms:
                    return latest.started_at_ms
                if latest.ended_at_ms is None:
                    _logger.warning(
                        "The flow %s skips a start, since %s has not ended.", flow_id, latest.root
                    )
                    return self._now_ms()
        try:
            instance = await self._start(
                flow_id,
                schedule.variables,
                timezone=schedule.timezone,
                caller=SCHEDULER,
                idempotency_key=f"{flow_id}@{due_ms}",
            )
        except Overloaded:
            raise
        except Refused as refusal:
            _logger.error("The schedule of the flow %s could not start it: %s", flow_id, refusal)
            return self._now_ms()
        found = await self._store.family(instance.id)
        return self._now_ms() if found is None else found[0].started_at_ms


def _read(flow_id: str, record: bytes | None) -> _Mark | None:
    try:
        return None if record is None else msgspec.json.decode(record, type=_Mark)
    except (msgspec.DecodeError, UnicodeError):
        _logger.error("The record of the schedule of %s is damaged, so the schedule begins anew.", flow_id)
        return None
