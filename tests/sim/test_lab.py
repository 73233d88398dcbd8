"""`trioflow.testing`, and the project that `trioflow init` writes."""

import os
import subprocess
import sys

import pytest
import trio

from tests.sim.support import EXAMPLES, EXPENSE, FLOWS, command, report_of
from trioflow.testing import open_lab, record_effect


@pytest.mark.parametrize(("passes_key", "payments"), [(True, 1), (False, 2)])
async def test_a_crash_after_an_effect_shows_whether_the_key_is_used(autojump_clock, passes_key, payments):
    def pay(ctx, amount, currency):
        ctx.write_file("receipt.txt", currency)
        record_effect("payment", key=ctx.idempotency_key if passes_key else None, amount=amount)
        return ctx.read_file("receipt.txt").decode()

    async with open_lab(EXPENSE, stand_ins={"pay": pay}) as lab:
        lab.crash_after_effect("payment")
        run = await lab.start("expense", {"amount": 20})
        assert await run.result() == "EUR"
        assert (lab.crashes, lab.ledger["payment"]) == (1, [{"amount": 20}] * payments)


async def test_a_crash_on_an_event_comes_once_and_loses_nothing(autojump_clock):
    async with open_lab(EXPENSE) as lab:
        lab.crash_on("human_confirm", activity_id="review")
        run = await lab.start("expense", {"amount": 720})
        await run.answer("review", "RETURN", target="score")
        await run.answer("review", action="reject")
        assert (await run.result(), lab.crashes) == ("rejected", 1)


async def test_a_plain_stand_in_keeps_the_real_skills_idempotence(autojump_clock):
    async def work():
        return {"n": 2, "m": 0}

    async def send():
        await trio.sleep(60)

    async with open_lab(FLOWS / "joins.yaml", stand_ins={"work": work, "send": send}) as lab:
        run = await lab.start("joins")
        await lab.crash()
        assert (await run.task("a2")).escalation.reason_code == "outcome_unknown"


async def test_the_batch_gate_gives_a_person_24_hours(autojump_clock):
    invoices = [
        {"number": f"N{n}", "amount": 5_000 if n % 50 == 0 else 10, "text": "Ink"} for n in range(200)
    ]
    async with open_lab(EXAMPLES / "batch_gate") as lab:
        run = await lab.start("batch_gate", {"invoices": invoices})
        first, second, *_ = (await run.state()).tasks
        await lab.crash(down_for_seconds=23 * 3600)
        await run.operate("SEND", confirm_id=first.confirm_id, action="approve")
        await run.operate("SEND", confirm_id=second.confirm_id, action="reject")
        assert await run.result() == {"paid": 197, "rejected": 1, "expired": 2}
        assert (len(lab.ledger["payment"]), trio.current_time()) == (197, 24 * 3600)


def test_a_new_project_works_and_is_never_overwritten(tmp_path, capsys):
    project = tmp_path / "my project"
    assert command(capsys, "init", project)[0] == 0
    assert command(capsys, "check", project)[0] == 0
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    tests = [sys.executable, "-m", "pytest", "-p", "pytest_trio.plugin"]
    done = subprocess.run(tests, cwd=project, env=environment, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout
    options = ("--scenario", project / "scenarios/day.yaml", "--sweep", "arrivals.count=20")
    assert report_of(capsys, "simulate", project / "refund.yaml", *options)["runs"][0]["withoutLatency"] == []

    (project / "skills.py").write_text("# Mine")
    status, _, err = command(capsys, "init", project)
    assert (status, (project / "skills.py").read_text()) == (2, "# Mine")
    assert "Nothing was written" in err
