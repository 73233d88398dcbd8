"""Trying every story: those with the fewest unusual steps first, and among them the shortest."""

import heapq
import time
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from trioflow.definition.graph import Program
from trioflow.errors import Refused
from trioflow.runtime.opening import Project
from trioflow.sim.values import Values
from trioflow.sim.verify.flows.chats import can_be_followed, carried_key, later_inputs
from trioflow.sim.verify.flows.choices import Choice, Choices
from trioflow.sim.verify.flows.futures import futures_of
from trioflow.sim.verify.flows.keys import state_key
from trioflow.sim.verify.flows.reduction import independent_run
from trioflow.sim.verify.flows.stepper import Saved, Stepper
from trioflow.sim.verify.flows.steps import Step
from trioflow.sim.verify.flows.watcher import SEVERITIES, Fault, WatchedDecision, after_unchecked

_MAX_STEPS_TO_SHORTEN = 40
_STATES_AFTER_AN_ERROR = 5_000
"""The verdict is known by then, and the author should not have to wait for it."""
_STATES_PER_PROGRESS = 100
Progress = Callable[[int, int], None]
"""It is told how many states are done, and how many more are known."""


class Bounds(Struct, frozen=True, kw_only=True):
    unusual: int = 2
    """Steps in one story: see `choices`."""
    turns: int = 3
    """Of a chat."""
    states: int = 100_000
    seconds: float = 60
    """Of this thread's processor time."""


class Story(Struct, frozen=True, gc=False):
    earlier: "Story | None"
    step: Step
    unusual: int = 0
    length: int = 1
    failed: frozenset[str] = frozenset()
    """The activities whose work has failed."""
    unchecked: str = ""
    """The name of its one unchecked value."""

    @property
    def rank(self) -> tuple[int, int]:
        return self.unusual, self.length

    def then(self, step: Step, is_unusual: bool) -> "Story":
        failed = self.failed | {step.activity_id} if step.do == "fail" else self.failed
        failed = frozenset() if step.do == "start" else failed
        return Story(
            self, step, self.unusual + is_unusual, self.length + 1, failed, self.unchecked or step.unchecked
        )

    def steps(self) -> list[Step]:
        steps, story = [self.step], self
        while story.earlier is not None:
            story = story.earlier
            steps.append(story.step)
        return steps[::-1]


class Search:
    def __init__(self, project: Project, program: Program, bounds: Bounds, *, reduces: bool = True) -> None:
        """Unless it `reduces`, it tries every order and merges no states."""
        self._bounds, self._reduces = bounds, reduces
        self.stepper = Stepper(project, program)
        self._values = Values(program, project.skills)
        self._futures = futures_of(self.stepper.properties)
        self._time_matters = not reduces or self._futures[program.root.flow.id].time_matters
        self._choices = Choices(self._values, project.skills, self._futures)
        self._queue: list[tuple[tuple[int, int], int, Story, Saved, bytes, list[Choice]]] = []
        self._best: dict[bytes, tuple[int, int]] = {}
        self._chats: dict[bytes, tuple[int, int]] = {}
        self._order = count()
        self._found: dict[tuple[Any, ...], tuple[Fault, Story]] = {}
        self._stop_at = 0.0
        self.states = 0
        self.has_error = False
        self.cut_short: str | None = None
        """`states`, `seconds`, `values` or `errors`."""
        self.reached: set[tuple[str, str]] = set()
        self.taken: set[tuple[str, str, str, bool]] = set()
        self.unusual_done = -1
        """All stories with up to this many unusual steps have been tried."""

    def run(self, progress: Progress | None = None) -> None:
        self._stop_at = time.thread_time() + self._bounds.seconds
        self._start()
        reported = 0
        while self._queue and not self._is_out_of_bounds():
            rank, _, story, saved, key, choices = heapq.heappop(self._queue)
            self.unusual_done = story.unusual - 1
            if self._best.get(key, rank) == rank:
                self._expand(story, saved, choices)
            if progress is not None and self.states >= reported + _STATES_PER_PROGRESS:
                progress(reported := self.states, len(self._queue))
        if self.cut_short is None and self._values.is_sampled:
            self.cut_short, self.unusual_done = "values", -1
        elif self.cut_short is None:
            self.unusual_done = self._bounds.unusual

    def faults(self) -> Iterator[tuple[Fault, list[Step]]]:
        """An error that other stories have too is not blamed on an unchecked value."""
        errors = {identity[1:] for identity in self._found if SEVERITIES[identity[0]] == "error"}
        for fault, story in sorted(self._found.values(), key=lambda found: found[1].rank):
            if fault.kind != "unchecked_value" or fault.identity[1:] not in errors:
                yield self._shortened(fault, story.steps())

    def _is_out_of_bounds(self) -> bool:
        if self.states >= self._bounds.states:
            self.cut_short = "states"
        elif time.thread_time() > self._stop_at:
            self.cut_short = "seconds"
        elif self.has_error and self.states >= _STATES_AFTER_AN_ERROR:
            self.cut_short = "errors"
        return self.cut_short is not None

    def _start(self) -> None:
        refusal: Refused | None = None
        flow = self.stepper.program.root.flow
        scheduled = [] if flow.schedule is None else [flow.schedule.variables]
        inputs = self._values.inputs[flow.id]
        usual = [(variables, "") for variables in (*scheduled, *self._values.of(inputs))]
        for variables, name in usual + (self._values.unchecked(inputs) if self._bounds.unusual else []):
            try:
                decision = self.stepper.start(variables)
            except Refused as error:
                refusal = error
            else:
                step = Step("start", value=variables, unchecked=name)
                self._arrive(Story(None, step, int(bool(name)), unchecked=name), decision)
        if refusal is not None and not self.states and self.cut_short is None:
            raise refusal

    def _arrive(self, story: Story, decision: WatchedDecision) -> None:
        """While only one step is possible it is taken in place, so a long chain needs no snapshots."""
        while True:
            self._note(story, decision)
            if can_be_followed(decision):
                self._next_turn(story, decision)
            if decision.family.root.ended_at_ms is not None:
                self.states += 1
                return
            can_deviate = story.unusual < self._bounds.unusual
            offered = self._choices.in_state(decision, story.failed)
            allowed = (each for each in offered if not (story.unchecked and each.step.unchecked))
            choices = [each for each in allowed if can_deviate or not each.is_unusual]
            if (
                len(choices) != 1
                or choices[0].is_unusual
                or choices[0].step.do == "signal"
                or decision.family.timers
            ):
                break
            if self._is_out_of_bounds():
                return
            self.states += 1
            try:
                self.stepper.take(decision, choices[0].step)
            except Refused:
                return
            story = story.then(choices[0].step, False)
        key = self._key(story, decision) if self._reduces else b"%d" % next(self._order)
        if key not in self._best or story.rank < self._best[key]:
            self._best[key] = story.rank
            entry = (story.rank, next(self._order), story, self.stepper.save(decision), key, choices)
            heapq.heappush(self._queue, entry)

    def _next_turn(self, story: Story, previous: WatchedDecision) -> None:
        """From each set of values that the chat's variables can be left with. Interrupting is unusual."""
        turn, interrupts = previous.family.turn, previous.family.root.ended_at_ms is None
        assert turn is not None
        rank, key = (story.unusual + interrupts, story.length), carried_key(previous)
        key += b"?" * bool(story.unchecked)
        if turn.number >= self._bounds.turns or rank[0] > self._bounds.unusual:
            return
        if key in self._chats and self._chats[key] <= rank:
            return
        self._chats[key] = rank
        inputs = self._values.of(self._values.inputs[self.stepper.program.root.flow.id])
        for variables in later_inputs(previous, inputs):
            if self._is_out_of_bounds():
                return
            try:
                decision = self.stepper.start(variables, previous)
            except Refused:
                continue
            step = Step("start", name="interrupt" if interrupts else "next", value=variables)
            self._arrive(story.then(step, interrupts), decision)

    def _key(self, story: Story, decision: WatchedDecision) -> bytes:
        entries = sorted(decision.monitor.entries, key=lambda entry: entry.name)
        can_deviate = story.unusual < self._bounds.unusual
        return state_key(
            decision.family,
            decision.now_ms,
            self._futures,
            can_deviate,
            (
                entries,
                decision.second_effects.earlier,
                sorted(story.failed),
                carried_key(decision),
                bool(story.unchecked),
            ),
        )

    def _note(self, story: Story, decision: WatchedDecision) -> None:
        self.reached |= decision.reached
        self.taken |= decision.taken
        for fault in after_unchecked(decision.faults, story.unchecked):
            self.has_error |= SEVERITIES[fault.kind] == "error"
            known = self._found.get(fault.identity)
            if known is None or story.rank < known[1].rank:
                self._found[fault.identity] = fault, story

    def _expand(self, story: Story, saved: Saved, choices: list[Choice]) -> None:
        self.states += 1
        before, owners = self.stepper.restore(saved), {each.owner for each in choices}
        if self._reduces and len(owners) > 1:
            can_deviate = story.unusual < self._bounds.unusual
            if (owner := independent_run(before, choices, self._futures, can_deviate)) is not None:
                others = [each for each in owners if each is not None and each != owner]
                is_enough = False
                for later, after in self._outcomes(
                    story, saved, before, [c for c in choices if c.owner == owner]
                ):
                    instances = after.family.instances
                    is_enough |= later.unusual == story.unusual and all(
                        key in instances and run in instances[key].live for key, run in others
                    )
                    self._arrive(later, after)
                choices = [] if is_enough else [each for each in choices if each.owner != owner]
        for later, after in self._outcomes(story, saved, before, choices):
            self._arrive(later, after)

    def _outcomes(
        self, story: Story, saved: Saved, before: WatchedDecision, choices: list[Choice]
    ) -> Iterator[tuple[Story, WatchedDecision]]:
        for step, _, is_unusual in choices:
            if (after := self._after(saved, step)) is None:
                continue
            # A signal that no filter lets through stays with the instance, and any number of them could come.
            is_kept = len(after.family.signals) > len(before.family.signals)
            if step.do == "signal" and after.was_refused:
                self._note(story.then(step, is_unusual), after)
            elif not is_kept or story.unusual < self._bounds.unusual:
                delays = (
                    _delays_that_matter(before, after) if self._time_matters and step.do != "wait" else []
                )
                variants = [replace(step, after_ms=each) for each in delays]
                if cut := tuple(sorted(after.cut_before_key)):
                    variants += [replace(each, under_way=cut) for each in (step, *variants)]
                yield story.then(step, is_unusual or is_kept), after
                for variant in variants:
                    if (after := self._after(saved, variant)) is not None:
                        yield story.then(variant, is_unusual or is_kept), after

    def _after(self, saved: Saved, step: Step) -> WatchedDecision | None:
        decision = self.stepper.restore(saved)
        try:
            self.stepper.take(decision, step)
        except Refused:
            return None
        return decision

    def _shortened(self, fault: Fault, steps: list[Step]) -> tuple[Fault, list[Step]]:
        """Without the steps that the reduction put first, and that the fault does not need."""
        index = len(steps) - 2 if len(steps) <= _MAX_STEPS_TO_SHORTEN else 0
        while index > 0:
            taken, faults = self.stepper.faults_along(steps[:index] + steps[index + 1 :])
            if same := [each for each in faults if each.identity == fault.identity]:
                fault, steps = same[0], taken
            index = min(index, len(steps) - 1) - 1
        return fault, steps


def _delays_that_matter(before: WatchedDecision, after: WatchedDecision) -> list[int]:
    """How much later the step must come for a timer that it sets to fall due after one that is running."""
    old, timers = before.family.timers, after.family.timers.values()
    if not old or (next_ms := before.family.wake_at_ms()) is None:
        return []
    delays = {a.due_ms - b.due_ms + 1 for a in timers if a.id in old for b in timers if b.id not in old}
    return sorted(each for each in delays if 0 < each < next_ms - before.now_ms)
