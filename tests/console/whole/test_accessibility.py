"""axe-core on every screen, in both themes. `SCREENSHOTS=FOLDER` also saves a picture of each."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.console.browsing import button, caller, entry, task
from tests.console.lists.support import choose_operation, order
from tests.console.whole.screens import chat_screens, editor_screens, version_screens
from tests.npm import install_packages

PHONE, DESKTOP = {"width": 360, "height": 800}, {"width": 1280, "height": 800}
SERIOUS = """async () => {
  // The rule `region` is slow, and never more than moderate.
  const rules = { region: { enabled: false } };
  const options = { rules, resultTypes: ["violations"], iframes: false, preload: false };
  const { violations, passes } = await axe.run(options);
  if (!passes.length) throw new Error("Nothing was checked.");
  return violations
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .flatMap(({ id, nodes }) =>
      nodes.map((node) => `${id} at ${node.target}: ${node.failureSummary.replace(/\\s+/g, " ")}`));
}"""


def list_screens(person, page, _):
    order(person, 1, customer="Mei")
    order(person, 2, "fr")
    person.api("POST", f"instances/{order(person, 3)}/operations", {"operation": "TERMINATE"})
    page.goto("/#/runs?startedBy=reader")
    page.get_by_label("Select those shown").check()
    yield "runs", page.locator(".chip")
    dialog = choose_operation(page, "Pause")
    button(dialog, "Preview").click()
    button(dialog, "Pause (2)").click()
    yield "batch", dialog.locator('[data-batch="completed"]')
    dialog.get_by_role("link", name="its report").click()
    yield "report", page.locator(".panel > .batch-report")
    page.get_by_role("link", name="Batches").click()
    yield "batches", page.locator("tbody tr").first
    page.goto("/#/runs")
    button(page, "More filters").click()
    yield "filters", page.get_by_role("dialog")
    page.keyboard.press("Escape")
    page.goto("/#/overview")
    yield "overview", page.locator("a.node").first
    person.start("claim")
    person.start("refunds")
    page.goto("/#/inbox?startedBy=reader")
    expect(task(page, "agent")).to_have_count(2)
    button(task(page, "review"), "Approve").click()
    yield "inbox", page.locator(".field-problem").first


def run_screens(person, page, tmp_path):
    page.goto(f"/#/runs/{person.start('stuck')}")
    yield "escalation", task(page, "score").get_by_label("Limit")
    button(page, "Send signal").click()
    yield "signal", page.get_by_role("dialog")
    page.keyboard.press("Escape")
    (tmp_path / "gate").touch()
    page.goto(f"/#/runs/{person.start('everything', gate=str(tmp_path / 'gate'))}")
    expect(entry(page, "ask").locator(".reply strong")).to_have_text("42")
    button(entry(page, "build"), "History").click()
    yield "run", page.locator(".history").get_by_text("Worked")
    entry(page, "build").locator(".artifact").click()
    yield "artifact", page.get_by_role("dialog").get_by_text("All done")
    page.keyboard.press("Escape")


def flow_screens(person, page, _):
    page.goto("/#/flows")
    yield "flows", page.locator(".flow-card").first
    page.goto("/#/flows/inputs")
    yield "start", page.locator(".node").first
    page.goto("/#/flows/order/edit")
    yield "editor", page.locator(".node").first
    page.goto("/#/nowhere")
    yield "nowhere", page.locator(".empty")
    page.route("**/v1/session", lambda route: route.fulfill(json={"user": None}))
    page.reload()
    yield "sign-in", page.get_by_label("Access token")


def findings(page, name, axe):
    """On a phone in Chinese and the dark theme, and on a desktop in English and the light one."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(axe)
    found = []
    for language, scheme, size in (("中文", "dark", PHONE), ("English", "light", DESKTOP)):
        # An open dialog keeps a pointer from the top bar.
        page.locator(".top-bar button", has_text=language).dispatch_event("click")
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size(size)
        found += [f"{name}, {scheme}: {each}" for each in page.evaluate(SERIOUS)]
        if page.evaluate("document.querySelector('main').scrollWidth") > size["width"]:
            found.append(f"{name}, {scheme}: the page is wider than the screen")
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{scheme}-{name}.png"))
    return found


@pytest.mark.parametrize(
    "screens", [list_screens, run_screens, editor_screens, version_screens, chat_screens, flow_screens]
)
def test_no_screen_has_a_serious_finding(screens, own_server, visit, tmp_path):
    axe = (install_packages(Path(__file__).parent) / "axe-core" / "axe.min.js").read_text()
    person = visit(own_server.url, extra_http_headers=caller("reader", "admin"), viewport=DESKTOP)
    page, found = person.open("nowhere"), []
    for name, last_drawn in screens(person, page, tmp_path):
        expect(last_drawn).to_be_visible()
        found += findings(page, name, axe)
    person.excuse("status of 422")
    assert not found, "\n".join(found)
