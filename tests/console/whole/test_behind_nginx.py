"""The main stories as they are deployed: with tokens, on PostgreSQL, and over HTTPS through nginx."""

import base64

from playwright.sync_api import expect

from tests.console.browsing import button, entry, expect_status, run_id, task
from tests.console.conftest import FLOWS
from tests.console.lists.support import choose_operation, expect_runs, order
from tests.server.nginx import running_nginx
from tests.server.process import ServerProcess
from tests.store.conftest import database_url, postgres  # noqa: F401
from tests.store.postgres_server import run_sql

# The inbox also polls, slowly. Without that, only its stream can bring a new task.
NO_SLOW_TIMERS = "{ const set = setTimeout; setTimeout = (act, ms) => (ms >= 10_000 ? 0 : set(act, ms)); }"


def start(page, flow_id, values):
    page.goto(f"/#/flows/{flow_id}")
    for label, value in values.items():
        page.get_by_label(label).fill(value)
    button(page, "Start run").click()
    return run_id(page)


def test_start_watch_answer_escalate_search_and_batch(visit, database_url, tmp_path):  # noqa: F811
    keyed = {"TRIOFLOW_SECRET_KEY": base64.urlsafe_b64encode(bytes(32)).decode()}
    with (
        ServerProcess(
            "serve", FLOWS, "--data", tmp_path / "data", "--database", database_url, env=keyed
        ) as server,
        running_nginx(tmp_path, server.port) as (url, _),
    ):
        person = visit(url, ignore_https_errors=True)
        person.context.add_init_script(NO_SLOW_TIMERS)
        page = person.open()
        page.get_by_label("Access token").fill((tmp_path / "data" / "admin.token").read_text())
        button(page, "Sign in").click()
        expect(page.get_by_text("No runs yet")).to_be_visible()

        start(page, "story", {"gate": str(tmp_path / "gate")})
        expect(entry(page, "tell")).to_contain_text("The quick 棕色 fox")
        (tmp_path / "gate").touch()
        expect(entry(page, "tell")).to_contain_text("jumps over the dog.")
        expect_status(page, "Completed")

        mended = start(page, "order", {"Order number": "A-1", "Country": "fr"})
        escalation = task(page, "route")
        expect(escalation).to_contain_text("No route matched")
        escalation.get_by_label("Country").fill("de")
        button(escalation, "Apply and continue").click()
        expect_status(page, "Waiting for a person")

        page.get_by_role("link", name="Inbox").click()
        expect(page.locator(".list-count")).to_have_text("Open tasks: 1")
        lost = [order(person, f"B-{number}", "germany") for number in range(3)]
        expect(task(page, "route")).to_have_count(3)
        button(task(page, "pack"), "Confirm").click()
        expect(page.locator(".outcome")).to_contain_text("admin answered")

        page.get_by_role("link", name="Runs", exact=True).click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Runs")
        page.get_by_role("searchbox").fill("a-1")
        expect_runs(page, mended)
        page.get_by_role("searchbox").fill("Germ")
        expect_runs(page, *lost)
        page.get_by_label("Select those shown").check()
        dialog = choose_operation(page, "Edit variables and retry")
        dialog.get_by_label("Variables").fill('{"country": "de"}')
        button(dialog, "Preview").click()
        button(dialog, "Edit variables and retry (3)").click()
        expect(dialog).to_contain_text("3 of 3 done, 0 refused")
        page.goto("/#/overview")
        expect(page.locator(".total b")).to_have_text(["0", "3", "0"])
        page.close()
    assert run_sql(database_url, "SELECT count(*) FROM trioflow.families") == [(5,)]
    person.excuse("status of 401")
