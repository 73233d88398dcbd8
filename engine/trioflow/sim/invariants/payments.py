"""Which payments a case intends, judged by what its people, routes and models are seen to do.

Any call that changes the world counts as a payment. A bank that honours idempotency keys should make each
intended one exactly once, unless a person was asked. So the engine's keys are only ever judged here, and its
own ledger is never read.

A call is taken to repeat an earlier payment only where the manual says that it does. Where the facts leave
room for two readings, the earlier payment is `unclear`, and both its key and a new one are accepted.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from trioflow.core.state.facts import Fact, run_and_callers
from trioflow.core.state.facts.conversations import CallAnswered
from trioflow.core.state.facts.instances import Ended
from trioflow.core.state.facts.routing import Finished, MatchesFolded, MovedBack, Undone
from trioflow.core.state.facts.runs import Failed, Noted, Produced, Retried
from trioflow.core.state.facts.work import BatchPlanned, JobEnded, TaskClosed, TaskOpened
from trioflow.core.state.family import Family, InstanceState
from trioflow.core.state.jobs import Job
from trioflow.core.state.ledger import WITHIN_FAMILY
from trioflow.core.state.lineage import descends
from trioflow.core.state.runs import Run
from trioflow.definition.graph import Graph, Node, Program
from trioflow.sim.invariants.passes import can_be_skipped, repeaters

Reply = Literal["success", "refusal"]
Standing = Literal["stands", "rework", "loop", "either", "unclear"]
"""What has undone the run that made a payment. `either` is a route that may mean rework or a next round."""
WATCHED = (
    JobEnded, Produced, CallAnswered, Failed, Finished, MovedBack,
    Undone, Retried, Ended, TaskOpened, TaskClosed, Noted, BatchPlanned, MatchesFolded,
)  # fmt: skip
_QUESTIONS = ("repeated_effect", "outcome_unknown")


class Payment(Struct, frozen=True):
    """All the calls that were given one key."""

    work: str
    """The activities, from the root's down, and what was called."""
    lane: tuple[Any, ...]
    """The EACH items and the passes that it lies in. Work in another lane is another's payment."""
    input: Any
    runs: tuple[int, ...]
    """The run that last called, and the runs whose child it is in, as far as those stand."""
    children: tuple[int, ...]
    """For each of those runs, the key of its child that the call lay in, or 0."""
    part: str
    """Which of an agent's tool calls it was."""
    job: int = 0
    """The call under way."""
    calls: int = 0
    effects: tuple[str, ...] = ()
    """What the bank has done under this key."""
    heard: Reply | None = None
    """What the engine took in as the latest call's reply."""
    standing: Standing = "stands"
    round_of: tuple[int, tuple[str, ...]] | None = None
    """The instance and the first activities of the loop in whose earlier round it was made."""
    failed_under: int = 0
    """The run whose child failed after making it."""
    was_shown: bool = False
    """A person has since been asked about this work."""
    was_weighed: bool = False
    """A person has since been shown a call of this work, perhaps beside one of another."""
    may_repeat: bool = False
    """A person who knew of the doubt has had it made again."""
    is_outside: bool = True
    """It is a call out of the family, and the flow does not deny that it is an effect."""
    redone_from: tuple[int, tuple[str, ...]] | None = None
    """The instance and the activities to which rework went back."""


class Verdict(Struct, frozen=True):
    """What would be wrong if a call reached the bank."""

    key: str
    done_before: dict[str, str]
    """For each effect that must not happen again, why that would be twice."""
    never: str | None
    """Why it would never be paid, if the bank goes by the key."""
    in_place_of: str | None = None
    """The work of another payment, which it may replace although nobody was asked."""


class Payments(Struct):
    """It is told each fact just before the state takes it in. It is plain data, so a search can copy it."""

    by_key: dict[str, Payment] = {}
    verdicts: dict[int, Verdict] = {}
    """By job."""
    replies: dict[int, Reply] = {}
    permits: dict[int, list[str]] = {}
    """By run, the kinds of answer that people have given and that no call has used yet."""
    answered: dict[int, None] = {}
    """The runs in which a person has answered a task."""
    # These last only from one fact to a later one of the same decision.
    ended: tuple[int, str, Reply] | None = None
    finished: tuple[str, str] = ("", "")
    targets: tuple[str, ...] = ()
    is_looping: bool = False
    question: str = ""

    def copy(self) -> "Payments":
        permits = {run: list(kinds) for run, kinds in self.permits.items()}
        return Payments(
            dict(self.by_key), dict(self.verdicts), dict(self.replies), permits, dict(self.answered)
        )

    def end_decision(self) -> None:
        self.ended, self.finished, self.targets, self.is_looping, self.question = (
            None,
            ("", ""),
            (),
            False,
            "",
        )

    def call(
        self, program: Program, family: Family, job: Job, key: str, given: Any, *, is_real: bool = True
    ) -> None:
        """`given` is the true input, in a form that is equal whenever that is.

        `is_real` is false for an invented skill that pays although the real one never reads its key.
        """
        chain = run_and_callers(family, family.instances[job.instance], job.run)
        work = _place(chain) + (f"/{job.name}" if job.part else "")
        runs, children = tuple(run.id for _, run in chain), (0, *(each.key for each, _ in chain[:-1]))
        now = Payment(work, tuple(_lanes(program, chain)), given, runs, children, job.part, job.id, calls=1)
        now = replace(now, is_outside=is_real and job.effect is not False and job.kind != WITHIN_FAMILY)
        permit = next((self.permits[run].pop() for run in now.runs if self.permits.get(run)), None)
        self.permits = {run: kinds for run, kinds in self.permits.items() if kinds}
        if (earlier := self.by_key.get(key)) is None:
            # A payment that a person is being asked to repeat is spoken for by that call.
            asked = {task.trip.job.key for task in family.tasks.values() if task.trip and task.trip.job}
            others = [payment for each, payment in self.by_key.items() if each not in asked]
            replaced = (
                each.work for each in others if not permit and _may_replace(program, chain, now, each)
            )
            verdict = Verdict(key, _left_open(now, others, permit), None, next(replaced, None))
        else:
            may_repeat = earlier.may_repeat or permit in (*_QUESTIONS, "confirmed")
            now = replace(now, calls=earlier.calls + 1, effects=earlier.effects, may_repeat=may_repeat)
            twice = "an earlier call with this key had already made it"
            done = {} if may_repeat else dict.fromkeys(earlier.effects, twice)
            verdict = Verdict(key, done, _not_the_same(earlier, now))
        if permit:
            self._change(lambda each: each.work == work, was_shown=True)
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
                place = _place(run_and_callers(family, instance, fact.run))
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
            case Ended() if instance.parent and fact.status != "completed":
                self._fail_child(instance, instance.parent.run)
            case BatchPlanned():
                # An item that has left the list may have been replaced by a corrected one.
                planned = [_item(fact.items, index) for index in range(len(fact.items))]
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

    def _fail_child(self, child: InstanceState, caller: int) -> None:
        """Whether its payments are done over depends on what the run that called it does next."""
        self._change(
            lambda each: caller in each.runs and each.children[each.runs.index(caller)] == child.key,
            standing="unclear",
            failed_under=caller,
        )

    def _end_call(self, job: Job) -> None:
        verdict, reply = self.verdicts.pop(job.id, None), self.replies.pop(job.id, None)
        self.ended = (job.run, verdict.key, reply) if verdict and reply else None
        if verdict:
            self.by_key[verdict.key] = replace(self.by_key[verdict.key], job=0)

    def _note_answer(self, family: Family, instance: InstanceState, closed: TaskClosed) -> None:
        task = family.tasks[closed.confirm_id]
        self.question = task.trip.reason if task.trip else "confirmed" if task.part else ""
        if closed.by is not None and task.trip is not None and task.trip.earlier is not None:
            shown = self.by_key.get(task.trip.earlier.key)
            place = _place(run_and_callers(family, instance, task.run))
            if shown is not None:
                self._change(lambda each: each.work == shown.work, was_weighed=True)
            if shown is not None and not f"{shown.work}/".startswith(f"{place}/"):
                # It was made on another route, and may now stand for this call or be replaced by it.
                self.by_key[task.trip.earlier.key] = replace(
                    shown, standing="unclear", was_shown=True, was_weighed=True
                )
        if closed.sent:
            self.answered.update((run.id, None) for _, run in run_and_callers(family, instance, task.run))

    def _note_operation(self, run_id: int, place: str, entry: dict[str, Any]) -> None:
        question, self.question = self.question, ""
        if question == "confirmed":
            if entry.get("action") == "approve":
                self.permits.setdefault(run_id, []).append(question)
        elif question and entry["operation"] == "SEND":
            self._accept(place)
        elif "target" not in entry and (question in _QUESTIONS or "variables" in entry):
            self.permits.setdefault(run_id, []).append(question if question in _QUESTIONS else "changed")

    def _accept(self, place: str) -> None:
        """A person has moved on without a call, so any earlier one that was open may now stand for it."""
        for key, payment in self.by_key.items():
            is_open = payment.heard != "success" or payment.standing in ("rework", "either")
            if is_open and f"{payment.work}/".startswith(f"{place}/"):
                self.by_key[key] = replace(
                    payment, standing="unclear", runs=(), round_of=None, was_shown=True
                )

    def _undo(self, graph: Graph, instance: InstanceState, run_ids: list[int]) -> None:
        targets, self.targets = self.targets, ()
        nodes = [graph.nodes[instance.runs[run_id].activity] for run_id in run_ids]
        move = self._kind_of_move(graph, targets, [instance.runs[run_id] for run_id in run_ids], nodes)
        self.is_looping |= move != "rework"
        fallen = set(run_ids)
        for key, payment in self.by_key.items():
            standing: Standing | None = None
            if not fallen.isdisjoint(payment.runs):
                standing = move
                last = max(at for at, run_id in enumerate(payment.runs) if run_id in fallen)
                payment = replace(
                    payment, runs=payment.runs[last + 1 :], children=payment.children[last + 1 :]
                )
            elif payment.round_of and payment.round_of[0] == instance.key:
                standing = _fate_of_round(graph, payment.round_of[1], nodes, move)
            if standing is not None:
                if payment.standing == "rework" or (payment.standing == "unclear" and standing != "rework"):
                    standing = payment.standing
                elif payment.standing == "either" and standing == "loop":
                    standing = "either"
                round_of = (instance.key, targets) if targets and standing != "rework" else None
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
        said = {
            edge.rework for edge in graph.nodes[origin].routes if edge.backward and edge.target.id in targets
        }
        if len(said) > 1:
            return "unclear"
        if None in said:
            if any(run.id in self.answered or run.status == "failed" for run in runs):
                return "either"
            # A delegate's answer or a withdrawal may count as a person's too.
            return "unclear" if any(node in graph.may_ask or node.config.tools for node in fallen) else "loop"
        return "rework" if True in said else "loop"

    def _retry(self, node: Node, instance: InstanceState, run_id: int) -> None:
        if node.kind == "CHAT":
            # The conversation may go on, or begin again.
            self._change(lambda each: run_id in each.runs and each.heard == "success", standing="unclear")
        elif node.definition.type == "SUBPROCESS":
            self._change(lambda each: each.failed_under == run_id, standing="rework", failed_under=0)
        elif node.start is not None:
            own = instance.key
            self._change(lambda each: each.round_of and each.round_of[0] == own, standing="unclear")


def _left_open(now: Payment, others: Iterable[Payment], permit: str | None) -> dict[str, str]:
    """The effects that a call with a new key would repeat."""
    repeated: dict[str, str] = {}
    for earlier in others:
        if (earlier.work, earlier.lane) != (now.work, now.lane) or earlier.job or permit == "repeated_effect":
            continue
        is_replaced = earlier.standing in ("rework", "loop", "either")
        is_own = earlier.standing == "stands" and earlier.runs[0] == now.runs[0]
        is_own = is_own and not _are_side_by_side(earlier.part, now.part)
        is_in_doubt = earlier.heard is None and (is_replaced or is_own)
        why = "whose outcome is unknown" if is_in_doubt else "that going back undid"
        may_ask = not (permit or earlier.was_shown)
        if earlier.standing in ("loop", "either") and not may_ask:
            continue  # A person has said that this is the next round's.
        if earlier.input == now.input and (is_in_doubt or earlier.standing == "rework"):
            problem = f"it has the input of an earlier call {why}, and was given a new key"
        elif may_ask and (is_in_doubt or earlier.standing == "rework"):
            problem = f"its input differs from that of an earlier call {why}, and nobody was asked"
        elif may_ask and earlier.standing == "either":
            problem = "a backward route without `rework` undid an earlier call, and nobody was asked"
        else:
            continue
        repeated |= dict.fromkeys(earlier.effects, problem)
    return repeated


def _may_replace(
    program: Program, chain: list[tuple[InstanceState, Run]], now: Payment, earlier: Payment
) -> bool:
    """Whether the call is plainly one that the case could be making in place of another work's."""
    is_open = earlier.effects and not (earlier.job or earlier.was_shown or earlier.was_weighed)
    if not (is_open and earlier.is_outside and now.is_outside) or earlier.lane != now.lane:
        return False
    if earlier.work == now.work:
        return False
    if earlier.standing == "stands":
        is_next_turn = earlier.runs[0] == now.runs[0] and not _are_side_by_side(earlier.part, now.part)
        return is_next_turn and earlier.heard is None
    if earlier.standing != "rework" or earlier.redone_from is None:
        return False
    key, targets = earlier.redone_from
    for depth, (instance, run) in enumerate(reversed(chain)):
        if instance.key == key:
            graph = program.graphs[instance.flow_id]
            node, other = graph.nodes[run.activity], graph.nodes[earlier.work.split("/")[depth]]
            if any(graph.nodes[each].onward & node.bit for each in targets) and not repeaters(graph):
                return (
                    node.kind == "CHAT" and bool(now.part)
                    if node is other
                    else can_be_skipped(graph, instance, other)
                )
    return False


def _not_the_same(earlier: Payment, now: Payment) -> str | None:
    """Why a call must not have been given an earlier payment's key."""
    if earlier.heard == "refusal" and earlier.calls == 1:
        return "it was given the key of a call that was refused, which a service may refuse again"
    if not earlier.effects:
        return None
    if earlier.input != now.input:
        return "it was given the key of an earlier call with another input"
    if earlier.standing == "loop":
        return "it was given the key of a call in the loop's last round"
    if earlier.job or (earlier.heard == "success" and earlier.standing in ("stands", "either")):
        return "it was given the key of an earlier call that it does not replace"
    return None


def _are_side_by_side(part: str, other: str) -> bool:
    """Two tool calls of one turn. A model that asks for the same twice at once means both."""
    return part != other and part.partition(".")[0] == other.partition(".")[0]


def _fate_of_round(
    graph: Graph, heads: tuple[str, ...], fallen: list[Node], move: Standing
) -> Standing | None:
    """A loop's earlier rounds fall with what came before the loop, and not with its present round."""
    loop = [graph.nodes[head] for head in heads]
    earlier = [node for node in fallen if any(_comes_before(node, head) for head in loop)]
    if not earlier:
        return None
    is_plain = not repeaters(graph) and all(head in fallen for head in loop)
    return move if is_plain and move != "either" else "unclear"


def _comes_before(node: Node, later: Node) -> bool:
    return node.leads_to(later) or (later.group is not None and _comes_before(node, later.group))


def _place(chain: list[tuple[InstanceState, Run]]) -> str:
    return "/".join(run.activity for _, run in reversed(chain))


def _item(items: list[Any], index: int) -> tuple[Any, int]:
    return items[index], items[:index].count(items[index])


def _lanes(program: Program, chain: list[tuple[InstanceState, Run]]) -> Iterator[Any]:
    child = None
    for instance, run in chain:
        for node in repeaters(program.graphs[instance.flow_id]):
            yield from (each.id for each in instance.runs_of(node.id) if descends(run, each))
        if child is not None and child.parent is not None and run.batch is not None and run.batch.items:
            yield _item(run.batch.items, int(child.parent.part))
        child = instance
