"""Facts about effects, and what a job's start and end and a child's release do to the ledger."""

from typing import Any, Literal

from trioflow.core.state.facts import Fact
from trioflow.core.state.family import Family, InstanceState
from trioflow.core.state.jobs import Job
from trioflow.core.state.ledger import (
    DROPPED,
    Effect,
    Ledger,
    Move,
    Permit,
    call_id,
    in_dropped_matches,
    is_same_work,
    shared_values,
    without_arrivals,
)

Ending = Literal["done", "nothing", "reported", "no_effect"]
"""`reported` is an MCP tool's own error, and `no_effect` a skill's success without reading its key."""


def begin_call(ledger: Ledger, instance: InstanceState, job: Job) -> None:
    permit = ledger.permits.pop(call_id(job.run, job.part), None) if ledger.permits else None
    if permit is not None and (shown := ledger.effects.get(permit.earlier)) is not None:
        if is_same_work(shown.work, job.work):
            _allow_in_spite_of(ledger, shown, job)
        else:
            allowed = ledger.allowed_beside.setdefault(without_arrivals(shown.work), {})
            # What is allowed in spite of a dropped match's call is allowed in every later match.
            later = in_dropped_matches(job.work) if DROPPED in shown.work else ()
            allowed |= dict.fromkeys((without_arrivals(job.work), *later))
    if permit is not None and permit.relatives and permit.relatives == len(ledger.relatives):
        ledger.allowed[job.key] = None
    if job.key not in ledger.effects:
        counter = instance.item_path + job.work
        ledger.issued[counter] = ledger.issued.get(counter, 0) + 1
        if job.effect is None:
            return  # Most such skills never read their key, and should not pay for an entry.
    _enter(ledger, instance, job, is_certain=job.effect is True)


def _allow_in_spite_of(ledger: Ledger, shown: Effect, job: Job) -> None:
    if shown.is_open:
        ledger.weigh(shown, shared_values(shown.input, job.input), stands_in=False)
        if not shown.is_of_past_round:
            # Its key must not cross into the round after this call's.
            ledger.hold(shown, (*shown.holders, job.run))


def _enter(ledger: Ledger, instance: InstanceState, job: Job, *, is_certain: bool) -> None:
    number = ledger.issued.get(instance.item_path + job.work, 0)
    effect = ledger.effects.setdefault(job.key, Effect(job.key, job.work, job.input, number=number))
    _take(ledger, effect, instance, job.run)
    effect.work = job.work
    ledger.note_work(job.work)
    effect.is_under_way = True
    effect.is_certain = effect.is_certain or is_certain


def interrupt_call(ledger: Ledger, job: Job) -> None:
    """A job has ended. Unless `EffectEnded` has said otherwise, nobody knows what came of it."""
    effect = ledger.effects[job.key]
    if effect.is_under_way:
        effect.is_under_way = False
        if effect.outcome == "nothing":
            effect.outcome = "unknown"
        ledger.file(effect, effect.item_path, effect.item_path)


def inherit_calls(ledger: Ledger, child: InstanceState, run_id: int, *, ends_round: bool) -> None:
    heir = run_id if child.status == "completed" else -run_id
    for holder in (child.key, *(each for run in child.runs for each in (-run, run))):
        for effect in ledger.held_by(holder):
            ledger.pass_on(effect, holder, (heir,))
            if ends_round and effect.reusable_in is not None:
                effect.is_of_past_round = True


def _take(ledger: Ledger, effect: Effect, instance: InstanceState, run_id: int) -> None:
    effect.item_path, effect.instance, effect.run = instance.item_path, instance.key, run_id
    effect.undone_in, effect.redone_from, effect.weighed = None, (), None
    effect.is_of_past_round = effect.stands_in = False
    if ledger.allowed_beside:
        ledger.allowed_beside.pop(without_arrivals(effect.work), None)
    ledger.file(effect, None, None)
    ledger.hold(effect, (run_id,))


class KeyRead(Fact, tag="KeyRead"):
    """A running skill has read its idempotency key, or may have done so just before a crash."""

    job: int
    is_certain: bool

    def apply(self, family: Family, instance: InstanceState) -> None:
        _enter(family.ledger, instance, family.jobs[self.job], is_certain=self.is_certain)


class EffectEnded(Fact, tag="EffectEnded"):
    """What an attempt came to. It cannot take away what an earlier attempt under the key may have done."""

    key: str
    ending: Ending
    result: Any = None

    def apply(self, family: Family, instance: InstanceState) -> None:
        ledger = family.ledger
        effect = ledger.effects[self.key]
        effect.is_under_way = False
        if self.ending == "done":
            effect.outcome, effect.result = "done", self.result
        elif self.ending == "no_effect":
            ledger.forget(effect)
        elif effect.outcome != "nothing":
            ledger.file(effect, effect.item_path, effect.item_path)
        elif self.ending == "reported":
            # Servers report bad arguments this way, so a call with mended ones raises no question.
            effect.outcome = "unknown"
            ledger.file(effect, effect.item_path, None)
        else:
            ledger.forget(effect)


class EffectShown(Fact, tag="EffectShown"):
    """A run asks a person about it. It goes to the back of its queues, so the next run shows another."""

    key: str
    run: int

    def apply(self, family: Family, instance: InstanceState) -> None:
        effect = family.ledger.effects[self.key]
        effect.instance, effect.run = instance.key, self.run
        family.ledger.file(effect, effect.reusable_in, effect.questioned_in)


class EffectPermitted(Fact, tag="EffectPermitted"):
    run: int
    part: str
    earlier: str
    may_repeat: bool
    relatives: int = 0

    def apply(self, family: Family, instance: InstanceState) -> None:
        permit = Permit(self.earlier, self.may_repeat, self.relatives)
        family.ledger.permits[call_id(self.run, self.part)] = permit


class EffectAccepted(Fact, tag="EffectAccepted"):
    """A person let an earlier call stand for this run's."""

    key: str
    run: int
    result: Any
    shared: list[int] | None = None
    """If the skipped call had another input, the values that it shared with this one."""

    def apply(self, family: Family, instance: InstanceState) -> None:
        ledger, effect = family.ledger, family.ledger.effects[self.key]
        if self.shared is None:
            _take(ledger, effect, instance, self.run)
            if effect.outcome != "done":
                effect.outcome, effect.result = "done", self.result
        else:
            # Each later match is another round, but can also bring the skipped call again.
            is_dropped = DROPPED in effect.work
            ledger.weigh(effect, () if is_dropped else self.shared, stands_in=True)
            effect.is_of_past_round |= is_dropped
            ledger.hold(effect, (self.run,))
            effect.item_path, effect.redone_from = instance.item_path, ()


class EffectClosed(Fact, tag="EffectClosed"):
    """A person has allowed its very input under a new key, so it was another round's."""

    key: str

    def apply(self, family: Family, instance: InstanceState) -> None:
        family.ledger.file(family.ledger.effects[self.key], None, None)


class EffectLeftOpen(Fact, tag="EffectLeftOpen"):
    """A person who was shown it skipped a call of other work. Its own work can still match it."""

    key: str

    def apply(self, family: Family, instance: InstanceState) -> None:
        work = without_arrivals(family.ledger.effects[self.key].work)
        family.ledger.allowed_beside.setdefault(work, {})[work] = None


class EffectsUndone(Fact, tag="EffectsUndone"):
    heirs: dict[int, list[int]]
    """For each holder that falls, oldest first, those that take over its effects."""
    move: Move
    undoes_arrivals: bool = False
    """The move went back to a `join: EACH`, or to before one."""
    targets: tuple[int, ...] = ()
    """The falling runs that descend from no other."""
    ends_round: bool = False
    """The move is a loop, or a person may have meant it as one."""

    def apply(self, family: Family, instance: InstanceState) -> None:
        ledger = family.ledger

        def place_of(run_id: int) -> str:
            run = instance.runs[abs(run_id)]
            name = instance.first_ids.get(run.activity, run.activity)
            return f"{instance.place}{instance.scopes[run.scope].place}{name}/"

        targets = tuple(map(place_of, self.targets))
        scopes = (instance.scopes[each] for each in self.targets if each in instance.scopes)
        dropped = [scope for scope in scopes if scope.kind == "match" and self.move != "loop"]
        for holder, heirs in self.heirs.items():
            place = instance.place if self.undoes_arrivals else place_of(holder)
            for effect in ledger.held_by(holder):
                ledger.pass_on(effect, holder, heirs)
                if self.move != "loop" and (effect.undone_in is None or effect.undone_in.startswith(place)):
                    effect.undone_in = place
                if self.move != "loop":
                    effect.redone_from = targets or (place_of(holder),)
                if self.ends_round and effect.reusable_in is not None:
                    effect.is_of_past_round = True
                if self.move == "rework":
                    ledger.reopen(effect, instance.item_path)
                elif self.move == "unknown" and (effect.reusable_in is None or effect.stands_in):
                    effect.weighed, effect.stands_in = None, False
                    ledger.file(effect, None, instance.item_path)
                for match in dropped:
                    if effect.work.startswith(instance.place + match.place):
                        ledger.leave_match(effect, instance.place + match.place)
                        effect.undone_in = instance.place + instance.scopes[match.parent].place


class ItemsMatched(Fact, tag="ItemsMatched"):
    """An EACH has planned its items. What an item did before is now a question for its own child alone.

    Otherwise, of two children that start again, the one that had not yet paid would be asked about the
    other's payment.
    """

    run: int
    place: str
    """The prefix of the `work` of every effect in its children."""

    def apply(self, family: Family, instance: InstanceState) -> None:
        ledger, item_path, batch = family.ledger, instance.item_path, instance.runs[self.run].batch
        assert batch is not None
        planned = {f"{item_path}{label}/" for label in batch.labels}

        def item_of(effect: Effect) -> str:
            return effect.item_path[: effect.item_path.find("/", len(item_path)) + 1]

        for effect in ledger.held_by(self.run):
            if item_of(effect) not in planned:
                ledger.reopen(effect, item_path)
        works = ledger.questioned.get(item_path, {})
        for key in [key for work, keys in works.items() if work.startswith(self.place) for key in keys]:
            effect = ledger.effects[key]
            # One that may belong to an earlier round must not fall with this run, which would free its key.
            if item_of(effect) in planned and (effect.reusable_in is not None or effect.is_inherited):
                ledger.file(effect, effect.reusable_in, item_of(effect))
                ledger.hold(effect, (*effect.holders, self.run))
