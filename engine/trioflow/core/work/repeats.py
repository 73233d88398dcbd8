"""Which key an effect gets, when a person must decide first, and what their answer does.

An open call of this work and round, with this input    its key; `outcome_unknown` first, if not idempotent
Otherwise, an open call that this one could replace     `repeated_effect`
Neither                                                 a new key

In a case that has been forked, a call that is not yet in the ledger asks with `repeated_effect` in any event.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from msgspec.structs import replace

from trioflow.core.indexes.effect_inputs import InputIndex
from trioflow.core.run_context import RunContext
from trioflow.core.state.facts.effects import (
    EffectAccepted,
    EffectClosed,
    EffectLeftOpen,
    EffectPermitted,
    EffectShown,
)
from trioflow.core.state.family import Family
from trioflow.core.state.jobs import Job
from trioflow.core.state.ledger import (
    WITHIN_FAMILY,
    Effect,
    Table,
    call_id,
    callee_of,
    enclosing_paths,
    is_same_work,
    shared_values,
    without_arrivals,
)
from trioflow.core.state.tasks import EarlierCall, Trip
from trioflow.core.work import traits
from trioflow.core.work.alternatives import left_behind
from trioflow.core.work.effects import new_key, work_of
from trioflow.definition.expressions.values import to_json

REASONS = ("outcome_unknown", "repeated_effect")
_QUOTED_CHARS = 200
_NAMED = 5
_COMPARED = 16


def with_present_traits(ctx: RunContext, job: Job) -> Job:
    """A skill may have been missing or declared otherwise when the job was made. The stricter holds."""
    if job.kind != "skill":
        return job
    now = traits.of_skill(ctx, job.name)
    if (job.idempotent and not now.idempotent) or (job.effect is False and now.effect is not False):
        work = work_of(ctx, job.kind, job.name, job.input)
        return replace(job, key="", idempotent=now.idempotent, effect=now.effect, work=work)
    return job


def admit(ctx: RunContext, job: Job) -> Job | Trip:
    """A call with its key, or why it must wait for a person."""
    ledger = ctx.decision.family.ledger
    admitted = job if job.key else _with_key(ctx, job)
    if not ledger.relatives or job.effect is False or job.kind == WITHIN_FAMILY:
        return admitted
    warning = _warning_of(ledger.relatives)
    if isinstance(admitted, Trip):
        return replace(admitted, message=f"{admitted.message} {warning}", relatives=ledger.relatives)
    # Every relative either knows of a call that is in the ledger, or asks before each of its own.
    if admitted.key in ledger.effects or admitted.key in ledger.allowed:
        return admitted
    permit = ledger.permits.get(call_id(job.run, job.part))
    if permit is not None and permit.relatives == len(ledger.relatives):
        return admitted
    message = (
        f"{_subject(ctx, job)} would be called with {_quoted(_shown(ctx, job.input))}. {warning} "
        "RESUME makes the call. SEND moves on without it, with `data` as its result."
    )
    return Trip("repeated_effect", message, job=job, relatives=ledger.relatives)


def _warning_of(relatives: tuple[str, ...]) -> str:
    more = f" and {len(relatives) - _NAMED} more" if len(relatives) > _NAMED else ""
    return (
        f"This case has been forked, and is also run by {', '.join(relatives[:_NAMED])}{more}. This instance "
        "cannot see whether the call has been made there or will be, so look there first."
    )


def _with_key(ctx: RunContext, job: Job) -> Job | Trip:
    ledger = ctx.decision.family.ledger
    if not (ledger.reusable or ledger.questioned):
        return replace(job, key=new_key(ctx, job))
    permit = ledger.permits.get(call_id(job.run, job.part))
    if (same := _reusable(ctx, job.work, job.input)) is not None:
        job = replace(job, key=same.key)
        if job.idempotent or (permit is not None and permit.may_repeat and permit.earlier == same.key):
            return job
        earlier = _show(ctx, same)
        what = "has already been made" if same.outcome == "done" else "has been made with no clear outcome"
        return replace(unknown_outcome(ctx, job, f"this call {what}"), earlier=earlier)
    own = _questioned(ctx, job.work, job.input) if permit is None else []
    # Whoever only changed or retried this call has not been told of another work's.
    was_told = permit is not None and permit.earlier in ledger.effects
    others = [] if was_told or not _may_be_effect(ctx, job) else _of_other_work(ctx, job)
    if open_calls := [*own[:1], *others, *own[1:]]:
        message = _question(ctx, job, open_calls[0], open_calls[1:])
        return Trip("repeated_effect", message, job=job, earlier=_show(ctx, open_calls[0]))
    if permit is not None and (shown := ledger.effects.get(permit.earlier)) and _is_repeat(ctx, shown, job):
        ctx.decision.record(EffectClosed(ctx.instance.key, shown.key))
    return replace(job, key=new_key(ctx, job))


def _is_repeat(ctx: RunContext, earlier: Effect, job: Job) -> bool:
    fingerprint = ctx.decision.reusable_index.fingerprint
    return is_same_work(earlier.work, job.work) and fingerprint(earlier.input) == fingerprint(job.input)


def _may_be_effect(ctx: RunContext, job: Job) -> bool:
    """A skill that takes its context only to stream or to report takes the place of no call."""
    skill = ctx.decision.services.skills.get(job.name) if job.effect is None else None
    return skill is None or skill.reads_key


def _of_other_work(ctx: RunContext, job: Job) -> list[Effect]:
    """The most alike call of each work that is left behind. Those to the same callee come first."""
    calls = (islice(_free(ctx.decision.family, keys), _COMPARED) for keys in left_behind(ctx, job.work))
    found = islice((best for each in calls for best in _most_alike_first(each, job.input)[:1]), _NAMED + 2)
    return sorted(found, key=lambda each: callee_of(each.work) != callee_of(job.work))


def _most_alike_first(effects: Iterable[Effect], stored_input: Any) -> list[Effect]:
    return sorted(effects, key=lambda each: -len(shared_values(each.input, stored_input)))


def earlier_call(ctx: RunContext, work: str, stored_input: Any) -> Effect | None:
    """The open effect of this work that such a call would repeat or be asked about."""
    return _reusable(ctx, work, stored_input) or next(iter(_questioned(ctx, work, stored_input)), None)


def _reusable(ctx: RunContext, work: str, stored_input: Any) -> Effect | None:
    family = ctx.decision.family
    keys = _with_input(ctx, family.ledger.reusable, ctx.decision.reusable_index, work, stored_input)
    return next((effect for effect in _free(family, keys) if not effect.is_of_past_round), None)


def _questioned(ctx: RunContext, work: str, stored_input: Any) -> list[Effect]:
    """The likeliest to be meant first: one with the same input, then the most alike, nearest and oldest."""
    decision, family, ledger = ctx.decision, ctx.decision.family, ctx.decision.family.ledger
    alike = _with_input(ctx, ledger.questioned, decision.questioned_index, work, stored_input)
    past_rounds = _with_input(ctx, ledger.reusable, decision.reusable_index, work, stored_input)
    every = (
        key for _, _, keys in _in_reach(ctx, ledger.questioned, work) for key in _open_to(ctx, work, keys)
    )
    latest = (
        key
        for _, _, keys in _in_reach(ctx, ledger.reusable, work)
        for key in _open_to(ctx, work, islice(reversed(keys), _COMPARED))
    )
    same = list(islice(_free(family, chain(alike, past_rounds)), 1))
    questioned = list(islice(_free(family, every), _COMPARED))
    weighed = [each for each in _free(family, latest) if each.weighed is not None]
    if not (same or questioned or any(each.needs_weighing(stored_input) for each in weighed)):
        return []
    return same + _most_alike_first((each for each in questioned + weighed if each not in same), stored_input)


def _in_reach(ctx: RunContext, table: Table, work: str) -> Iterator[tuple[str, str, dict[str, int]]]:
    for name in ctx.decision.family.ledger.in_every_arrival(work):
        for item_path in enclosing_paths(ctx.instance.item_path):
            if item_path in table and name in table[item_path]:
                yield item_path, name, table[item_path][name]


def _open_to(ctx: RunContext, work: str, keys: Iterable[str]) -> Iterator[str]:
    for effect in map(ctx.decision.family.ledger.effects.__getitem__, keys):
        if effect.work == work or (effect.undone_in is not None and work.startswith(effect.undone_in)):
            yield effect.key


def _with_input(
    ctx: RunContext, table: Table, index: InputIndex, work: str, stored_input: Any
) -> Iterator[str]:
    for item_path, name, keys in _in_reach(ctx, table, work):
        yield from _open_to(
            ctx, work, index.matching(ctx.decision.family.ledger, keys, item_path, name, stored_input)
        )


def _free(family: Family, keys: Iterable[str]) -> Iterator[Effect]:
    effects = map(family.ledger.effects.__getitem__, keys)
    return (effect for effect in effects if not _is_awaited(family, effect))


def _is_awaited(family: Family, effect: Effect) -> bool:
    """Whether a run has not given the call up, and waits for its backoff or for a person to repeat it."""
    instance = family.instances.get(effect.instance)
    if instance is None or (run := instance.runs.get(effect.run)) is None:
        return False
    jobs = [family.timers[timer_id].job for timer_id in run.timers]
    jobs += [cause.job for confirm_id in run.tasks if (cause := family.tasks[confirm_id].trip)]
    return any(job is not None and job.key == effect.key for job in jobs)


def _show(ctx: RunContext, effect: Effect) -> EarlierCall:
    ctx.decision.record(EffectShown(ctx.instance.key, effect.key, ctx.run.id))
    return EarlierCall(effect.key, effect.input, effect.outcome == "done", effect.result)


def _subject(ctx: RunContext, job: Job) -> str:
    return f"The tool {job.name!r} of {ctx.node.name!r}" if job.part else repr(ctx.node.name)


def unknown_outcome(ctx: RunContext, job: Job, what_happened: str) -> Trip:
    message = (
        f"{_subject(ctx, job)} is not idempotent, and {what_happened}. Find out whether it took effect. "
        "RESUME runs it again, and SEND moves on with `data` as its result."
    )
    return Trip("outcome_unknown", message, job=job)


def doubt_about(ctx: RunContext, job: Job | None) -> str:
    """What to tell a person about a call that failed, if any of its attempts may have taken effect."""
    effect = None if job is None else ctx.decision.family.ledger.effects.get(job.key)
    if effect is None or effect.outcome == "nothing":
        return ""
    what = (
        "has already been made"
        if effect.outcome == "done"
        else "may have taken effect: its outcome is unknown"
    )
    return f" (The call {what}. RESUME repeats it under the same idempotency key.)"


def _question(ctx: RunContext, job: Job, earlier: Effect, more: list[Effect]) -> str:
    fingerprint = ctx.decision.questioned_index.fingerprint
    before, now = _shown(ctx, earlier.input), _shown(ctx, job.input)
    if fingerprint(earlier.input) == fingerprint(job.input):
        again = "the same input"
    else:
        again = "a different password" if before == now else _quoted(now)
    if earlier.is_inherited:
        why = "This instance is a fork, and its original or another fork made that call."
    elif earlier.reusable_in is None:
        why = (
            "Then a backward route undid an answer or a failure, and did not say whether it redoes the work "
            "or begins another round: write `rework: true` or `rework: false` on it."
        )
    elif earlier.is_of_past_round:
        what = "was undone" if earlier.outcome == "done" else "has an unknown outcome"
        why = f"That call {what}, and the case has since begun what may be another round."
    elif earlier.outcome == "done":
        why = "Going back has not reversed what that call did."
    else:
        why = "Nobody knows whether that call took effect, so find out first."
    called = f"was called with {_quoted(before)}, and would now be called with {again}"
    when = ""
    if not is_same_work(earlier.work, job.work):
        when = ", which is right if the two do different jobs"
        called = (
            f"would be called with {_quoted(now)}, perhaps in place of a call by another route or tool: "
            f"{_described(ctx, earlier)}"
        )
    if more:
        rest = ", and others" if len(more) > _NAMED else ""
        why += f" Also unmatched: {', '.join(_described(ctx, each) for each in more[:_NAMED])}{rest}."
    result = "the earlier result or with `data`" if earlier.outcome == "done" else "`data` as its result"
    return (
        f"{_subject(ctx, job)} {called}. "
        f"{why} RESUME makes the new call as well{when}. SEND moves on without it, with {result}."
    )


def _described(ctx: RunContext, effect: Effect) -> str:
    place, _, callee = without_arrivals(effect.work).rpartition("/")
    return f"{place!r} called {callee} with {_quoted(_shown(ctx, effect.input))}"


def _shown(ctx: RunContext, stored_input: Any) -> str:
    return to_json(ctx.decision.secrets.mask(stored_input)).decode()


def _quoted(shown: str) -> str:
    return shown if len(shown) <= _QUOTED_CHARS else shown[:_QUOTED_CHARS] + "…"


def permit(ctx: RunContext, part: str, earlier: str, *, may_repeat: bool = False, relatives: int = 0) -> None:
    ctx.decision.record(EffectPermitted(*ctx.ids, part, earlier, may_repeat, relatives))


def permit_answer(ctx: RunContext, cause: Trip) -> None:
    """For RESUME and INTERVENE_EXCEPTION: the person knows of this call, whatever its input now becomes."""
    if (job := cause.job) is not None and job.effect is not False:
        earlier = cause.earlier.key if cause.earlier else job.key
        if not earlier and (before := ctx.decision.family.ledger.permits.get(call_id(job.run, job.part))):
            earlier = before.earlier  # They had decided about that one when a fork made the call ask again.
        may_repeat = bool(job.key) and not job.idempotent
        permit(ctx, job.part, earlier, may_repeat=may_repeat, relatives=len(cause.relatives))


def move_on(ctx: RunContext, cause: Trip, data: Any, *, steered: bool) -> Any:
    """For SEND: an earlier call of the same work stands for this one. This gives the result to go on with."""
    if (job := cause.job) is None or job.effect is False:
        return data
    # A tool's result cannot be the output of the agent that a `target` ends.
    if data is None and cause.earlier is not None and not (job.part and steered):
        data = cause.earlier.result
    effect = ctx.decision.family.ledger.effects.get(cause.earlier.key if cause.earlier else job.key)
    # While the person was deciding, another run may have matched it.
    if effect is not None and effect.is_open and not _is_awaited(ctx.decision.family, effect):
        if is_same_work(effect.work, job.work):
            shared = None if _is_repeat(ctx, effect, job) else shared_values(effect.input, job.input)
            ctx.decision.record(EffectAccepted(ctx.instance.key, effect.key, ctx.run.id, data, shared))
        else:
            ctx.decision.record(EffectLeftOpen(ctx.instance.key, effect.key))
    return data
