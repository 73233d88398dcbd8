"""The bundled examples from end to end: a real server that is killed, HTTP, and a model behind a socket."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import trio

import trioflow
from tests.activities.flows import PATIENCE_SECONDS, spoken, stored_bytes
from tests.activities.people import Tab, visiting
from tests.server.process import ServerProcess
from trioflow.sim.llm.server import serve_model
from trioflow.sim.model import SimulatedModel
from trioflow.sim.model_script import load_script

EXAMPLES = Path(trioflow.__file__).with_name("examples")
THREE_DAYS_LATER = """
import time
time.time_ns = lambda now=time.time_ns: now() + 3 * 86_400 * 10**9
"""
THE_SECOND_PAYMENT_NEVER_RETURNS = """
import trio
async def pay_and_hang(pay=pay_refund.function, **arguments):
    receipt = await pay(**arguments)
    if arguments["order_id"] == "A-2" and arguments["ctx"].attempt == 1:
        await trio.sleep_forever()
    return receipt
pay_refund.problem, pay_refund.tool_schema
pay_refund.function = pay_and_hang
"""


@pytest.fixture
def project(tmp_path, nursery):
    async def serve(example, **env):
        shutil.copytree(EXAMPLES / example, tmp_path / "flows")
        if (script := tmp_path / "flows/model/script.yaml").exists():
            env["OPENAI_BASE_URL"] = await nursery.start(serve_model, SimulatedModel(load_script(script)))
        return ServerProcess("serve", "flows", "--data", "data", "--no-auth", env=env, cwd=tmp_path)

    return serve


def append(path, text):
    path.write_text(path.read_text() + text)


def rows(path, query):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(query).fetchall()


def who_did_what(history):
    runs = [*history["runs"], history]
    return [(each["by"], each["operation"]) for run in runs for each in run["operations"]]


async def test_contract_review(project, tmp_path):
    password, flows = "Sign-me-7731", tmp_path / "flows"
    with await project("contract_review", SIGNING_LEDGER="ledger") as server:
        async with visiting(server, "buyer") as buyer:
            legal, counsel = buyer.colleague("lawyer", "legal"), buyer.colleague("counsel")
            finance, director = buyer.colleague("clerk", "finance"), buyer.colleague("head", "director")
            content = (flows / "samples/contract.txt").read_bytes()
            upload = await buyer.post("/v1/files", files={"file": ("采购合同.txt", content)})
            tab = await buyer.start("contract_review", contract=[upload], signingPassword=password)
            await tab.until("human_confirm", 2)

            review = await legal.only_task()
            assert "The seller supplies 40 standing desks." in review["config"]["prompt"]
            await legal.operate(tab, "DELEGATE_H2H", review, to="counsel")
            figure = await finance.only_task()
            await finance.operate(tab, "SEND", figure, action="approve", data={"amount": 84000})
            await finance.operate(tab, "WITHDRAW", figure, recall=True)
            figure = await finance.only_task()
            await finance.operate(tab, "SEND", figure, action="approve", data={"amount": 48000})
            await counsel.operate(tab, "SEND", await counsel.only_task(), action="approve")
            await director.operate(
                tab, "RETURN", await director.only_task(), target="legal", comment="Delay?"
            )

            server.kill()
            append(flows / "skills.py", THREE_DAYS_LATER)
            definition = flows / "contract_review.yaml"
            definition.write_text(definition.read_text().replace("Sign for", "Commit to"))
            server.start()

            assert (await finance.get("/v1/tasks"))["items"] == []
            await legal.operate(tab, "SEND", await legal.only_task(), action="approve")
            decision = await director.only_task()
            assert decision["config"]["prompt"].endswith("Sign for 48000?")
            await director.operate(tab, "SEND", decision, action="sign")
            ended = await tab.until("flow_completed")

            state = await buyer.get(tab.path)
            assert ended["timestamp"] - state["startedAt"] > 3 * 86_400_000
            assert state["result"]["receipt"] == "Signed for 48000 with the password ********"
            [contract] = state["variables"]["contract"]
            assert contract["name"] == "采购合同.txt"
            assert (await buyer.send("GET", contract["url"])).content == content
            assert [who_did_what(await tab.history(each)) for each in ("legal", "finance", "director")] == [
                [("lawyer", "DELEGATE_H2H"), ("counsel", "SEND"), ("lawyer", "SEND")],
                [("clerk", "SEND"), ("clerk", "WITHDRAW"), ("clerk", "SEND")],
                [("head", "RETURN"), ("head", "SEND")],
            ]
        assert password not in f"{tab.events}{state}{server.log}"
    assert password.encode() not in stored_bytes(tmp_path)
    assert rows(tmp_path / "ledger", "SELECT amount FROM signatures") == [(48000,)]


async def double_click_in_two_tabs(person, tab, task, **answer):
    statuses = {"left": [], "right": []}

    async def click(side):
        body = {"operation": "SEND", "confirmId": task["confirmId"], **answer}
        key = {"Idempotency-Key": side + task["confirmId"]}
        statuses[side].append(
            (await person.send("POST", f"{tab.path}/operations", key, json=body)).status_code
        )

    async with trio.open_nursery() as clicks:
        for side in [*statuses] * 2:
            clicks.start_soon(click, side)
    assert sorted(statuses.values()) == [[200, 200], [409, 409]]


async def test_refund_agent(project, tmp_path):
    def refunds():
        return rows(tmp_path / "ledger", "SELECT order_id, amount FROM refunds ORDER BY order_id")

    server = await project("refund_agent", REFUND_LEDGER="ledger")
    append(tmp_path / "flows/skills.py", THE_SECOND_PAYMENT_NEVER_RETURNS)
    with server:
        async with visiting(server, "support", "admin") as support:
            left = await support.start("refund_agent")
            right = Tab(support, left.id)
            plan = await left.until("flow_plan", 2)
            assert (plan["source"], plan["predictedActivityIds"]) == ("intent", ["refunds", "refunded"])

            await right.until("human_confirm", 3)
            first, second, third = right.of_type("human_confirm")
            await double_click_in_two_tabs(support, left, first, action="approve")
            await double_click_in_two_tabs(support, left, third, action="reject")
            await double_click_in_two_tabs(support, left, second, action="approve", data={"amount": 60})
            with trio.fail_after(PATIENCE_SECONDS):
                while len(refunds()) < 2:
                    await trio.sleep(0.01)
            server.kill()
            server.start()

            guard = await left.until("guard_escalation")
            assert guard["reasonCode"] == "tool_rounds_exhausted"
            signal = {"name": "customer_message", "payload": {"text": "Any news?"}, "processInstId": left.id}
            await support.post("/v1/signals", json=signal)
            await support.operate(left, "RESUME", guard, grant=3)
            await right.until("guard_escalation")
            for tab in (left, right):
                await tab.until("flow_completed")
            state = await support.get(left.path)
            assert (await left.history("refunds"))["skillExecutionSummary"]["pay_refund"] == {"attempts": 3}
    assert refunds() == [("A-1", 40), ("A-2", 60)]
    assert state["variables"]["followUps"] == ["Any news?"] and "on their way" in state["result"]
    assert left.events == right.events
    tokens = [
        SimpleNamespace(**each) for each in left.of_type("flow_token") if each["activityId"] == "refunds"
    ]
    assert {each.attempt for each in tokens if each.turn == 2} == {1, 2}
    assert spoken(tokens).count("I propose to refund") == 1


async def test_database_first(project, tmp_path):
    with closing(sqlite3.connect(tmp_path / "crm.db")) as database:
        database.executescript('CREATE TABLE "客户" (id, "<b>name"); CREATE TABLE "a/""b" (id)')
    with await project("database_first", DATABASE_FOLDER=str(tmp_path)) as server:
        async with visiting(server, "builder", "admin") as builder:
            tab = await builder.start("database_first", database="cmr.db")
            guard = await tab.until("guard_escalation")
            assert (guard["reasonCode"], guard["failedActivityId"]) == ("no_route_matched", "connect")
            await builder.operate(tab, "INTERVENE_EXCEPTION", guard, variables={"database": "crm.db"})
            asked = await tab.until("human_confirm")
            assert "- 客户: 2 columns, 0 rows" in asked["config"]["prompt"]
            await builder.operate(tab, "SEND", asked)
            await tab.until("flow_completed")
            pages = [each["artifact"]["path"] for each in tab.of_type("flow_artifact")]
            assert pages == ["pages/a_b.html", "pages/客户.html"]
            page = await builder.send("GET", f"/v1/vfs/process-inst/{tab.id}/files/{pages[1]}")
    assert "<h1>客户</h1>" in page.text and "&lt;b&gt;name" in page.text
    assert not (tmp_path / "cmr.db").exists()
    assert [each["toolName"] for each in tab.of_type("flow_artifact")] == ["page_ready"] * 2
    assert [each["filePath"] for each in tab.of_type("file_change")] == pages
    assert [each["filePath"] for each in tab.of_type("file_progress") if each["percent"] == 100] == pages
    assert [each["data"]["table"] for each in tab.of_type("flow_dbfirst_table_found")] == ['a/"b', "客户"]
    assert tab.of_type("flow_dbfirst_confirm_tables_wait") and tab.of_type("flow_crud_generate_pages_done")
