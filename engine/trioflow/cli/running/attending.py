"""Following an instance until it ends, or until it needs someone who is not there."""

from typing import NamedTuple, TextIO

import trio

from trioflow.cli.running.menu import Menu
from trioflow.cli.running.prepared import PreparedAnswers
from trioflow.cli.running.progress import Progress
from trioflow.cli.running.terminal import Terminal
from trioflow.core.decision import Decision
from trioflow.core.queries.views import InstanceView, TaskView
from trioflow.core.run_context import RunContext
from trioflow.definition.graph import Program
from trioflow.errors import InvalidInput, Refused
from trioflow.events.encoding import decode_events
from trioflow.runtime.engine import Engine
from trioflow.runtime.instance import Instance

_LOOK_SECONDS = 0.02
_DRAW_SECONDS = 0.1
_SETTLING_SECONDS = 0.3
"""Quick work in other branches may finish, and be shown, before a question is put."""
_NEAR_MS = 60_000
"""A timer that is due later than this does not keep an unattended run from stopping at a task."""


class Standing(NamedTuple):
    """What an instance and its descendants are doing, at one event."""

    seq: int
    has_ended: bool
    is_working: bool
    has_near_timer: bool
    needs_someone: bool
    confirm_ids: list[str]
    signal_names: list[str]


class Attendant:
    def __init__(
        self,
        engine: Engine,
        instance: Instance,
        program: Program,
        terminal: Terminal,
        prepared: PreparedAnswers,
        event_output: TextIO | None,
    ) -> None:
        self._host = engine.host
        self._instance = instance
        self._terminal = terminal
        self._prepared = prepared
        self._event_output = event_output
        self._progress = Progress(terminal, program)
        self._menu = Menu(engine, instance, program, terminal)
        self._shown_seq = 0
        self._shown_more = trio.lowlevel.ParkingLot()
        self.has_ended = False

    async def attend(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._show_events)
                nursery.start_soon(self._keep_drawing)
                standing = await self._answer_while_possible()
                nursery.cancel_scope.cancel()
        finally:
            self._progress.close()
        if not self.has_ended:
            self._explain_stop(await self._instance.state(), standing)
        if self._prepared.unused:
            self._terminal.say(f"No task took the --answer for {', '.join(self._prepared.unused)}.", "yellow")

    async def _show_events(self) -> None:
        reader = await self._instance.reader()
        while lines := await reader.lines():
            if self._event_output is None:
                for event in decode_events(lines):
                    self._progress.take(event)
            else:
                # JSON is UTF-8, whatever the locale is.
                self._event_output.buffer.write(lines)
                self._event_output.buffer.flush()
            self._shown_seq = reader.cursor
            self._shown_more.unpark_all()

    async def _keep_drawing(self) -> None:
        while True:
            await trio.sleep(_DRAW_SECONDS)
            self._progress.draw()

    async def _look(self, after: Standing | None = None) -> Standing:
        """Once something has happened since `after`, and all up to the answer has been shown."""
        if after is not None:
            await self._shown(after.seq + 1)
            await trio.sleep(_LOOK_SECONDS)
        standing = await self._host.inspect(self._instance.id, self._standing_of)
        await self._shown(standing.seq)
        self.has_ended = standing.has_ended
        return standing

    async def _shown(self, seq: int) -> None:
        while self._shown_seq < seq:
            await self._shown_more.park()

    def _standing_of(self, decision: Decision) -> Standing:
        family, horizon_ms = decision.family, self._host.now_ms() + _NEAR_MS
        subscriptions = family.subscriptions.values()
        waits = (RunContext.at(decision, each.instance, each.run) for each in subscriptions)
        awaits_signal = any(not (ctx.is_listening or ctx.node.config.source) for ctx in waits)
        is_paused = any(each.paused_by for each in family.instances.values())
        needs_someone = bool(family.tasks or awaits_signal or is_paused)
        # A source or a repeating TIMER never ends, so neither may put off asking whoever is needed.
        timer_is_near = any(
            timer.due_ms <= horizon_ms
            and (timer.is_work or not (family.tasks if timer.purpose == "deadline" else needs_someone))
            for timer in family.running_timers()
        )
        has_jobs = any(job.kind != "source" or not needs_someone for job in family.jobs.values())
        return Standing(
            seq=decision.seq,
            has_ended=family.root.ended_at_ms is not None,
            is_working=has_jobs or bool(family.postponed),
            has_near_timer=timer_is_near,
            needs_someone=needs_someone,
            confirm_ids=list(family.tasks),
            signal_names=list(dict.fromkeys(each.event for each in subscriptions)),
        )

    async def _answer_while_possible(self) -> Standing:
        standing = await self._look()
        while not standing.has_ended:
            if standing.confirm_ids and self._prepared.unused and await self._give_prepared_answer():
                standing = await self._look()
            elif not self._calls_for_someone(standing):
                standing = await self._look(after=standing)
            elif not self._terminal.can_ask:
                break
            else:
                standing = await self._settled(standing)
                stays = not self._calls_for_someone(standing) or await self._ask(standing)
                standing = await self._look()
                if not stays:
                    break
        return standing

    def _calls_for_someone(self, standing: Standing) -> bool:
        """A person is asked as soon as a task opens. With nobody to ask, all that can go on does so first."""
        if self._terminal.can_ask:
            return bool(standing.confirm_ids) or (standing.needs_someone and not standing.is_working)
        return standing.needs_someone and not standing.is_working and not standing.has_near_timer

    async def _give_prepared_answer(self) -> bool:
        taken = self._prepared.take((await self._instance.state()).tasks)
        if taken is not None:
            try:
                await self._instance.operate(taken[1])
            except Refused as error:
                raise InvalidInput(
                    f"The --answer for {taken[0].activity_id!r} was refused: {error}"
                ) from None
        return taken is not None

    async def _settled(self, standing: Standing) -> Standing:
        with trio.move_on_after(_SETTLING_SECONDS):
            while standing.is_working:
                standing = await self._look(after=standing)
        return standing

    async def _ask(self, standing: Standing) -> bool:
        """False if the person leaves. The question is withdrawn when what it is about goes away."""
        state = await self._instance.state()
        task, question = self._menu.next_task(state), trio.CancelScope()

        async def withdraw_when_over() -> None:
            now = await self._look()
            while _still_stands(task, standing, now):
                now = await self._look(after=now)
            question.cancel()

        with self._progress.held():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(withdraw_when_over)
                stays = await self._menu.offer(state, task, standing.signal_names, question)
                nursery.cancel_scope.cancel()
        return stays

    def _explain_stop(self, state: InstanceView, standing: Standing) -> None:
        causes = [f"the task {task.activity_id} ({_summary(task)})" for task in state.tasks]
        causes += [f"the signal {name}" for name in standing.signal_names if not state.tasks]
        if state.paused_reason == "OPERATOR":
            causes.append("someone to resume it")
        for cause in causes:
            self._terminal.say(f"Waiting for {cause}.", "yellow")
        if state.tasks and not self._terminal.can_ask:
            self._terminal.say("There is no terminal to ask at. Answer with --answer ACTIVITY=ACTION.")


def _still_stands(task: TaskView | None, before: Standing, now: Standing) -> bool:
    if task is not None:
        return task.confirm_id in now.confirm_ids
    return now.needs_someone and (now.confirm_ids, now.signal_names) == (
        before.confirm_ids,
        before.signal_names,
    )


def _summary(task: TaskView) -> str:
    if task.escalation is not None:
        return task.escalation.reason_code
    return " ".join(filter(None, [task.config["prompt"][:200], " or ".join(task.config["actions"])]))
