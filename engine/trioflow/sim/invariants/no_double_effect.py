"""One piece of work takes effect once, unless a person who was told of the doubt had it run again."""

from typing import Any

from trioflow.core.facts.work import TaskClosed
from trioflow.sim.invariants.base import Invariant
from trioflow.sim.story import Story, TookEffect, on


class NoDoubleEffect(Invariant):
    def __init__(self, story: Story) -> None:
        super().__init__(story)
        self._attempts: dict[tuple[str, str], tuple[int, str]] = {}
        """For an effect and the engine's key, the attempt that had it and that work's slot."""
        self._keys: dict[tuple[int, str], tuple[Any, str]] = {}

    @on(TookEffect)
    def check(self, effect: TookEffect) -> None:
        job, activity = effect.work.job, effect.work.node.id
        given, key = self._keys.get((job.run, job.part), (job.input, effect.engine_key))
        if key != effect.engine_key and given == job.input:
            self.broken(f"The idempotency key of {activity} changed between attempts with the same input.")
        self._keys[job.run, job.part] = job.input, effect.engine_key
        # One call may well have several effects of one name.
        if self._attempts.setdefault((effect.name, effect.engine_key), (job.id, job.work))[0] != job.id:
            advice = "Give the service `ctx.idempotency_key`, or mark the work `idempotent: false`."
            self.broken(
                f"The effect {effect.name!r} of {activity} happened twice for one idempotency key. "
                + (
                    advice
                    if job.idempotent
                    else "It is not idempotent, and nobody asked for it to run again."
                )
            )

    @on(TaskClosed)
    def excuse(self, closed: TaskClosed) -> None:
        trip = self.story.family.tasks[closed.confirm_id].trip
        if closed.by is not None and trip is not None and trip.job is not None and not trip.job.idempotent:
            slot = trip.job.work
            self._attempts = {effect: at for effect, at in self._attempts.items() if at[1] != slot}
