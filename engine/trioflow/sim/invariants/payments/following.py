"""Following a case's facts, to know what has become of each payment."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from trioflow.core.state.facts import Fact, run_and_callers
from trioflow.core.state.facts.conversations import CallAnswered
from trioflow.core.state.facts.instances import Ended
from trioflow.core.state.facts.routing import Finished, MatchesFolded, MovedBack, Undone
from trioflow.core.state.facts.runs import Failed, Noted, Produced, Retried
from trioflow.core.state.facts.work import BatchPlanned, JobEnded, RoundEnded, TaskClosed, TaskOpened
from trioflow.core.state.family import Family, InstanceState
from trioflow.core.state.jobs import Job
from trioflow.core.state.ledger import WITHIN_FAMILY
from trioflow.core.state.lineage import descends
from trioflow.core.state.runs import Run
from trioflow.definition.graph import Graph, Node, Program
from trioflow.sim.invariants.passes import repeaters
from trioflow.sim.invariants.payments.moves_back import fate_of_round, kind_of_route
from trioflow.sim.invariants.payments.payment import (
    Payment,
    Reply,
    Standing,
    item_of,
    lanes_of,
    place_of,
)
from trioflow.sim.invariants.payments.rules import left_open, may_replace, not_the_same

WATCHED = (
    JobEnded, Produced, CallAnswered, Failed, Finished, MovedBack,
    Undone, Retried, Ended, TaskOpened, TaskClosed, Noted, BatchPlanned, MatchesFolded, RoundEnded,
)  # fmt: skip
_QUESTIONS = ("repeated_effect", "outcome_unknown")


class Verdict(Struct, frozen=True):
    """What would be wrong if a call reached the bank."""

    key: str
    done_before: dict[str, str]
    """For each effect that must not happen again, why that would be twice."""
    never: str | None
    """Why it would never be paid, if the bank goes by the key."""
    in_place_of: str | None = None
    """The work of another payment, which it may replace although nobody was asked."""


class Question(Struct, frozen=True):
    """What a person has just been asked."""

    reason: str = ""
    shown: str = ""
    """The key of the earlier payment that they saw."""
    waiting: Job | None = None
    differs: bool = False
    """The waiting call plainly has another input than the earlier one."""


class Payments(Struct):
    """It is told each fact just before the state takes it in. It is plain data, so a search can copy it."""

    by_key: dict[str, Payment] = {}
    verdicts: dict[int, Verdict] = {}
    """By job."""
    replies: dict[int, Reply] = {}
    permits: dict[int, list[str]] = {}
    """By run, the kinds of answer that people have given and that no call has used yet."""
    answered: dict[int, None] = {}
    """The runs in which a person has answered a task, or the case has gone on from a failure."""
    # These last only from one fact to a later one of the same decision.
    ended: tuple[int, str, Reply] | None = None
    finished: tuple[str, str] = ("", "")
    targets: tuple[str, ...] = ()
    is_looping: bool = False
    question: Question = Question()

    def copy(self) -> "Payments":
        permits = {run: list(kinds) for run, kinds in self.permits.items()}
        return Payments(
            dict(self.by_key), dict(self.verdicts), dict(self.replies), permits, dict(self.answered)
        )

    def end_decision(self) -> None:
        self.ended, self.finished, self.targets = None, ("", ""), ()
        self.is_looping, self.question = False, Question()

    def call(
        self, program: Program, family: Family, job: Job, key: str, given: Any, *, is_real: bool = True
    ) -> None:
        """`given` is the true input, in a form that is equal whenever that is.

        `is_real` is false for an invented skill that pays although the real one never reads its key.
        """
        chain = run_and_callers(family, family.instances[job.instance], job.run)
        work = place_of(chain) + (f"/{job.name}" if job.part else "")
        runs, children = tuple(run.id for _, run in chain), (0, *(each.key for each, _ in chain[:-1]))
        lane = tuple(lanes_of(program, chain))
        groups = tuple(group.id for instance, run in chain for group in instance.groups_around(run))
        now = Payment(work, lane, given, runs, children, job.part, groups, job.id, calls=1)
        now = replace(now, is_outside=is_real and job.effect is not False and job.kind != WITHIN_FAMILY)
        permit = next((self.permits[run].pop() for run in now.runs if self.permits.get(run)), None)
        self.permits = {run: kinds for run, kinds in self.permits.items() if kinds}
        if (earlier := self.by_key.get(key)) is None:
            # A payment that a person is being asked to repeat is spoken for by that call.
            asked = {task.trip.job.key for task in family.tasks.values() if task.trip and task.trip.job}
            others = [payment for each, payment in self.by_key.items() if each not in asked]
            replaced = (each.work for each in others if not permit and may_replace(program, chain, now, each))
            verdict = Verdict(key, left_open(now, others, permit), None, next(replaced, None))
        else:
            may_repeat = earlier.may_repeat or permit in (*_QUESTIONS, "confirmed")
            now = replace(now, calls=earlier.calls + 1, effects=earlier.effects, may_repeat=may_repeat)
            twice = "an earlier call with this key had already made it"
            done = {} if may_repeat else dict.fromkeys(earlier.effects, twice)
            verdict = Verdict(key, done, not_the_same(earlier, now))
        if permit:
            self._change(lambda each: each.work == work, was_shown=True, stands_in=False)
        if permit == "repeated_effect":
            # Whoever allows the very same call again has said that the earlier one was another round's.
            same = (name for name, each in self.by_key.items() if (each.work, each.input) == (work, given))
            self.by_key |= {name: replace(self.by_key[name], standing="unclear") for name in same}
        self.by_key[key], self.verdicts[job.id] = now, verdict

    def problem(self, job_id: int, effect: str, *, is_new: bool, goes_by_key: bool) -> str | None:
        """In words, what is wrong now that a call has reached the bank. It was made if it `is_new`."""
        if (verdict := self.verdicts.get(job_id)) is None:
            return None
        payment = self.by_key[verdict.key]
        if is_new and effect in verdict.done_before:
            return f"The effect {effect!r} of {payment.work} is made twice: {verdict.done_before[effect]}."
        if is_new and verdict.in_place_of:
            return (
                f"The effect {effect!r} of {payment.work} may be made twice: it can stand in for that of "
                f"{verdict.in_place_of}, which was undone or has no clear outcome, and nobody was asked."
            )
        if verdict.never and goes_by_key and (not is_new or not payment.effects):
            return f"The effect {effect!r} of {payment.work} is never made: {verdict.never}."
        return None

    def took_effect(self, job_id: int, effect: str) -> None:
        if verdict := self.verdicts.get(job_id):
            payment = self.by_key[verdict.key]
            effects = tuple(dict.fromkeys((*payment.effects, effect)))
            self.by_key[verdict.key] = replace(payment, effects=effects, may_repeat=False)

    def replied(self, job_id: int, reply: Reply) -> None:
        """A crash or a cancellation may yet keep the engine from hearing it."""
        if job_id in self.verdicts:
            self.replies[job_id] = reply

    def may_have_been_made(self, key: str) -> bool:
        payment = self.by_key.get(key)
        return payment is not None and not (payment.heard == "refusal" and payment.calls == 1)

    def is_open(self, key: str) -> bool:
        """Whether there can be cause to ask a person about it."""
        if not self.may_have_been_made(key):
            return False
        return self.by_key[key].heard != "success" or self.by_key[key].standing not in ("stands", "loop")

    def take(self, program: Program, family: Family, fact: Fact) -> None:
        instance = family.instances[fact.instance]
        graph = program.graphs[instance.flow_id]
        if type(fact) is Produced and instance.runs[fact.run].error:
            self.answered[fact.run] = None
        match fact:
            case JobEnded():
                self._end_call(family.jobs[fact.job])
            case Produced() | CallAnswered() | Failed() if self.ended and self.ended[0] == fact.run:
                (_, key, reply), self.ended = self.ended, None
                if isinstance(fact, CallAnswered) or isinstance(fact, Produced) == (reply == "success"):
                    self.by_key[key] = replace(self.by_key[key], heard=reply)
            case TaskOpened(task=task) if task.trip is None and not task.part:
                # A delegate's work has come back to its person.
                self._change(lambda each: each.runs[:1] == (task.run,), standing="unclear")
            case TaskClosed():
                self._note_answer(family, instance, fact)
            case Noted() if "operations" in fact.appended:
                place = place_of(run_and_callers(family, instance, fact.run))
                self._note_operation(fact.run, place, fact.appended["operations"])
            case Finished():
                if not self.targets:
                    self.finished = instance.runs[fact.run].activity, fact.status
                self.permits.pop(fact.run, None)
            case MovedBack():
                self.targets += (fact.target,)
            case Undone():
                self._undo(graph, instance, fact.runs)
            case MatchesFolded():
                self._hand_to_listeners(graph, instance, set(fact.runs))
            case Ended() if instance.parent:
                self._end_child(instance, instance.parent.run, has_completed=fact.status == "completed")
            case RoundEnded():
                self._change(
                    lambda each: fact.run in each.runs and each.heard is None and each.standing == "stands",
                    standing="loop",
                )
            case BatchPlanned():
                # An item that has left the list may have been replaced by a corrected one.
                planned = [item_of(fact.items, index) for index in range(len(fact.items))]
                self._change(
                    lambda each: fact.run in each.runs and not any(item in planned for item in each.lane),
                    standing="unclear",
                )
            case Retried():
                self._retry(graph.nodes[instance.runs[fact.run].activity], instance, fact.run)

    def _change(self, is_meant: Callable[[Payment], object], **changes: Any) -> None:
        """A payment that rework has undone waits for its repeat, whatever else happens."""
        for key, payment in self.by_key.items():
            if is_meant(payment) and not ("standing" in changes and payment.standing == "rework"):
                self.by_key[key] = replace(payment, **changes)

    def _hand_to_listeners(self, graph: Graph, instance: InstanceState, folded: set[int]) -> None:
        """A finished match leaves the state. From then on its payments fall when its LISTEN does."""
        for key, payment in self.by_key.items():
            if (at := next((at for at, each in enumerate(payment.runs) if each in folded), None)) is not None:
                run = instance.runs[payment.runs[at]]
                earlier = (each for node in repeaters(graph) for each in instance.runs_of(node.id))
                listener = max(each.id for each in earlier if each.id not in folded and descends(run, each))
                runs = (*payment.runs[:at], listener, *payment.runs[at + 1 :])
                self.by_key[key] = replace(payment, runs=runs)

    def _end_child(self, child: InstanceState, caller: int, *, has_completed: bool) -> None:
        if not has_completed:
            # Whether its payments are done over depends on what the run that called it does next.
            self._change(
                lambda each: caller in each.runs and each.children[each.runs.index(caller)] == child.key,
                standing="unclear",
                failed_under=caller,
            )
        elif any(run.status == "failed" or run.id in self.answered for run in child.runs.values()):
            self.answered[caller] = None
        # The ids of its runs would keep states apart that a search can merge.
        self.answered = {each: None for each in self.answered if each not in child.runs}
        for key, payment in self.by_key.items():
            runs = tuple(0 if each in child.runs else each for each in payment.runs)
            self.by_key[key] = replace(payment, runs=runs)

    def _end_call(self, job: Job) -> None:
        verdict, reply = self.verdicts.pop(job.id, None), self.replies.pop(job.id, None)
        self.ended = (job.run, verdict.key, reply) if verdict and reply else None
        if verdict:
            self.by_key[verdict.key] = replace(self.by_key[verdict.key], job=0)

    def _note_answer(self, family: Family, instance: InstanceState, closed: TaskClosed) -> None:
        task = family.tasks[closed.confirm_id]
        if (trip := task.trip) is None:
            self.question = Question("confirmed" if task.part else "")
        else:
            earlier, job = trip.earlier, trip.job
            # One password can be sealed in two ways.
            differs = bool(earlier and job and earlier.input != job.input and not family.secrets)
            self.question = Question(trip.reason, earlier.key if earlier else "", job, differs)
        if closed.by is not None and (shown := self.by_key.get(self.question.shown)) is not None:
            self._change(lambda each: each.work == shown.work, was_weighed=True)
        if closed.sent:
            self.answered.update((run.id, None) for _, run in run_and_callers(family, instance, task.run))

    def _note_operation(self, run_id: int, place: str, entry: dict[str, Any]) -> None:
        asked, self.question = self.question, Question()
        question = asked.reason
        if question == "confirmed":
            if entry.get("action") == "approve":
                self.permits.setdefault(run_id, []).append(question)
        elif question and entry["operation"] == "SEND":
            self._accept(place, asked)
        elif "target" not in entry and (question in _QUESTIONS or "variables" in entry):
            self.permits.setdefault(run_id, []).append(question if question in _QUESTIONS else "changed")

    def _accept(self, place: str, asked: Question) -> None:
        """A person has moved on without a call, so an earlier one that was open may now stand for it.

        Skipping a call says nothing of another work's payment, which stays as it was.
        """
        skipped = asked.waiting if asked.reason == "repeated_effect" else None
        if skipped is not None and skipped.part:
            place += f"/{skipped.name}"
        for key, payment in self.by_key.items():
            is_open = payment.heard != "success" or payment.standing in ("rework", "either")
            if is_open and f"{payment.work}/".startswith(f"{place}/"):
                differs = key == asked.shown and asked.differs
                self.by_key[key] = replace(
                    payment, standing="unclear", runs=(), round_of=None, was_shown=True, stands_in=differs
                )

    def _undo(self, graph: Graph, instance: InstanceState, run_ids: list[int]) -> None:
        targets, self.targets = self.targets, ()
        nodes = [graph.nodes[instance.runs[run_id].activity] for run_id in run_ids]
        move = self._kind_of_move(graph, targets, [instance.runs[run_id] for run_id in run_ids], nodes)
        self.is_looping |= move != "rework"
        fallen, runs = set(run_ids), instance.runs
        # If the target did not lead here, the round began at the first runs that fall.
        firsts = (runs[each].activity for each in run_ids if fallen.isdisjoint(runs[each].parents))
        heads = tuple(dict.fromkeys((*targets, *firsts)))
        dropped = any(
            runs[each].scope == each and node.opens_matches and fallen.isdisjoint(runs[each].parents)
            for each, node in zip(run_ids, nodes, strict=True)
            if node.id in targets and move != "loop"
        )
        for key, payment in self.by_key.items():
            standing: Standing | None = None
            if not fallen.isdisjoint(payment.groups):
                groups = tuple(each for each in payment.groups if each not in fallen)
                payment = self.by_key[key] = replace(payment, groups=groups)
            if not fallen.isdisjoint(payment.runs):
                standing = move
                last = max(at for at, run_id in enumerate(payment.runs) if run_id in fallen)
                payment = replace(
                    payment, runs=payment.runs[last + 1 :], children=payment.children[last + 1 :]
                )
                if dropped:
                    lane = tuple(each for each in payment.lane if each not in run_ids)
                    payment = replace(payment, lane=lane, has_left_match=True)
            elif payment.round_of and payment.round_of[0] == instance.key:
                standing = fate_of_round(graph, payment.round_of[1], nodes, move)
            if standing is not None:
                if payment.standing == "rework" or (payment.standing == "unclear" and standing != "rework"):
                    standing = payment.standing
                elif payment.standing == "either" and standing == "loop":
                    standing = "either"
                round_of = (instance.key, heads) if targets and standing != "rework" else None
                redone_from = (instance.key, targets) if targets and move == "rework" else payment.redone_from
                self.by_key[key] = replace(
                    payment, standing=standing, round_of=round_of, redone_from=redone_from
                )
        for run_id in run_ids:
            self.answered.pop(run_id, None)

    def _kind_of_move(
        self, graph: Graph, targets: tuple[str, ...], runs: list[Run], fallen: list[Node]
    ) -> Standing:
        if not targets:
            # A recall, a group that fails, or an activity that must start again with a late input.
            return "unclear" if self.is_looping else "rework"
        origin, status = self.finished
        if status != "completed":
            return "rework"
        undoes_outcome = any(run.id in self.answered or run.status == "failed" for run in runs)
        return kind_of_route(graph, origin, targets, fallen, undoes_outcome=undoes_outcome)

    def _retry(self, node: Node, instance: InstanceState, run_id: int) -> None:
        if node.kind == "CHAT":
            # The conversation may go on, or begin again.
            self._change(lambda each: run_id in each.runs and each.heard == "success", standing="unclear")
        elif node.definition.type == "SUBPROCESS":
            self._change(lambda each: each.failed_under == run_id, standing="rework", failed_under=0)
        elif node.start is not None:
            own = instance.key
            self._change(lambda each: each.round_of and each.round_of[0] == own, standing="unclear")
