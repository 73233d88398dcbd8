import sqlite3
from contextlib import closing

from playwright.sync_api import expect

from tests.server.process import ServerProcess
from tests.support import flow, human, work
from trioflow.store.sqlite.data_folder import DATABASE_NAME


def test_a_damaged_run_and_a_broken_flow_are_shown_and_can_be_dealt_with(visit, tmp_path):
    folder, data = tmp_path / "flows", tmp_path / "data"
    folder.mkdir()
    (folder / "main.json").write_text(flow("start > ask > end", {"ask": human()}).text)
    (folder / "skills.py").write_text("import trioflow\n@trioflow.skill\ndef pay(): ...\n")
    text = flow("start > a > end", {"a": work(skill="pay")}, id="paying").text
    with ServerProcess("serve", folder, "--data", data, "--no-auth") as server:
        admin = visit(server.url)
        run_id = admin.start("main")
        admin.api("PUT", "flows/paying", text.encode())
        server.stop()
        (folder / "skills.py").unlink()
        with closing(sqlite3.connect(data / DATABASE_NAME)) as connection, connection:
            connection.execute("UPDATE entries SET facts = substr(facts, 2)")
        server.start()

        page = admin.open(f"runs/{run_id}")
        expect(page.get_by_role("alert")).to_contain_text("cannot be loaded")
        expect(page.locator(".badge")).to_have_text("Set aside")
        page.get_by_role("button", name="Terminate").click()
        page.get_by_role("dialog").get_by_role("button", name="Terminate").click()
        expect(page.locator(".badge")).to_have_text("Terminated")

        page.goto("/#/flows")
        page.locator(".flow-card", has_text="Broken").get_by_role("link", name="paying").click()
        expect(page.get_by_role("alert")).to_contain_text("'pay'")
        page.get_by_role("link", name="Edit").click()
        expect(page.get_by_role("textbox")).to_have_value(text)
        page.close()
        admin.excuse("422")
