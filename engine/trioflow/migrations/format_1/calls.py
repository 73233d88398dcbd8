"""Entering format 1's calls in the ledger of effects, each under the key that it was made with.

The log does not say whether a skill read its key, or whether a failed call had its effect. So every call
counts as an effect, and every failure as an unknown outcome.
"""

import hashlib
from typing import Any

import msgspec
from msgspec.structs import replace

from trioflow.core.decision import Decision
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.effects import EffectAccepted, EffectEnded, EffectPermitted
from trioflow.core.state.jobs import Job
from trioflow.core.work.effects import work_of
from trioflow.core.work.repeats import earlier_call


class Calls:
    """Of one family. Where a job's `key` is now, format 1 had the name from which it derived the key."""

    def __init__(self, decision: Decision, *, has_ended: bool) -> None:
        self._decision = decision
        self._has_ended = has_ended
        self._made: set[int] = set()
        self._latest: dict[tuple[int, str], str] = {}
        """By run and part, the key of the last call that has no result yet."""

    def _keyed(self, job: Job) -> Job:
        decision = self._decision
        if job.kind == "model" or self._has_ended:
            return replace(job, key=str(job.id), effect=False)
        shown = decision.secrets.mask_as_format_1((decision.family.origin.root, job.key, job.name, job.input))
        key = hashlib.sha256(msgspec.json.encode(shown, order="sorted")).hexdigest()[:32]
        work = work_of(RunContext.at(decision, job.instance, job.run), job.kind, job.name, job.input)
        return replace(job, key=key, effect=True, work=work)

    def about_to_be_made(self, job: Job) -> Job:
        job = self._keyed(job)
        if job.effect:
            if job.key not in self._decision.family.ledger.effects:
                self._settle_earlier(job)
            self._made.add(job.id)
            self._latest[_call(job.run, job.part)] = job.key
        return job

    def _settle_earlier(self, job: Job) -> None:
        """Format 1 has already made this call under a new key, so there is nothing left to ask or reuse."""
        decision = self._decision
        earlier = earlier_call(RunContext.at(decision, job.instance, job.run), job.work, job.input)
        if earlier is None:
            return
        fingerprint = decision.reusable_index.fingerprint
        is_same = earlier.work == job.work and fingerprint(earlier.input) == fingerprint(job.input)
        if earlier.reusable_in is not None and is_same:
            decision.record(EffectEnded(job.instance, earlier.key, "no_effect"))
        else:
            decision.record(EffectPermitted(job.instance, job.run, job.part, earlier.key, False))

    def in_timer(self, job: Job) -> Job:
        """A call that a pause held back has not been made, and is judged when it is."""
        keyed = self._keyed(job)
        return replace(keyed, key="") if keyed.effect and job.id not in self._made else keyed

    def in_escalation(self, job: Job) -> Job:
        job = self._keyed(job)
        if job.effect:
            self._latest[_call(job.run, job.part)] = job.key
        return job

    def take_result(self, instance: int, run: int, part: str, result: Any) -> None:
        """The call's own result, or one that a person gave in its place."""
        key = self._latest.pop(_call(run, part), None)
        if key is not None and key in self._decision.family.ledger.effects:
            self._decision.record(EffectAccepted(instance, key, run, result))


def _call(run: int, part: str) -> tuple[int, str]:
    """A delegate's call gives its run's output, as one without a part does."""
    return run, "" if part.startswith("delegate") else part
