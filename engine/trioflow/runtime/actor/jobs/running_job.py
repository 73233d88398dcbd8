"""One job under way. This is the `Work` that activities see, and their way into the actor's mailbox."""

from collections.abc import Awaitable
from typing import Any

import msgspec
import trio

from trioflow.core.chats.history import history_for
from trioflow.core.commands import Report, Signal, SourceSignal
from trioflow.core.kinds.emit import signal_of
from trioflow.core.limits import Limits
from trioflow.core.people.authors import job_author, shown_from
from trioflow.core.state.callers import Caller
from trioflow.core.state.conversations import Conversation
from trioflow.core.state.family import Origin
from trioflow.core.state.jobs import Failure, Job
from trioflow.core.state.usage import Charge
from trioflow.core.work.effects import hand_out_key, key_of
from trioflow.definition.structs import FlowDefinition
from trioflow.errors import InvalidInput
from trioflow.events.contract import ActivityEvent, FlowThinking, FlowToken
from trioflow.models.interface import DONE
from trioflow.runtime.actor.jobs.dependencies import JobServices
from trioflow.runtime.actor.jobs.owner import Owner
from trioflow.runtime.actor.mailbox import Envelope
from trioflow.runtime.process.wakers import Future
from trioflow.variables import Author, Sealer

EVENTS_PER_REPORT = 1024
_EVENTS_BETWEEN_YIELDS = 256
_EVENTS_IN_A_BURST = 16
_BURST_BYTES_BETWEEN_CHECKS = 4096
_SLICE_SECONDS = 0.002
_SHORT_TOKEN_CHARS = 12
_TOKEN_BYTES = 68
_STAMP_BYTES = 120
"""No less than the keys, numbers and time that the core adds to an event, beside the ids."""
_encode = msgspec.json.Encoder().encode
_ENGINE = Caller("role:engine")
"""The owner of the files that skills write. No caller can have this name."""


class RunningJob:
    has_begun = False
    charge: Charge | None = None
    failure: Failure | None = None
    _mailbox: list[Envelope] | None = None
    _slice_ends = 0.0
    _streaming: tuple[type, ...] = ()
    """The kinds of token whose first has been emitted. Only the later ones may wait."""

    def __init__(self, actor: Owner, services: JobServices, job: Job, scope: trio.CancelScope) -> None:
        decision = actor.decision
        instance = decision.family.instances[job.instance]
        self.job = job
        self.node = decision.program.graphs[instance.flow_id].nodes[instance.runs[job.run].activity]
        self.instance_id = instance.id
        self.flow_id = instance.flow_id
        self._actor = actor
        self._services = services
        self._scope = scope
        self._room_bytes = services.limits.emitted_bytes
        self._written: dict[str, str] = {}

    @property
    def root_id(self) -> str:
        return self._actor.root

    @property
    def origin(self) -> Origin:
        return self._actor.decision.family.origin

    @property
    def user(self) -> str:
        return self._actor.decision.family.origin.user

    @property
    def limits(self) -> Limits:
        return self._services.limits

    @property
    def secrets(self) -> Sealer:
        return self._actor.decision.secrets

    @property
    def key(self) -> str:
        return key_of(self._actor.decision, self.job)

    def hand_out_key(self) -> str:
        return hand_out_key(self._actor.decision, self.job)

    def author(self) -> Author:
        return job_author(self._actor.decision, self.job)

    def shown(self, value: Any) -> Any:
        return shown_from(self._actor.decision, self.job, value)

    def conversation(self) -> Conversation | None:
        instance = self._actor.decision.family.instances.get(self.job.instance)
        run = None if instance is None else instance.runs.get(self.job.run)
        return None if run is None else run.conversation

    def histories(self) -> Any:
        decision = self._actor.decision
        histories = decision.secrets.unseal(decision.histories)
        return history_for(self.node, decision.program.root.flow.chat, histories)

    @property
    def chat_id(self) -> str | None:
        return self._actor.decision.family.origin.chat_id

    def tool_flow(self, flow_id: str) -> FlowDefinition:
        return self._actor.decision.program.graphs[flow_id].flow

    def stop_timeout(self) -> None:
        self.has_begun = False
        self._services.timeouts.stop(self._scope)

    def start_timeout(self) -> None:
        self.has_begun = True
        self._services.timeouts.start(self._scope, self.job.timeout_ms)

    def abort(self, failure: Failure) -> None:
        """A skill could catch an exception and go on, so the job is cancelled."""
        self.failure = failure
        self._scope.cancel()

    def _overflow(self) -> Awaitable[None]:
        limit = self._services.limits.emitted_bytes
        message = f"It emitted more than {limit:,} bytes in one attempt (limits.emitted_bytes)."
        self.abort(Failure(message, "EmitLimit", retryable=False, outcome_unknown=True))
        return trio.lowlevel.checkpoint()

    def _open_report(self, may_wait: bool = False) -> Report:
        """The job's report that is still in the mailbox, or a new one if the actor has taken the last."""
        actor = self._actor
        if self._mailbox is not actor.mailbox:
            id_bytes = len(self.instance_id) * (2 if self.job.instance else 1)
            self._stamp_bytes = _STAMP_BYTES + id_bytes + 2 * len(self.node.id)
            self._mailbox, self._report = actor.mailbox, Report(self.job.id)
            self._check_at_bytes, self._yield_at_count = max(self._room_bytes, 0), _EVENTS_BETWEEN_YIELDS
            (actor.post_tokens if may_wait else actor.post)(Envelope(self._report))
        elif not may_wait:
            actor.hurry()
        return self._report

    async def emit(self, event: ActivityEvent) -> None:
        if (pause := self.emit_now(event)) is not DONE:
            await pause

    def emit_now(self, event: ActivityEvent) -> Awaitable[None]:
        """Yielding at every token would cost more than the rest of its way, so a burst seldom yields."""
        if not (may_wait := type(event) in self._streaming):
            self._open_report()
            if type(event) in (FlowToken, FlowThinking) and self._services.tokens_may_wait:
                self._streaming += (type(event),)
        elif self._mailbox is not self._actor.mailbox:
            self._open_report(may_wait=True)
        if (
            type(event) is FlowToken
            and event.meta is None
            and (chars := len(event.text)) <= _SHORT_TOKEN_CHARS
        ):
            # The size is an upper bound, since encoding each token twice would slow it by a quarter.
            self._room_bytes -= _TOKEN_BYTES + 6 * chars + self._stamp_bytes
        else:
            self._room_bytes -= len(_encode(event)) + self._stamp_bytes
        self._report.events.append(event)
        if self._room_bytes > self._check_at_bytes:
            return DONE
        return self._check(may_wait)

    def _check(self, may_wait: bool) -> Awaitable[None]:
        """Whether the latest event has passed the limit, and whether other tasks must have their turn."""
        events = self._report.events
        if self._room_bytes < 0:
            events.pop()
            return self._overflow()
        if (count := len(events)) >= _EVENTS_IN_A_BURST:
            self._check_at_bytes = max(self._room_bytes - _BURST_BYTES_BETWEEN_CHECKS, 0)
        elif may_wait and self.job.kind != "skill":
            return DONE  # Reading a model yields between tokens anyway.
        if count >= self._yield_at_count:
            self._yield_at_count = min(self._yield_at_count + _EVENTS_BETWEEN_YIELDS, EVENTS_PER_REPORT)
            self._actor.hurry()  # So many tokens have nothing to gain from more.
        elif trio.current_time() < self._slice_ends:
            return DONE
        return self._pause(count)

    async def _pause(self, count: int) -> None:
        if count >= EVENTS_PER_REPORT:
            await self._actor.mailbox_emptied.park()
        else:
            await trio.lowlevel.checkpoint()
        self._slice_ends = trio.current_time() + _SLICE_SECONDS

    def signal_to_send(self) -> Signal:
        return signal_of(self._actor.decision, self.job)

    async def deliver(self, payload: Any, key: str | None) -> bool:
        await trio.lowlevel.checkpoint_if_cancelled()
        self._actor.post(Envelope(SourceSignal(self.job.id, payload, key), committed := Future()))
        reply = await committed.result()
        if reply.error is not None:
            await trio.lowlevel.checkpoint_if_cancelled()
            raise InvalidInput(reply.error, code="invalid_payload")
        return bool(reply.delivered)

    def report_key_read(self) -> None:
        self._open_report().read_key = True

    async def note(self, fields: dict[str, Any]) -> None:
        self._room_bytes -= len(_encode(fields)) + _STAMP_BYTES
        if self._room_bytes < 0:
            await self._overflow()
            return
        self._open_report().history.update(fields)
        await trio.lowlevel.checkpoint()

    async def read_upload(self, key_or_link: str) -> bytes:
        return await self._services.files.read(key_or_link)

    async def keep_upload(self, name: str, content: bytes) -> str:
        file = await self._services.files.upload(name, content, _ENGINE)
        self._open_report().uploads += (file,)
        return self.secrets.vault.link(file["key"])

    async def write_file(self, path: str, content: bytes) -> None:
        key = (await self._services.files.upload(path, content, _ENGINE))["key"]
        self._written[path] = self._open_report().files[path] = key

    def file(self, path: str) -> str | None:
        return self._written.get(path) or self._actor.decision.family.files.get(f"{self.instance_id}/{path}")

    def files(self) -> dict[str, str]:
        """An asyncio skill calls this from its own thread, so it walks a copy."""
        prefix, stored = self.instance_id + "/", self._actor.decision.family.files.copy()
        own = {name.removeprefix(prefix): key for name, key in stored.items() if name.startswith(prefix)}
        return own | self._written
