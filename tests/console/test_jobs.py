"""The bundled examples, clicked through from start to end."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

import trioflow
from tests.console.browsing import (
    button,
    edge,
    entry,
    expect_status,
    node,
    run_id,
    task,
    transcript,
    variable,
    wait_until_held,
)
from tests.server.process import ServerProcess

CONTRACT = Path(trioflow.__file__).parent / "examples" / "contract_review" / "samples" / "contract.txt"
PASSWORD = "tr0ub4dor-horse"
OUTAGE = "net::ERR_"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("jobs")


@pytest.fixture(scope="module")
def demo(folder):
    ledgers = {name: str(folder / "ledger.sqlite") for name in ("SIGNING_LEDGER", "REFUND_LEDGER")}
    with ServerProcess("demo", "--data", folder / "data", env=ledgers) as served:
        yield served


def ledger(folder, query):
    with closing(sqlite3.connect(folder / "ledger.sqlite")) as records:
        return records.execute(query).fetchall()


def open_start_form(person, name):
    page = person.open("flows")
    page.get_by_role("link", name=name).click()
    return page


def test_contract_review(visit, demo, folder):
    def named(user, role):
        return visit(demo.url, extra_http_headers={"X-Trioflow-User": user, "X-Trioflow-Roles": role})

    admin = visit(demo.url)
    page = open_start_form(admin, "Contract review")
    upload = {"name": "采购合同.txt", "mimeType": "text/plain", "buffer": CONTRACT.read_bytes()}
    page.get_by_label("Contract", exact=True).set_input_files(upload)
    page.get_by_label("Signing password").fill(PASSWORD)
    expect(page.get_by_text("Uploaded")).to_be_visible()
    button(page, "Start run").click()
    run = f"runs/{run_id(page)}"
    expect(variable(page, "contract")).to_have_text("采购合同.txt")
    expect(task(page, "legal")).to_contain_text("40 standing desks")

    lawyer = named("lawyer", "legal").open("inbox")
    button(lawyer, "Delegate").click()
    lawyer.get_by_label("To", exact=True).fill("counsel")
    button(lawyer.locator(".other-operation"), "Delegate").click()
    expect(lawyer.get_by_text("Nothing is waiting for you")).to_be_visible()
    lawyer.close()

    accountant = named("accountant", "finance").open(run)
    expect(task(accountant, "legal").get_by_role("button")).to_have_count(0)
    for amount in ("48000", "46000"):
        task(accountant, "finance").get_by_label("Amount").fill(amount)
        button(accountant, "Approve").click()
        expect(variable(page, "amount")).to_have_text(amount)
        expect(task(accountant, "finance")).to_have_count(0)
        if amount == "48000":
            button(accountant, "Recall").click()
    accountant.close()

    counsel = named("counsel", "")
    inbox = counsel.open("inbox")
    button(inbox, "Approve").click()
    expect(task(page, "director")).to_contain_text("Sign for 46000")
    inbox.close()

    director = named("director", "director")
    deciding = director.open(run)
    button(deciding, "Send back").click()
    deciding.get_by_label("Go to").select_option(label="Legal review")
    task(deciding, "director").get_by_label("Comment").fill("Check the delay clause")
    button(deciding.locator(".other-operation"), "Send back").click()
    expect(edge(page, "director", "legal")).to_have_attribute("data-state", "moved")
    expect(node(page, "finance")).to_have_attribute("data-state", "completed")

    page.goto("/#/flows/contract_review/edit")
    text = page.get_by_label("Definition")
    text.fill(text.input_value().replace("Sign for", "Really sign for"))
    button(page, "Deploy").click()
    expect(page.get_by_text("is deployed")).to_be_visible()
    page.go_back()
    demo.kill()
    demo.start()

    button(task(page, "legal"), "Approve").click()
    expect(task(deciding, "director")).to_contain_text("approved. Sign for 46000")
    button(deciding, "Sign").click()
    expect_status(page, "Completed")

    assert ledger(folder, "SELECT amount FROM signatures") == [(46000,)]
    expect(page.locator(".operation > span")).to_have_text(
        [
            "lawyer delegated it to counsel",
            "counsel answered: approve",
            "accountant answered: approve",
            "accountant recalled the answer",
            "accountant answered: approve",
            "director sent it back to Legal review",
            "admin answered: approve",
            "director answered: sign",
        ]
    )
    button(entry(page, "sign"), "History").click()
    expect(page.locator(".history")).to_contain_text("Signed for 46000")
    assert PASSWORD not in page.content()
    assert not [
        path for path in folder.rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()
    ]
    admin.excuse(OUTAGE)
    director.excuse(OUTAGE)


def test_refund_agent(visit, demo, folder):
    person = visit(demo.url)
    page = open_start_form(person, "Refund agent")
    button(page, "Start run").click()
    other = person.open(f"runs/{run_id(page)}")
    expect(task(page, "refunds")).to_have_count(3)
    expect(node(page, "refunded")).to_have_attribute("data-state", "predicted")
    expect(node(page, "answer")).to_have_attribute("data-state", "idle")

    def answer(index, action, amount=None):
        """Both tabs double-click, and neither knows of the other until its request is answered."""
        held = []
        person.context.route("**/operations", lambda route: held.append(route))
        for tab in (page, other):
            card = task(tab, "refunds").nth(index)
            if amount:
                card.get_by_label("amount").fill(amount)
            with tab.expect_request("**/operations"):
                button(card, action).dblclick()
        wait_until_held(page, held, 2)
        held[0].continue_()
        expect(task(page, "refunds")).to_have_count(index)
        held[1].continue_()
        expect(other.locator(".outcome")).to_contain_text(f"admin answered: {action.lower()}")
        button(other, "Dismiss").click()
        assert len(held) == 2
        person.context.unroute("**/operations")

    answer(2, "Reject")
    answer(1, "Approve", amount="60")
    demo.kill()
    demo.start()
    expect(page.locator(".connection")).to_have_text("Live")
    expect(other.locator(".connection")).to_have_text("Live")
    button(page, "Send signal").click()
    page.get_by_label("Payload").fill('{"text": "Any news?"}')
    button(page.get_by_role("dialog"), "Send").click()
    button(page.get_by_role("dialog"), "Close").click()
    expect(variable(page, "followUps")).to_contain_text("Any news?")
    button(task(page, "refunds"), "Approve").click()

    panel = page.locator('[data-kind="exception_panel"]')
    expect(panel).to_contain_text("Tool rounds used up")
    panel.get_by_label("Raise the limit by").fill("3")
    button(panel, "Resume").click()
    expect_status(page, "Completed")

    assert ledger(folder, "SELECT order_id, amount FROM refunds ORDER BY 1") == [("A-1", 40), ("A-2", 60)]
    shown = transcript(person, page)
    assert shown == transcript(person, other)
    assert shown.count("All three were delivered") == 1
    assert shown.index("reply broke off") < shown.index("All three were delivered")
    person.excuse(OUTAGE, "status of 409")


def test_database_first(visit, demo):
    page = open_start_form(visit(demo.url), "Database first")
    page.get_by_label("Database file").fill("nope.db")
    button(page, "Start run").click()

    panel = page.locator('[data-kind="exception_panel"]')
    expect(panel).to_contain_text("No route matched")
    expect(node(page, "connect")).to_have_attribute("data-state", "escalated")
    expect(panel.get_by_label("Database file")).to_have_value("nope.db")
    panel.get_by_label("Database file").fill("shop.sqlite")
    button(panel, "Apply and continue").click()
    expect(page.locator('[data-event="flow_dbfirst_table_found"]')).to_have_count(3)
    button(task(page, "confirm_tables"), "Confirm").click()
    expect_status(page, "Completed")

    for name in ("file_progress", "file_change", "flow_crud_page_saved"):
        expect(entry(page, "generate_pages").locator(f'[data-event="{name}"]')).to_have_count(3)
    page.locator('[data-section="artifacts"]').get_by_role("button", name="pages/orders.html").click()
    expect(page.frame_locator("iframe").get_by_role("heading")).to_have_text("orders")
