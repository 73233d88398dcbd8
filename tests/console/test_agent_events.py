"""A served schedule starts a flow, whose EMIT, source and repeating TIMER the console shows."""

import time

from playwright.sync_api import expect

from tests.console.browsing import expect_status, node
from tests.server.process import ServerProcess
from tests.support import event, flow, human

SOURCE = """
import trio, trioflow

@trioflow.skill
async def follow(ctx):
    await ctx.signal(1, key=1)
    await trio.sleep_forever()
"""


def test_a_scheduled_flow_is_started_and_drawn(visit, tmp_path):
    activities = {
        "tell": event("EMIT", event="note"),
        "feed": event("LISTEN", event="item", source="follow"),
        "daily": event("TIMER", every="1d"),
        "past": event("TIMER", until="2001-01-01"),
        "ask": human(),
    }
    routes = "start > feed, daily, past; past > tell > ask; feed, daily, ask > end"
    (folder := tmp_path / "flows").mkdir()
    (folder / "main.json").write_text(flow(routes, activities, schedule={"cron": "* * * * * *"}).text)
    (folder / "skills.py").write_text(SOURCE)
    with ServerProcess("serve", folder, "--data", tmp_path / "data", "--no-auth") as server:
        person, give_up_at = visit(server.url), time.monotonic() + 30
        while not (started := person.api("GET", "instances")["items"]) and time.monotonic() < give_up_at:
            time.sleep(0.1)
        page = person.open(f"runs/{started[0]['processInstId']}")
        captions = {"tell": "note", "feed": "item ← follow", "daily": "Every 1d", "past": "2001-01-01"}
        for activity, caption in captions.items():
            expect(node(page, activity)).to_contain_text(caption)
        page.get_by_role("button", name="Confirm").click()
        expect_status(page, "Completed")
        page.goto(page.url.partition("#")[0] + "#/flows/main")
        panel = page.locator("section", has=page.get_by_role("heading", name="Schedule"))
        for text in ("* * * * * * UTC", "Next start: ", "A start is skipped"):
            expect(panel).to_contain_text(text)
        page.close()
