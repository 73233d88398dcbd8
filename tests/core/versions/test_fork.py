from random import Random

import pytest
import trio

import trioflow
from tests.core.explored_flows import Undelegated, explorer_of, larger_flows
from tests.support import assert_well_formed, child, event, flow, gives, human, reason, sets, started, work
from trioflow.core.commands import ForkPoint, Start
from trioflow.core.decide import decide
from trioflow.core.state.callers import ADMIN
from trioflow.core.state.log import replay
from trioflow.core.versions.fork import open_fork, read_original
from trioflow.errors import Refused
from trioflow.runtime.services.retention import prune
from trioflow.sim.verify import Budget
from trioflow.sim.verify.moves import moves_in
from trioflow.sim.verify.transitions import Transition


async def fork_of(run, *arguments):
    made = await run.instance().fork(*arguments)
    return type(run)(run.lab, made.id)


@pytest.mark.parametrize(("answer", "payments"), [("SEND", 1), ("RESUME", 2)])
async def test_a_fork_of_a_finished_instance_asks_before_it_pays(autojump_clock, answer, payments):
    activities = {"pay": sets("total", 1, "add"), "end": gives("{{ outputs.a }} {{ total }} {{ note }}")}
    variables = {"total": {"default": 0}, "note": {"default": "old"}}
    async with started(flow("start > a > pay > end", activities, variables=variables)) as (run, calls):
        assert await run.result() == "a 1 old"
        fork = await fork_of(run, "pay", {"note": "new"})
        await run.lab.crash()
        assert (await reason(fork, "pay"), calls.names) == ("repeated_effect", ["a", "pay"])
        await fork.answer("pay", answer)
        assert (await fork.result(), await run.result()) == ("a 1 new", "a 1 old")
        assert len(calls.keys("pay")) == len(set(calls.keys("pay"))) == payments
        assert (await fork.history("a"))["output"] == "a"
        assert_well_formed(await fork.log())


async def test_a_fork_has_its_own_tasks_and_asks_if_it_goes_back(autojump_clock):
    main = flow("start > side, pay; pay > ask > end; side > end", {"side": human(), "ask": human()})
    async with started(main) as (run, calls):
        await run.task("ask")
        before, fork = await run.state(), await fork_of(run, "ask")
        tasks = (await run.lab.engine.tasks()).items
        assert len({task.confirm_id for task in tasks}) == 4
        await fork.answer("ask", "RETURN", target="pay")
        assert (await reason(fork, "pay"), calls.names) == ("repeated_effect", ["pay"])
        assert await run.state() == before


async def test_the_payments_of_children_are_asked_about_and_passwords_stay_hidden(autojump_clock):
    activities = {"each": child("EACH", items=[1, 2]), "pay": work(value="{{ pin }}")}
    main = flow("start > each > pay > end", activities, variables={"pin": {"type": "password"}})
    inner = flow("start > bill > end", id="child")
    async with started(main, inner, variables={"pin": "hunter22-long"}) as (run, calls):
        await run.result()
        fork = await fork_of(run, "each", {"pin": "another-secret"})
        for activity in ("bill", "bill", "pay"):
            await run.lab.settle()
            task = (await fork.state()).tasks[0]
            assert (task.activity_id, task.escalation.reason_code) == (activity, "repeated_effect")
            await fork.operate("SEND", confirm_id=task.confirm_id)
        await fork.result()
        assert calls.names == ["bill", "bill", "pay"]
        shown = repr([await fork.log(), await fork.state(), await fork.history("pay")])
        assert "hunter22" not in shown and "another-secret" not in shown


@pytest.mark.parametrize("activity", ["start", "emit", "wait"])
async def test_a_fork_and_its_own_fork_get_the_signal_that_was_kept(autojump_clock, activity):
    activities = {"emit": event("EMIT", event="go"), "wait": event("WAIT", event="go")}
    async with started(flow("start > emit > wait > pay > end", activities)) as (run, calls):
        await run.result()
        first = await fork_of(run, activity)
        second = await fork_of(first, activity)
        assert await reason(first, "pay") == await reason(second, "pay") == "repeated_effect"
        assert calls.names == ["pay"]


async def test_what_cannot_be_forked(autojump_clock):
    async with started(flow("start > ask > pay > end", {"ask": human(), "pay": work(seconds=99)})) as (
        run,
        _,
    ):
        with pytest.raises(trioflow.Conflict, match="has not started"):
            await fork_of(run, "pay")
        with pytest.raises(trioflow.InvalidInput, match="from"):
            await fork_of(run, "nope")
        with pytest.raises(trioflow.InvalidInput, match="nope"):
            await fork_of(run, "ask", {"nope": 1})
        assert len((await run.lab.engine.instances()).items) == 1
        await run.answer("ask")
        await run.result()  # No refused fork has left it with a question.


def play(decision, random, entries, check=lambda decision: None):
    """Random moves until the end, with each one's facts added to `entries`."""
    events = []
    for _ in range(500):
        step = Transition(None, None, None, decision)
        entries.append(step.entry)
        events += step.events
        check(decision)
        if step.has_ended:
            return events
        moves = list(moves_in(decision, Undelegated()))
        free = [each for each in moves if not each.cost]
        move = random.choice(free if free and random.random() < 0.85 else moves)
        try:
            decide(decision, move.command, move.at_ms)
        except Refused:
            assert move.may_be_refused
    raise AssertionError("It does not end.")


def test_random_runs_are_forked_from_every_activity():
    forks = guarded = 0
    for seed in range(25):
        random, (flows, _) = Random(seed), larger_flows(seed)
        try:
            [opening] = explorer_of(flows, Budget()).follow([])
        except trioflow.DefinitionError:
            continue  # Some seeds give a join that no path can satisfy.
        first, entries = opening.after, [opening.entry]
        play(first, random, entries)
        program, services, provided = first.program, first.services, first.provided
        for activity in program.root.nodes:
            try:
                original = read_original(entries, program.root, activity)
            except trioflow.Conflict:
                continue
            start = Start(ADMIN, "fork", "main", program.version, {}, fork=ForkPoint("case", activity))
            fork = open_fork(program, start, entries, original, [], services, provided, first.now_ms)
            made = original.relative.family.ledger.effects
            works, asked, log = {each.work for each in made.values()}, set(), []

            def check(decision, made=made, works=works, asked=asked):
                family = decision.family
                assert all("fork" in each for each in family.tasks)
                asked.update(
                    each.trip.job.work for each in family.tasks.values() if each.trip and each.trip.job
                )
                for job in family.jobs.values():
                    assert job.key not in made
                    is_new_pass = any(
                        each.work == job.work and not each.questioned_in
                        for each in family.ledger.effects.values()
                        if each.key in made
                    )
                    assert job.work not in works or job.work in asked or is_new_pass

            assert_well_formed(play(fork, random, log, check))
            assert replay(None, log) == fork.family
            forks, guarded = forks + 1, guarded + bool(asked & works)
    assert forks > 100 and guarded > 10, (forks, guarded)


async def test_a_fork_keeps_its_files_when_the_original_is_pruned(autojump_clock):
    async def write(ctx):
        await ctx.write_file("report.txt", b"report")

    async def read(ctx, links):
        return [(await ctx.read_file(link)).decode() for link in links]

    activities = {
        "enter": human(fields={"scan": {"type": "file"}}),
        "write": work(skill="write"),
        "ask": human(),
        "read": work(skill="read", links=["{{ outputs.enter.data.scan[0] }}", "report.txt"]),
        "end": gives("{{ outputs.read }}"),
    }
    main = flow("start > enter > write > ask > read > end", activities)
    async with started(main, skills={"write": write, "read": read}) as (run, _):
        engine = run.lab.engine
        await run.answer("enter", data={"scan": [await engine.files.upload("scan.txt", b"scan", ADMIN)]})
        await run.operate("TERMINATE")
        fork = await fork_of(run, "ask")
        await trio.sleep(86_400)
        assert await prune(engine.store, engine.files, engine.host.now_ms()) == (1, 0)
        await fork.answer("ask")
        assert await fork.result() == ["scan", "report"]
        await trio.sleep(86_400)
        assert await prune(engine.store, engine.files, engine.host.now_ms()) == (1, 2)
