"""`trioflow scenario` on runs whose people and services owe nothing to the simulator."""

import statistics
from random import Random

import pytest
import trio

import trioflow
from tests.sim.support import EXAMPLES, command, report_of, saved
from trioflow.core.state.messages import FunctionCall, Message, ToolCall, Turn, Usage
from trioflow.definition.reading.documents import read_document
from trioflow.sim.recorded.timing import latency_of
from trioflow.sim.virtual.virtual_time import run_virtually
from trioflow.store.memory import MemoryStore
from trioflow.store.sqlite.store import open_sqlite
from trioflow.testing import open_lab

HOUR = 3600
CLAIM = """
id: claim
variables: {amount: {type: number}, note: {type: string}, account: {type: number}}
activities:
  - {id: start, type: START}
  - {id: score, type: TASK, retry: {attempts: 9, backoff: 10m},
     config: {skill: score, input: {account: "{{ account }}"}}}
  - {id: review, type: HUMAN, subMode: CHOICE, timeout: 12h,
     config: {prompt: "{{ note }}", actions: [pay, ask]}}
  - {id: reply, type: AGENT_EVENT, subMode: WAIT, config: {event: replied}}
  - {id: paid, type: END}
  - {id: expired, type: END}
routes:
  - {from: start, to: score}
  - {from: score, to: review, when: 'amount > 500 or output.tier == "new" or "urgent" in note'}
  - {from: score, to: paid, otherwise: true}
  - {from: review, to: reply, when: output.action == "ask"}
  - {from: review, to: paid, otherwise: true}
  - {from: review, to: expired, onError: true}
  - {from: reply, to: paid}
"""
SKILLS = """
import trioflow

@trioflow.skill
async def score(account: float) -> dict:
    raise AssertionError("A real skill was called.")
"""
PRIVATE = ("Zelda", "Quimby", "48151623")


class KeptWrites(MemoryStore):
    """SQLite's threads cannot run on a virtual clock, so its commits are made afterwards."""

    def __init__(self):
        super().__init__()
        self.writes = []

    async def commit(self, writes):
        self.writes += writes
        return await super().commit(writes)

    async def copy_to(self, folder):
        async with open_sqlite(folder) as store:
            for number in range(1, max(write.number for write in self.writes) + 1):
                await store.commit([write for write in self.writes if write.number == number])
            for key, value in (await self.records("program")).items():
                await store.put_record("program", key, value)


def run_claims(folder, flow, count):
    dice, store, durations, ends = Random(1), KeptWrites(), [], []

    async def score(account):
        await trio.sleep(dice.uniform(60, 600))
        if dice.random() < 0.1:
            raise trioflow.RetryableError("Zelda's bank is busy")
        return {"tier": dice.choices(["new", "Quimby"], [3, 7])[0], "Zelda": account}

    async def live(engine):
        began, note = trio.current_time(), dice.choices(["Zelda says urgent!", "Zelda's taxi"], [1, 9])[0]
        inputs = {"amount": round(dice.lognormvariate(6, 0.8), 2), "note": note, "account": 48151623}
        instance, end = await engine.start("claim", inputs), "paid"
        async for event in instance.events():
            if event.event_type == "human_confirm":
                if (thinking := dice.lognormvariate(9.3, 1)) >= 12 * HOUR:
                    end = "expired"
                    continue
                await trio.sleep(thinking)
                action = dice.choices(["pay", "ask"], [3, 1])[0]
                await instance.operate("SEND", confirm_id=event.confirm_id, action=action, comment="Quimby")
            elif event.event_type == "flow_hook" and event.stage == "onRegistered":
                await trio.sleep(dice.gammavariate(4, 3 * HOUR))
                await engine.signal("replied", {"text": "Zelda again"}, instance_id=instance.id)
        durations.append(trio.current_time() - began)
        ends.append(end)

    async def main():
        settings = trioflow.Settings(heartbeat_seconds=86_400)
        opening = open_lab(flow, stand_ins={"score": score}, store=store, settings=settings)
        async with opening as lab, trio.open_nursery() as nursery:
            for _ in range(count):
                await trio.sleep(dice.expovariate(20 / HOUR))
                # The clock starts at 08:00 UTC, and claims come until 16:00.
                if trio.current_time() % (24 * HOUR) >= 8 * HOUR:
                    await trio.sleep(16 * HOUR)
                nursery.start_soon(live, lab.engine)

    run_virtually(main, 0)
    trio.run(store.copy_to, folder / "data")
    return durations, ends


def test_a_scenario_learnt_from_2000_runs_predicts_them_and_holds_no_users_text(tmp_path, capsys):
    saved(tmp_path, "skills.py", SKILLS)
    flow, file = saved(tmp_path, "claim.yaml", CLAIM), tmp_path / "learnt.txt"
    durations, ends = run_claims(tmp_path, flow, 2000)
    status, _, err = command(capsys, "scenario", flow, "--data", tmp_path / "data", "--output", file)
    assert status == 0
    assert "in this scenario" not in err
    text = file.read_text()
    assert [word for word in PRIVATE if word in text] == []
    learnt = read_document("learnt", text).value
    assert learnt["activities"]["score"]["failures"] == {"retryable": pytest.approx(0.1, abs=0.02)}
    assert [hour for hour, factor in enumerate(learnt["arrivals"]["byHour"]) if factor] == [*range(8, 16)]
    report = report_of(capsys, "simulate", flow, "--scenario", file)
    times, real = report["completionSeconds"], statistics.quantiles(durations, n=20)
    assert (times["p50"], times["p95"]) == pytest.approx((real[9], real[18]), rel=0.1)
    assert report["ends"]["expired"] / report["measured"] == pytest.approx(
        ends.count("expired") / 2000, abs=0.02
    )
    assert report["arrivalsPerHour"] == pytest.approx(20 / 3, rel=0.1)


def test_a_route_that_depends_on_text_that_was_left_out_is_named(tmp_path, capsys):
    saved(tmp_path, "skills.py", SKILLS)
    condition = 'amount > 500 or output.tier == "new" or "urgent" in note'
    flow = saved(tmp_path, "claim.yaml", CLAIM.replace(condition, 'note is matches("Z.*taxi")'))
    run_claims(tmp_path, flow, 30)
    status, out, err = command(capsys, "scenario", flow, "--data", tmp_path / "data")
    assert status == 0
    assert "score -> review has a share of" in err
    assert "Zelda" not in out


def test_waits_that_were_cut_short_count_as_longer():
    # Of four tasks, one is cancelled at 15 s. The two that were still waiting then share its weight.
    percentiles = latency_of([(10, False), (15, True), (20, False), (30, False)])["percentiles"]
    assert [percentiles[rank] for rank in (25, 30, 60, 65, 100)] == ["10s", "20s", "20s", "30s", "30s"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ([], "no trioflow store"),
        (["--timezone", "Berlin"], "unknown timezone"),
        (["--output", "."], "a new file"),
    ],
)
def test_a_mistake_is_refused(tmp_path, capsys, options, complaint):
    status, _, err = command(
        capsys, "scenario", EXAMPLES / "expense/expense.yaml", "--data", tmp_path, *options
    )
    assert status == 2
    assert complaint in err


AGENT = """
id: claim
activities:
  - {id: start, type: START}
  - {id: ask, type: LLM_AGENT, config: {prompt: Zelda, tools: [{skill: score}]}}
  - {id: end, type: END}
routes: [{from: start, to: ask}, {from: ask, to: end}]
"""


class SlowModel:
    async def complete(self, request, on_text, on_thinking):
        await trio.sleep(20)
        call = ToolCall("Quimby", FunctionCall("score", '{"account": 48151623}'))
        calls = (call,) if len(request.messages) < 5 else ()
        return Turn(Message("assistant", "Zelda", calls), Usage(900, 40, 940), "slow")


def test_an_agents_turns_tools_and_tokens_are_learnt(tmp_path, capsys):
    saved(tmp_path, "skills.py", SKILLS)
    flow, store = saved(tmp_path, "claim.yaml", AGENT), KeptWrites()

    async def score(account):
        await trio.sleep(5)

    async def main():
        async with open_lab(flow, stand_ins={"score": score}, store=store, model=SlowModel()) as lab:
            for _ in range(2):
                await (await lab.start("claim")).result()

    run_virtually(main, 0)
    trio.run(store.copy_to, tmp_path / "data")
    _, text, err = command(capsys, "scenario", flow, "--data", tmp_path / "data")
    learnt = read_document("learnt", text).value
    tokens = {"input": 900, "output": 40}
    assert learnt["activities"] == {
        "ask": {"latency": "20s", "tokens": tokens, "toolCalls": [["score"], ["score"]]}
    }
    assert learnt["skills"] == {"score": {"latency": "5s"}}
    assert "The p95 of the completion time is 70s, and 70s in a short simulation." in err
