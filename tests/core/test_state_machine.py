"""Random operations, valid or not, with signals and restarts, on random flows."""

import queue
import threading

import trio
import trio.testing
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import trioflow
from tests.core.random_flows import ANYTHING, Builder, blocks
from tests.support import assert_well_formed, started
from trioflow.core.state.log import replay

INDEX = st.integers(0, 11)
OPERATIONS = [
    "SEND", "PAUSE", "RESUME", "SPECIAL_SEND", "RETURN", "WITHDRAW",
    "DELEGATE_H2H", "DELEGATE_H2T", "INTERVENE_EXCEPTION",
]  # fmt: skip


def pick(options, index):
    return options[index % len(options)] if options else None


class Machine(RuleBasedStateMachine):
    """The engine runs in a thread of its own, on a clock that only `wait` moves."""

    def __init__(self):
        super().__init__()
        self.clock, self.thread = trio.testing.MockClock(), None

    @initialize(block=blocks(ANYTHING))
    def open(self, block):
        ready = queue.Queue()

        async def serve():
            async with started(*Builder().flows(block, {"maxGlobalBackward": 6})) as (self.run, _):
                with trio.CancelScope() as self.scope:
                    ready.put(trio.lowlevel.current_trio_token())
                    await trio.sleep_forever()

        self.thread = threading.Thread(target=lambda: trio.run(serve, clock=self.clock), daemon=True)
        self.thread.start()
        self.token = ready.get(timeout=30)

    def call(self, function, *arguments, **keywords):
        return trio.from_thread.run(lambda: function(*arguments, **keywords), trio_token=self.token)

    def teardown(self):
        if self.thread is not None:
            trio.from_thread.run_sync(self.scope.cancel, trio_token=self.token)
            self.thread.join()

    def state(self):
        return self.call(self.run.state)

    def attempt(self, operation, on=None, **arguments):
        """The refusal, if there is one."""
        before, lab = self.state(), self.run.lab
        try:
            self.call(lab.engine.instance(on or self.run.id).operate, operation, **arguments)
            self.call(lab.settle)
        except trioflow.Refused as refusal:
            assert self.state() == before
            return refusal
        return None

    @rule(which=INDEX, how=INDEX, detail=INDEX)
    def use_an_offered_operation(self, which, how, detail):
        if (task := pick(self.state().tasks, which)) is None:
            return
        name = pick([each for each in task.available_operations if each != "TERMINATE"] + ["SEND"] * 2, how)
        if task.escalation is not None:
            self.answer_escalation(task, name, detail)
            return
        action = {"action": pick(task.config["actions"], detail)}
        arguments = {
            "SEND": action,
            "SPECIAL_SEND": action | {"target": pick(task.config["specialTargets"], detail)},
            "RETURN": {"target": pick(task.return_targets, detail)},
            "DELEGATE_H2H": {"to": "role:other"},
        }.get(name, {})
        assert self.attempt(name, task.process_inst_id, confirm_id=task.confirm_id, **arguments) is None

    def answer_escalation(self, task, name, detail):
        """An answer that would only trip the guard again is refused, but some answer must work."""
        targets = {
            "SEND": task.escalation.send_targets,
            "INTERVENE_EXCEPTION": task.escalation.intervene_targets,
        }
        refusal = self.attempt(
            name, confirm_id=task.confirm_id, target=pick([None, *targets.get(name, [])], detail)
        )
        if refusal is not None:
            assert refusal.code == "would_trip_again"
            answers = [("RESUME", None), ("SEND", None), *(("SEND", each) for each in targets["SEND"])]
            assert any(not self.attempt(each, confirm_id=task.confirm_id, target=to) for each, to in answers)

    @rule(which=INDEX, name=st.sampled_from(OPERATIONS), target_index=st.none() | INDEX)
    def try_any_operation_on_any_task_there_ever_was(self, which, name, target_index):
        event = pick(self.call(self.run.log, "human_confirm", "guard_escalation"), which)
        targets = [each.activity_id for each in self.call(self.run.log, "flow_step")]
        target = None if target_index is None else pick(targets, target_index * 5)
        self.attempt(name, confirm_id=event and event.confirm_id, target=target)

    @rule(which=INDEX)
    def recall(self, which):
        if sent := pick(self.state().recallable, which):
            assert self.attempt("WITHDRAW", confirm_id=sent.confirm_id, recall=True) is None

    @rule()
    def resume(self):
        offered = "RESUME" in self.state().available_operations
        assert (self.attempt("RESUME") is None) == offered

    @rule()
    def signal(self):
        if self.state().ended_at is None:
            try:
                self.call(self.run.signal, "ping")
            except trioflow.InvalidInput as refusal:
                assert "waits for no signal" in str(refusal)

    @rule()
    def wait(self):
        trio.from_thread.run_sync(self.clock.jump, 2, trio_token=self.token)
        self.call(self.run.lab.settle)

    @rule()
    def restart(self):
        self.call(self.run.lab.crash)

    @invariant()
    def it_is_never_stuck_and_its_log_replays_to_its_state(self):
        engine, state = self.run.lab.engine, self.state()
        family = self.call(engine.host.inspect, self.run.id, lambda decision: decision.family)
        assert family == replay(None, self.call(engine.store.load, self.run.id, whole_log=True).facts)
        assert len(self.call(engine.tasks, limit=1000).items) == len(state.tasks)
        if state.ended_at is None:
            is_paused = state.paused_reason == "OPERATOR" and any(
                each.paused_by for each in family.instances.values()
            )
            assert is_paused or family.jobs or family.timers or family.tasks or family.subscriptions
            assert state.paused_reason in (None, "OPERATOR") or state.tasks
        else:
            assert not (family.jobs or family.timers or family.tasks or family.subscriptions)
            assert_well_formed(self.call(self.run.log))


Machine.TestCase.settings = settings(max_examples=100, stateful_step_count=40)
TestRandomOperations = Machine.TestCase
