"""The calls by which a family has changed the world, as data. Only facts change it.

An effect is known by its idempotency key. Its *work* says where it was made and what was called, and is the
same in every round of a loop and in every child of an activity. Its *item path* lists the EACH items that
it lies in, as "first/second/", so that children which run side by side do not take each other's keys.

A call that stands and is known to have succeeded is only remembered. Any other is open in one or both of
two ways, each within some item path:

    reusable     a later call of that work with the same input gets its key
    questioned   a later call of that work that would get a new key goes to a person first, and so does one
                 of other work that could take its place

A person's answer about a call ends the questions about the earlier one that they were shown. It may have been
about another payee, though. So the earlier one stays reusable, and is *weighed*: it is asked about again by a
call that shares a value with it which no call that was decided on has shared.

Each effect is *held* by some runs, and falls when one of them does. That is at first the run that made it.
When a holder leaves the state, its effects pass to the runs that it came from.

Arrivals at a `join: EACH` are numbered as they come, and after rework can come in another order. So an undone
effect is open to the same work in the other arrivals too, unless the move stayed within its own. Likewise a
match that goes back to its own LISTEN can be done again by any later match.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct, field

WITHIN_FAMILY = "family_signal"
"""The kind of job that never reaches the runtime."""
DROPPED = ".0/"
"""In a work, it takes the place of the number of a match that went back to its own LISTEN."""
_ARRIVAL = re.compile(r"(?<![^/])[^/]+\.\d+/")
_MATCH_NUMBER = re.compile(r"/\.\d+/")
_OUTERMOST_MATCH = re.compile(r"(?:[^/]+/)+?\.\d+/")
_INNERMOST_MATCH = re.compile(r"(?:[^/]+/)+\.\d+/")

Outcome = Literal["nothing", "unknown", "done"]
Move = Literal["rework", "loop", "unknown"]
Table = dict[str, dict[str, dict[str, int]]]
"""By item path and work, the keys in the order of filing, each with the ledger's clock at that time."""


class Effect(Struct, omit_defaults=True, gc=False):
    key: str
    work: str
    input: Any
    item_path: str = field(default="", name="scope")
    instance: int = 0
    run: int = 0
    """With `item_path` and `instance`, of the latest run that made the call or was about to."""
    is_under_way: bool = False
    is_certain: bool = False
    """False for a skill that has not been seen to read its key."""
    outcome: Outcome = "nothing"
    """The most that any of its attempts may have done."""
    result: Any = None
    holders: tuple[int, ...] = ()
    reusable_in: str | None = None
    questioned_in: str | None = None
    undone_in: str | None = None
    """Once a move has undone it, the place within which another arrival may take it over."""
    is_inherited: bool = False
    """The instance that this one is a fork of made it, so its key is never used again."""
    redone_from: tuple[str, ...] = ()
    """Once a move has undone it, the places of the activities to which the case went back."""
    is_of_past_round: bool = False
    """It was open when a loop went on, so a call with the same input may be the next round's own."""
    weighed: tuple[int, ...] | None = None
    """Once a person has decided on calls in spite of it, the values that they share with it."""
    stands_in: bool = False
    """One of those was skipped, so this one may still be the only call for its job."""
    number: int = 0
    """Its place among the calls of its work."""

    @property
    def is_open(self) -> bool:
        return self.reusable_in is not None or self.questioned_in is not None

    def needs_weighing(self, later_input: Any) -> bool:
        """Whether a person who has been shown it must be asked again before this call."""
        if self.weighed is None:
            return False
        is_in_round = self.stands_in and not self.is_of_past_round
        return is_in_round or not set(self.weighed).issuperset(shared_values(self.input, later_input))


class Permit(Struct, frozen=True, array_like=True, gc=False):
    """A person has decided about one call, which is therefore not put to a person again."""

    earlier: str
    """The key of the effect that they were shown, if any."""
    may_repeat: bool
    """They were told that it is not idempotent."""
    relatives: int = 0
    """How many of the ledger's relatives they were told of."""


class Ledger(Struct, omit_defaults=True):
    effects: dict[str, Effect] = {}
    held: dict[int, dict[str, None]] = {}
    """By the id of a run, the key of an instance, or a run's negated id for its children that failed."""
    issued: dict[str, int] = {}
    """How many keys each work has had under each item path."""
    reusable: Table = {}
    questioned: Table = {}
    permits: dict[str, Permit] = {}
    clock: int = 0
    arrivals: dict[str, dict[str, None]] = {}
    """By the work of the first arrival at a `join: EACH`, that of the later ones."""
    relatives: tuple[str, ...] = ()
    """The original and the forks whose effects this ledger may lack. If there are any, each call asks."""
    allowed: dict[str, None] = {}
    """The keys of the calls that a person has allowed who knew of all the relatives."""
    allowed_beside: dict[str, dict[str, None]] = {}
    """By the work of a questioned call, the other work that a person has allowed in spite of it."""
    questioned_by_match: dict[str, dict[str, None]] = {}
    """The works in `questioned`, by item path and outermost match, of which there can be thousands."""

    def questioned_beside(self, item_path: str, work: str) -> Iterable[str]:
        """The questioned works, less those that lie in another outermost match."""
        if not (match := _outermost_match(work)):
            return self.questioned.get(item_path, ())
        index = self.questioned_by_match
        return (*index.get(f"{item_path} {match}", ()), *index.get(f"{item_path} ", ()))

    def note_work(self, work: str) -> None:
        if (first := without_arrivals(work)) != work:
            self.arrivals.setdefault(first, {})[work] = None

    def in_every_arrival(self, work: str) -> Iterable[str]:
        """The work itself comes first."""
        first = without_arrivals(work)
        return dict.fromkeys((work, first, *self.arrivals.get(first, ()), *in_dropped_matches(work)))

    def hold(self, effect: Effect, holders: Iterable[int]) -> None:
        for holder in effect.holders:
            keys = self.held[holder]
            del keys[effect.key]
            if not keys:
                del self.held[holder]
        effect.holders = tuple(dict.fromkeys(holders))
        for holder in effect.holders:
            self.held.setdefault(holder, {})[effect.key] = None

    def held_by(self, holder: int) -> list[Effect]:
        return [self.effects[key] for key in self.held.get(holder, ())]

    def pass_on(self, effect: Effect, holder: int, heirs: Iterable[int]) -> None:
        self.hold(effect, (*(other for other in effect.holders if other != holder), *heirs))

    def file(self, effect: Effect, reusable_in: str | None, questioned_in: str | None) -> None:
        self._refile(self.reusable, effect, effect.reusable_in, reusable_in)
        self._refile(self.questioned, effect, effect.questioned_in, questioned_in)
        for item_path in (effect.questioned_in, questioned_in):
            if item_path is not None:
                self._index(item_path, effect.work)
        effect.reusable_in, effect.questioned_in = reusable_in, questioned_in

    def reopen(self, effect: Effect, item_path: str) -> None:
        """Open an effect for rework. One that a person has let be replaced is not questioned again."""
        is_settled = effect.reusable_in is not None and effect.questioned_in is None
        was_replaced = is_settled and not (effect.stands_in or effect.is_of_past_round)
        reusable_in = None if effect.is_inherited else item_path
        effect.is_of_past_round = effect.stands_in = False
        effect.weighed = effect.weighed if was_replaced else None
        self.file(effect, reusable_in, None if was_replaced else item_path)

    def weigh(self, effect: Effect, shared: Iterable[int], *, stands_in: bool) -> None:
        """A person who was shown an open effect has decided on a call that shares these values with it."""
        effect.weighed = tuple(sorted({*(effect.weighed or ()), *shared}))
        effect.stands_in |= stands_in
        if effect.reusable_in is None:
            effect.is_of_past_round = True  # Its key is not free, but its input is still worth a question.
        self.file(effect, effect.questioned_in if effect.reusable_in is None else effect.reusable_in, None)

    def leave_match(self, effect: Effect, match: str) -> None:
        """`match` is the place of the dropped match in which the effect was made."""
        filed = effect.reusable_in, effect.questioned_in
        self.file(effect, None, None)
        effect.work = in_dropped_matches(effect.work)[len(_MATCH_NUMBER.findall(match)) - 1]
        self.file(effect, *filed)

    def forget(self, effect: Effect) -> None:
        self.file(effect, None, None)
        self.hold(effect, ())
        del self.effects[effect.key]

    def _index(self, item_path: str, work: str) -> None:
        name = f"{item_path} {_outermost_match(without_arrivals(work))}"
        works = self.questioned_by_match.setdefault(name, {})
        works[work] = None
        if work not in self.questioned.get(item_path, ()):
            del works[work]
        if not works:
            del self.questioned_by_match[name]

    def _refile(self, table: Table, effect: Effect, old: str | None, new: str | None) -> None:
        if old is not None:
            works = table[old]
            del works[effect.work][effect.key]
            if not works[effect.work]:
                del works[effect.work]
            if not works:
                del table[old]
        if new is not None:
            self.clock += 1
            table.setdefault(new, {}).setdefault(effect.work, {})[effect.key] = self.clock


def shared_values(earlier: Any, later: Any) -> list[int]:
    """Which of an input's values, counted in order, a later input has under the same keys."""
    others = set(_values(later))
    return [number for number, each in enumerate(_values(earlier)) if each in others]


def _values(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """A value's position in a list does not count."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _values(inner, (*keys, key))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _values(inner, keys)
    else:
        yield keys, value


def enclosing_paths(item_path: str) -> Iterator[str]:
    """The path itself, and then each shorter one: "a/b/", "a/" and ""."""
    yield item_path
    while item_path:
        item_path = item_path[: item_path.rfind("/", 0, -1) + 1]
        yield item_path


def arrival_place(activity: str, number: int) -> str:
    """No id has a dot, so `without_arrivals` can tell this from an activity's place."""
    return f"{activity}.{number}/"


def match_place(activity: str, number: int) -> str:
    """The dot tells the number from an id that is all digits."""
    return f"{activity}/.{number}/"


def without_arrivals(work: str) -> str:
    return _ARRIVAL.sub("", work) if "." in work else work


def without_passes(work: str) -> str:
    """The same in every match and arrival, which a later round numbers afresh."""
    return _MATCH_NUMBER.sub("/", without_arrivals(work))


def in_dropped_matches(work: str) -> list[str]:
    """For each match that the work lies in, outermost first, its name once that match has been dropped.

    "hear/.3/pay/" becomes "hear.0/pay/". That reads as an arrival, so the work is in reach of every match.
    """
    first = without_arrivals(work)
    return [first[: each.start()] + DROPPED + first[each.end() :] for each in _MATCH_NUMBER.finditer(first)]


def is_same_work(earlier: str, work: str) -> bool:
    return without_arrivals(earlier) == without_arrivals(work) or earlier in in_dropped_matches(work)


def match_of(work: str) -> str:
    """The place of the innermost match of a LISTEN that it lies in, if any."""
    return found[0] if (found := _INNERMOST_MATCH.match(work)) else ""


def _outermost_match(work: str) -> str:
    return found[0] if (found := _OUTERMOST_MATCH.match(work)) else ""


def callee_of(work: str) -> str:
    """Such as "skill:pay"."""
    return work.rpartition("/")[2]


def is_within_family(work: str) -> bool:
    """Whether it is a signal that stays in the family, or a WAIT's taking of one, which has no place."""
    return "/" not in work or callee_of(work).startswith(f"{WITHIN_FAMILY}:")


def call_id(run: int, part: str) -> str:
    return f"{run}:{part}"
