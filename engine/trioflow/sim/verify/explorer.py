"""Breadth-first search of a flow's states, which finds a shortest story for each violation."""

import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from operator import le
from random import Random
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from trioflow.core.commands import Start, Tick
from trioflow.core.create import create_root
from trioflow.core.decide import decide
from trioflow.core.decision import CoreServices, Decision, Provided, SkillTraits
from trioflow.core.flow.settle import settle
from trioflow.core.limits import Limits
from trioflow.core.state.callers import ADMIN
from trioflow.core.state.log import encode_snapshot, replay
from trioflow.definition.graph import Program
from trioflow.errors import Refused
from trioflow.sim.verify.merging import FIRST_ID, LARGE_NUMBERS, START_MS, Merger
from trioflow.sim.verify.moves import COSTS, Budget, Inputs, Move, moves_in
from trioflow.sim.verify.transitions import Check, Observer, State, Transition, Violation
from trioflow.variables import Vault

NO_END = "No end can be reached from here."
_NOTHING_SPENT = (0,) * len(COSTS)
_STATES_TO_FIND_AN_END = 2_000
_LONGEST_WALK = 30
_PLAIN_MOVE_WEIGHT = 3


class Finding(Struct, frozen=True):
    message: str
    moves: list[Move]

    @property
    def story(self) -> list[str]:
        return [move.words for move in self.moves]

    def __str__(self) -> str:
        return "\n".join([self.message, *(f"  {at}. {words}." for at, words in enumerate(self.story, 1))])


class Exploration(Struct):
    states: int = 0
    moves: int = 0
    ends: int = 0
    """The moves that ended the instance. What they lead to is checked, and not counted among the states."""
    depth: int = 0
    seconds: float = 0
    """Of processor time."""
    cut_short: str | None = None
    """`depth`, `states`, `seconds`, `stories` or `findings`, if that left states unexplored."""
    withheld: Counter[str] = field(default_factory=Counter)
    """For each budget, how many moves were not made because their story had used it up."""
    findings: list[Finding] = []

    def __str__(self) -> str:
        extent = f"cut short by {self.cut_short}" if self.cut_short else "complete"
        counts = f"{self.states:,} states, {self.moves:,} moves, {self.ends:,} ends, depth {self.depth}"
        return "\n".join([f"{counts}, {self.seconds:.2f} s, {extent}", *map(str, self.findings)])


class Explorer:
    def __init__(
        self,
        program: Program,
        budget: Budget = Budget(),  # noqa: B008 - it is frozen
        *,
        checks: Sequence[Check] = (),
        observers: Sequence[Observer[Any]] = (),
        inputs: Inputs | None = None,
        variables: Mapping[str, Any] = {},
        skills: Mapping[str, SkillTraits] = {},
    ) -> None:
        self._program, self._budget = program, budget
        self._checks, self._observers = checks, observers
        self._inputs = inputs or Inputs()
        self._variables = dict(variables)
        noise = Random(0).randbytes
        vault = Vault([bytes(32)], public_url="http://localhost", now_ms=lambda: START_MS, random_bytes=noise)
        self._services = CoreServices(vault, skills, Limits())
        self._provided = Provided()
        self._allowed = tuple(getattr(budget, cost) for cost in COSTS)
        self._merger = Merger(program, budget.moves_back)
        self._result = Exploration()
        self._findings: dict[str, Finding] = {}

    def explore(self, *, max_findings: int | None = None) -> Exploration:
        """Besides violations it finds a crash, a refusal of what was offered, and a dead end."""
        result, budget, began = Exploration(), self._budget, time.process_time()
        self._result, self._findings = result, {}
        known: dict[bytes, list[State]] = {}
        sources: dict[State, list[State]] = {}
        queue: deque[State] = deque()
        excused: list[State] = []

        def meet(state: State) -> None:
            # An equal state that has spent no more of any budget can do all that this one can.
            equals = known.setdefault(state.key, [])
            kept = next((each for each in equals if all(map(le, each.spent, state.spent))), None)
            if kept is None:
                equals.append(kept := state)
                sources[state] = []
                result.depth = state.depth
                queue.append(state)
            if state.parent is not None:
                sources[kept].append(state.parent)

        if first := self._checked(self._open()):
            meet(first)
        while queue and result.cut_short is None:
            if budget.depth is not None and queue[0].depth >= budget.depth:
                result.cut_short = "depth"
            elif len(sources) >= budget.states:
                result.cut_short = "states"
            elif budget.seconds is not None and time.process_time() - began > budget.seconds:
                result.cut_short = "seconds"
            elif max_findings is not None and len(self._findings) >= max_findings:
                result.cut_short = "findings"
            else:
                state = queue.popleft()
                for reached in self._successors(state, self._allowed):
                    if reached is None:
                        excused.append(state)
                    else:
                        meet(reached)
        self._look_for_dead_ends(sources, [*excused, *queue])
        result.states, result.seconds = len(sources), time.process_time() - began
        result.findings = list(self._findings.values())
        return result

    def walk(self, stories: int, random: Random) -> Exploration:
        """Follow random stories to their ends, until one has a finding.

        It proves nothing, but for the same work it gets many moves deeper than `explore` does.
        """
        result, began = Exploration(cut_short="stories"), time.process_time()
        self._result, self._findings = result, {}
        first, longest = self._checked(self._open()), self._budget.depth or _LONGEST_WALK
        for _ in range(stories):
            state = None if self._findings else first
            while state is not None and state.depth < longest:
                result.states, result.depth = result.states + 1, max(result.depth, state.depth)
                state = self._any_successor(state, random)
        result.seconds, result.findings = time.process_time() - began, list(self._findings.values())
        return result

    def _any_successor(self, state: State, random: Random) -> State | None:
        """The kind of move is drawn first, or the many jumps on offer would use up their budget at once."""
        before = self._decision(state)
        moves = [move for move in moves_in(before, self._inputs) if _affords(state, move, self._allowed)]
        while moves:
            costs = list(dict.fromkeys(move.cost for move in moves))
            [cost] = random.choices(costs, [1 if each else _PLAIN_MOVE_WEIGHT for each in costs])
            moves.remove(move := random.choice([each for each in moves if each.cost == cost]))
            if reached := list(self._outcomes(state, before, move)):
                return random.choice(reached)
        return None

    def follow(self, story: Sequence[str]) -> list[Transition]:
        """Make just the moves with these words, with no budget. A violation is raised."""
        transitions = [self._open()]
        for words in story:
            state = self._state(transitions[-1], self._observe(transitions[-1]))
            before = self._decision(state)
            moves = list(moves_in(before, self._inputs))
            alike = (move for move in moves if f"{words}, ".startswith(f"{move.words}, "))
            made = (each for move in alike for each in self._timed(state, before, move))
            transition = next((each for each in made if each.move and each.move.words == words), None)
            if transition is None:
                raise LookupError(f"{words!r} is not among: {'; '.join(move.words for move in moves)}")
            transitions.append(transition)
        self._observe(transitions[-1])
        return transitions

    def _open(self) -> Transition:
        start = Start(ADMIN, "case", self._program.root.flow.id, self._program.version, self._variables)
        decision = create_root(self._program, start, self._services, self._provided, START_MS)
        decision.family.last_id = FIRST_ID
        settle(decision)
        return Transition(None, None, None, decision)

    def _decision(self, state: State) -> Decision:
        decision = Decision(self._program, replay(state.snapshot), self._services, self._provided, 0)
        decision.now_ms = state.now_ms
        return decision

    def _successors(self, state: State, allowed: Sequence[int]) -> Iterator[State | None]:
        """None stands for an end, or for a finding: nothing is explored past one, so it may hide an end."""
        before = self._decision(state)
        for move in moves_in(before, self._inputs):
            if _affords(state, move, allowed):
                yield from self._outcomes(state, before, move)
            else:
                self._result.withheld[str(move.cost)] += 1

    def _outcomes(self, state: State, before: Decision, move: Move) -> Iterator[State | None]:
        try:
            transitions = list(self._timed(state, before, move))
        except Exception as error:
            if not isinstance(error, Refused):
                self._report(f"The core raised {type(error).__name__}: {error}", state, move)
            elif move.may_be_refused:
                return
            else:
                self._report(f"What was offered is refused: {error}", state, move)
            yield None
        else:
            yield from map(self._checked, transitions)

    def _timed(self, state: State, before: Decision, move: Move) -> Iterator[Transition]:
        """The move at once, and at each later time that puts a timer that it sets behind another."""
        transition = self._make(state, before, move)
        yield transition
        for wait_ms in _waits_that_matter(before, move, transition.after):
            words = f"{move.words}, {wait_ms / 1000:,.3f} s later"
            yield self._make(state, before, replace(move, at_ms=move.at_ms + wait_ms, words=words))

    def _make(self, state: State, before: Decision, move: Move) -> Transition:
        self._result.moves += 1
        decision = self._decision(state)
        decide(decision, move.command, move.at_ms)
        return Transition(state, before, move, decision)

    def _checked(self, transition: Transition) -> State | None:
        try:
            memories = self._observe(transition)
        except Violation as violation:
            self._report(str(violation), transition.source, transition.move)
            return None
        self._result.ends += transition.has_ended
        return None if transition.has_ended else self._state(transition, memories)

    def _observe(self, transition: Transition) -> tuple[Any, ...]:
        for check in self._checks:
            check(transition)
        source, observers = transition.source, self._observers
        earlier = [each.start() for each in observers] if source is None else source.memories
        return tuple(each.after(memory, transition) for each, memory in zip(observers, earlier, strict=True))

    def _state(self, transition: Transition, memories: tuple[Any, ...]) -> State:
        source, move, decision = transition.source, transition.move, transition.after
        spent, depth = (_NOTHING_SPENT, 0) if source is None else (source.spent, source.depth + 1)
        if move is not None and move.cost:
            spent = tuple(count + (cost == move.cost) for cost, count in zip(COSTS, spent, strict=True))
        observed = [each.key(memory) for each, memory in zip(self._observers, memories, strict=True)]
        key, snapshot = (
            self._merger.key(decision.family, decision.now_ms, observed),
            encode_snapshot(decision.family),
        )
        return State(source, move, transition.entry, snapshot, decision.now_ms, key, depth, spent, memories)

    def _report(self, message: str, state: State | None, move: Move | None = None) -> None:
        if (name := _without_ids(message)) not in self._findings:
            moves = [] if state is None else state.moves()
            self._findings[name] = Finding(name, moves if move is None else [*moves, move])

    def _look_for_dead_ends(self, sources: dict[State, list[State]], excused: list[State]) -> None:
        """A state that only lacks the budget for its way out is no dead end, so it gets a fresh one."""
        can_end: set[State] = set()

        def spread(states: list[State]) -> None:
            while states:
                if (state := states.pop()) not in can_end:
                    can_end.add(state)
                    states += sources[state]

        spread(excused)
        for state in sources:
            if state not in can_end:
                if not self._may_end(state):
                    self._report(NO_END, state)
                    return
                spread([state])

    def _may_end(self, start: State) -> bool:
        """A signal that is taken at once costs nothing here, since a flow may wait for any number."""
        allowed = [max(count, 1) for count in self._allowed]
        stack = [replace(start, spent=_NOTHING_SPENT)]
        seen: set[tuple[bytes, tuple[int, ...]]] = set()
        while stack:
            if len(seen) > _STATES_TO_FIND_AN_END:
                self._result.cut_short = self._result.cut_short or "states"
                return True
            following = []
            for reached in self._successors(state := stack.pop(), allowed):
                if reached is None:
                    return True
                if reached.move and reached.move.cost == "signals" and not replay(reached.snapshot).signals:
                    reached.spent = state.spent
                if (mark := (reached.key, reached.spent)) not in seen:
                    seen.add(mark)
                    following.append(reached)
            stack += reversed(following)
        return False


def _affords(state: State, move: Move, allowed: Sequence[int]) -> bool:
    return not move.cost or state.spent[index := COSTS.index(move.cost)] < allowed[index]


def _waits_that_matter(before: Decision, move: Move, after: Decision) -> list[int]:
    """A move can come at any time before the next timer that it does not itself fire."""
    timers, earlier = after.family.timers, before.family.timers
    if not earlier or not timers:
        return []
    fired_ms = move.at_ms if type(move.command) is Tick else -1
    dues = (timer.due_ms for timer in before.family.running_timers() if timer.due_ms > fired_ms)
    next_ms = min(dues, default=None)
    old = [timer for timer in timers.values() if timer.id in earlier]
    waits = {each.due_ms - new.due_ms + 1 for new in timers.values() if new.id not in earlier for each in old}
    return sorted(wait for wait in waits if wait > 1 and (next_ms is None or move.at_ms + wait < next_ms))


def _without_ids(message: str) -> str:
    return LARGE_NUMBERS.sub(b"N", message.encode()).decode()
