"""Each bug is put into the real engine, and the invariant that it breaks must say so within 200 seeds."""

import pytest
from msgspec.structs import replace

from tests.sim.payment_stories import STORIES, plan_for
from tests.sim.support import plan_of
from trioflow.core.decision import Decision
from trioflow.core.flow import advance, back
from trioflow.core.flow import settle as settling
from trioflow.core.indexes.effect_inputs import InputIndex
from trioflow.core.kinds import groups
from trioflow.core.people import guards
from trioflow.core.state.facts.effects import EffectsUndone
from trioflow.core.state.facts.instances import ChildReleased
from trioflow.core.state.facts.routing import MovedBack
from trioflow.core.state.facts.runs import WritersChanged
from trioflow.core.state.facts.signals import SignalsGivenBack
from trioflow.core.state.family import InstanceState
from trioflow.core.state.ledger import Ledger
from trioflow.core.work import alternatives, effects, jobs, repeats, results
from trioflow.core.work import cancel as stopping
from trioflow.events.contract import FlowCompleted
from trioflow.runtime.actor import actor
from trioflow.runtime.actor.jobs import running_job, supervisor, worker
from trioflow.runtime.actor.journal import Journal
from trioflow.runtime.host import Host
from trioflow.runtime.services import streams
from trioflow.runtime.services.committer import Committer
from trioflow.sim.chaos.trial import run_trial
from trioflow.store.interface import StoreError

BUGS = []


def caught_by(invariant, flow):
    def register(plant):
        BUGS.append(pytest.param(plant, invariant, flow, id=f"{plant.__name__}-{flow}"))
        return plant

    return register


@caught_by("readers_get_the_log", "joins")
def publishing_before_the_commit(wrap):
    actors = {}

    async def run(real, self):
        actors[self.root] = self
        await real(self)

    async def commit(real, self, write, *rest):
        after = write.last_seq - write.events.count(b"\n")
        if write.events:
            actors[write.root].feed.publish(streams.Chunk(after, write.last_seq, write.events), False)
        return await real(self, write, *rest)

    wrap(actor.Actor, "run", run)
    wrap(Committer, "commit", commit)


@caught_by("readers_get_the_log", "joins")
def resending_a_whole_entry_on_reconnecting(wrap):
    wrap(streams.Chunk, "past", lambda real, self, seq: self)


@caught_by("nothing_lost", "part")
def acknowledging_a_failed_commit(wrap):
    async def commit(real, self, write, *rest):
        try:
            return await real(self, write, *rest)
        except StoreError:
            write.events = b""
            return True

    wrap(Committer, "commit", commit)


@caught_by("nothing_lost", "part")
def forgetting_idempotency_keys(wrap):
    wrap(Journal, "next_write", lambda real, self, decision, receipts: real(self, decision, type(receipts)()))


@caught_by("finished_stays_finished", "joins")
def accepting_a_stale_result(wrap):
    def finish(real, decision, command):
        wanted = decision.family.jobs
        real(decision, command if command.job in wanted else replace(command, job=next(iter(wanted), 0)))

    wrap(results, "finish_job", finish)


@caught_by("finished_stays_finished", "joins")
def restarting_a_job_that_is_under_way(wrap):
    def match(real, self):
        for job, _ in list(self.jobs.values()):
            if job.id in self._actor.decision.family.jobs:
                self.jobs.pop(job.id)[1].dismiss()
        real(self)

    wrap(supervisor.JobSupervisor, "match", match)


@caught_by("never_stuck", "joins")
def not_checking_a_join_again(wrap):
    seen = set()

    def judge(real, decision, instance, scope, node):
        arrivals, verdict = (instance.id, *scope.unread[node.id]), real(decision, instance, scope, node)
        if arrivals in seen:
            return verdict._replace(outcome="wait")
        seen.add(arrivals)
        return verdict

    def move(real, decision, instance):
        """The guard against deadlock would hide the bug."""
        if instance.scopes[0].unread and not instance.live and not instance.hold:
            return advance.advance(decision, instance)
        return real(decision, instance)

    wrap(advance, "judge", judge)
    wrap(settling, "_move", move)


@caught_by("never_stuck", "joins")
def parking_and_freeing_a_join_for_ever(wrap):
    wrap(
        advance,
        "judge",
        lambda real, *where: real(*where)._replace(outcome="stuck", problem="Stuck."),
    )
    wrap(advance, "_is_escalation_outdated", lambda real, *where: True)


@caught_by("never_stuck", "part")
def not_recovering_work_after_a_crash(wrap):
    async def recover(real, self):
        pass

    wrap(Host, "recover", recover)


@caught_by("join_starts_once", "joins")
def starting_a_join_at_its_first_arrival(wrap):
    wrap(advance, "judge", lambda real, *where: real(*where)._replace(outcome="start"))


@caught_by("join_starts_once", "joins")
def starting_a_stuck_join_unasked_once_a_person_has_answered_it(wrap):
    def judge(real, decision, instance, scope, node):
        verdict = real(decision, instance, scope, node)
        was_asked = any(each.startswith(f"intervene-{node.id}-") for each in decision.family.closed_tasks)
        is_skipped = any(run.jumped for run in instance.runs_of(node.id))
        return verdict._replace(outcome="start") if was_asked and not is_skipped else verdict

    wrap(advance, "judge", judge)


@caught_by("join_starts_once", "late_for_a_race")
def starting_a_join_again_for_a_late_arrival(wrap):
    def follow(real, decision, instance, scope):
        for target in scope.unread.keys() & scope.slots.keys():
            node, late = decision.graph(instance).nodes[target], scope.unread[target][0]
            if node.quorum:
                beside = advance.scope_for_arrival(decision, instance, scope, node)
                advance._begin(advance.start(decision, instance, beside, node, (late,)))
                return True
        return real(decision, instance, scope)

    wrap(advance, "_follow_route", follow)


@caught_by("replay_equals_live", "joins")
def changing_state_without_a_fact(wrap):
    def record(real, self, fact):
        real(self, fact)
        if isinstance(fact, WritersChanged):
            self.facts.pop()

    wrap(Decision, "record", record)


@caught_by("no_double_effect", "payment_retried")
def a_new_idempotency_key_for_each_attempt(wrap):
    wrap(
        running_job,
        "key_of",
        lambda real, decision, job: f"{real(decision, job)}{job.attempt}",
    )


@caught_by("no_double_effect", "joins")
def rerunning_interrupted_work_that_is_not_idempotent(wrap):
    def recover(real, decision, job_ids):
        for job in [decision.family.jobs[each] for each in job_ids if each in decision.family.jobs]:
            step = results.RunContext.at(decision, job.instance, job.run)
            decision.record(results.JobEnded(job.instance, job.id))
            jobs.issue(step, replace(job, attempt=job.attempt + 1))

    wrap(results, "recover", recover)


@caught_by("true_escalations", "reviews")
def going_back_once_too_often(wrap):
    wrap(back, "allowance", lambda real, *limit: real(*limit) + 1)


@caught_by("true_escalations", "joins")
def escalating_with_attempts_left(wrap):
    wrap(results, "has_attempts_left", lambda real, job, failure: False)


@caught_by("true_escalations", "joins")
def leaving_the_panel_out_of_an_escalation(wrap):
    wrap(guards, "GuardEscalation", lambda real, **fields: real(**fields | {"human_mode_ui_type": ""}))


@caught_by("one_final_event", "part")
def two_final_events(wrap):
    def conclude(real, decision, instance, result):
        real(decision, instance, result)
        decision.announce(instance, FlowCompleted(status="completed"))

    wrap(settling, "conclude", conclude)


@caught_by("no_password_shown", "reviews")
def storing_an_error_unmasked(wrap):
    wrap(Decision, "message", lambda real, self, text: text)


@caught_by("nothing_outlives", "family")
def leaving_work_behind_at_the_end(wrap):
    wrap(stopping, "_cancel_all", lambda real, decision, instance, why: None)


@caught_by("pause_holds", "joins")
def retrying_during_a_pause(wrap):
    wrap(InstanceState, "holds", lambda real, self, run_id: False)


@caught_by("no_engine_error", "joins")
def raising_on_a_result_that_nobody_wants(wrap):
    wrap(
        results,
        "finish_job",
        lambda real, decision, command: decision.family.jobs[command.job] and real(decision, command),
    )


@caught_by("no_crash_loop", "joins")
def not_counting_interruptions(wrap):
    wrap(results, "counted", lambda real, step, job: replace(job, attempt=job.attempt + 1))


@caught_by("follows_the_clock", "reviews")
def never_letting_time_run_backwards(wrap):
    wrap(
        actor,
        "decide",
        lambda real, decision, command, now_ms: real(decision, command, max(now_ms, decision.now_ms)),
    )


def _know_calls_by_position(wrap):
    """The guard would take each position for another tool, and ask, so that is taken out too."""
    wrap(jobs, "admit", lambda real, step, job: real(step, replace(job, work=job.work + job.part)))
    wrap(repeats, "left_behind", lambda real, *call: ())


@caught_by("no_double_effect", "agent_sent_back")
@caught_by("no_double_effect", "agent_sent_back_not_idempotent")
def knowing_an_undone_tool_call_by_its_place_in_the_conversation(wrap):
    _know_calls_by_position(wrap)


@caught_by("no_double_effect", "tool_called_again")
def knowing_a_doubtful_tool_call_by_its_place_in_the_conversation(wrap):
    _know_calls_by_position(wrap)


@caught_by("no_double_effect", "instalments_sent_back")
def forgetting_the_earlier_rounds_of_a_loop(wrap):
    wrap(
        effects,
        "undo",
        lambda real, decision, instance, runs, move: move == "loop" or real(decision, instance, runs, move),
    )


@caught_by("no_double_effect", "error_route_back")
@caught_by("no_double_effect", "error_route_back_not_idempotent")
def forgetting_a_call_whose_outcome_is_unknown(wrap):
    wrap(
        repeats,
        "_free",
        lambda real, *among: (each for each in real(*among) if each.outcome == "done"),
    )


@caught_by("no_double_effect", "redo_route")
def taking_every_backward_route_for_a_loop(wrap):
    wrap(back, "_kind_of", lambda real, *move: real(*move).replace("unknown", "loop"))


@caught_by("no_double_effect", "total_sent_back")
def paying_a_changed_amount_unasked(wrap):
    wrap(repeats, "_questioned", lambda real, *call: [])


@caught_by("no_double_effect", "another_tool")
def taking_another_tool_for_another_job(wrap):
    wrap(repeats, "left_behind", lambda real, *call: ())


@caught_by("no_double_effect", "payment_skipped")
def counting_on_a_payment_that_can_still_be_reached(wrap):
    wrap(alternatives, "_surely_reached", lambda real, graph: {node: node.onward for node in real(graph)})


@caught_by("no_double_effect", "fallback")
def taking_a_call_with_no_reply_for_unmade(wrap):
    wrap(alternatives, "_follows_success", lambda real, origin, later: True)


@caught_by("no_double_effect", "fallback_from_a_group")
def taking_every_error_route_for_compensation(wrap):
    wrap(alternatives, "_is_compensated", lambda real, origin: origin.run.status == "failed")


@caught_by("no_double_effect", "fallback_after_rework")
def forgetting_a_payment_whose_repeat_failed(wrap):
    wrap(
        alternatives,
        "_is_replaced",
        lambda real, callers, work, earlier: (
            real(callers, work, earlier) and (earlier.outcome == "unknown" or earlier.redone_from)
        ),
    )


@caught_by("no_double_effect", "fallback_after_a_race")
def counting_on_a_late_branch_to_repeat_a_payment(wrap):
    wrap(
        alternatives,
        "_is_sure_to_come",
        lambda real, ctx, path: real(ctx, path) or len(ctx.instance.live_runs()) > 1,
    )


@caught_by("no_double_effect", "notice_skipped")
def letting_a_skipped_notice_settle_a_payment(wrap):
    wrap(repeats, "is_same_work", lambda real, earlier, work: True)
    wrap(repeats, "EffectAccepted", lambda real, *accepted: real(*accepted[:-1]))


@caught_by("no_double_effect", "item_skipped")
def giving_up_the_key_of_a_payment_that_stands_in(wrap):
    wrap(repeats, "EffectAccepted", lambda real, *accepted: real(*accepted[:-1]))


@caught_by("no_double_effect", "round_lost")
def giving_a_loops_next_child_a_doubtful_key(wrap):
    wrap(stopping, "ChildReleased", lambda real, *released: real(*released[:-1]))


@caught_by("no_double_effect", "failure_in_a_child")
def overlooking_a_failure_in_a_child(wrap):
    wrap(
        ChildReleased,
        "apply",
        lambda real, self, family, parent: real(self, family, parent) or _forget(parent),
    )


def _forget(instance):
    for run in instance.runs.values():
        run.recovered = False


@caught_by("no_double_effect", "match_sent_back")
def keeping_a_dropped_matchs_payment_from_the_next(wrap):
    wrap(Ledger, "leave_match", lambda real, *effect: None)


@caught_by("no_double_effect", "instalment_lost")
def giving_the_next_instalment_a_doubtful_key(wrap):
    wrap(EffectsUndone, "apply", lambda real, self, *state: real(replace(self, ends_round=False), *state))


@caught_by("retry_starts_afresh", "group_retried")
def keeping_the_updates_of_a_failed_attempt(wrap):
    wrap(groups, "reverse_attempt", lambda real, group: None)


@caught_by("no_double_effect", "password_corrected")
def comparing_inputs_with_their_passwords_masked(wrap):
    wrap(InputIndex, "fingerprint", lambda real, self, given: real(self, self._secrets.mask(given)))


@caught_by("no_double_effect", "retried_without_a_reply")
def taking_only_a_time_out_for_an_unknown_outcome(wrap):
    wrap(
        worker,
        "failure_of",
        lambda real, error: replace(real(error), outcome_unknown=isinstance(error, TimeoutError)),
    )


@caught_by("no_double_effect", "skill_restored")
def judging_a_skill_by_when_it_was_missing(wrap):
    wrap(jobs, "with_present_traits", lambda real, step, job: job)


@caught_by("conflicts_are_asked", "conflict_after_a_loop")
def forgetting_all_writers_on_a_move_back(wrap):
    wrap(
        MovedBack,
        "apply",
        lambda real, self, family, instance: real(self, family, instance) or instance.writers.clear(),
    )


@caught_by("signals_come_again", "matches_sent_back")
def dropping_the_signals_of_undone_matches(wrap):
    wrap(
        SignalsGivenBack,
        "apply",
        lambda real, self, family, instance: real(self, family, instance) or family.given_back.clear(),
    )


@caught_by("no_double_effect", "instalments_sent_back")
def giving_every_round_the_first_rounds_key(wrap):
    wrap(back, "_kind_of", lambda real, *move: "rework")
    wrap(InputIndex, "fingerprint", lambda real, self, given: b"")


@caught_by("true_escalations", "instalments_sent_back")
def asking_about_every_round_of_a_loop(wrap):
    wrap(back, "_kind_of", lambda real, *move: real(*move).replace("loop", "unknown"))


@pytest.mark.parametrize(("plant", "invariant", "flow"), BUGS)
def test_a_planted_bug_is_caught(monkeypatch, plant, invariant, flow):
    def wrap(owner, name, bug):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments, **keywords: bug(real, *arguments, **keywords))

    plan = plan_for(flow) if flow in STORIES else plan_of(flow)
    plant(wrap)
    trials = (run_trial(plan, seed) for seed in range(200))
    failed = next((each for each in trials if each.violation and each.violation.invariant == invariant), None)
    assert failed is not None
    monkeypatch.undo()
    assert run_trial(plan, failed.seed).violation is None
