"""A flow's versions, and a run's fork and migration: each is shown before it is done."""

from playwright.sync_api import expect

from tests.console.browsing import button, edge, entry, expect_status, node, run_id, task, variable
from tests.console.lists.support import choose_operation, row

FLOW = """id: %s
variables: {sum: {type: number, default: 5}}
activities:
  - {id: start, type: START}
  - {id: pay, name: Pay, type: TASK, config: {skill: transfer, input: {payee: Ann, sum: "{{ sum }}"}}}
  - {id: say, type: LLM_AGENT, config: {prompt: Short now}}
  - {id: review, type: HUMAN, config: {prompt: "Go on?"}}
  - {id: end, type: END}
routes: [{from: start, to: pay}, {from: pay, to: say}, {from: say, to: review}, {from: review, to: end}]
"""


def test_a_version_is_compared_and_restored_but_not_over_an_unseen_one(admin):
    first = FLOW % "restored"
    admin.api("PUT", "flows/restored", first)
    admin.api("PUT", "flows/restored", second := first.replace("Go on?", "<b>Sure?</b>"))
    page = admin.open("flows/restored/edit")
    text = page.get_by_label("Definition", exact=True)
    text.fill(second + "# draft\n")
    button(page, "Show changes").click()
    expect(page.locator(".difference").locator("del, ins")).to_have_text(["+# draft"])
    page.keyboard.press("Escape")
    button(page, "Discard changes").click()

    button(page, "Versions").click()
    expect(page.locator(".changed-parts li")).to_have_text(["ModifiedStep review"])
    expect(page.locator(".difference del")).to_contain_text("<b>Sure?</b>")
    admin.api("PUT", "flows/restored", third := first.replace("Go on?", "Theirs?"))
    button(page, "Restore this version").click()
    expect(page.get_by_role("alert")).to_contain_text("nothing was restored")
    expect(page.locator(".difference del")).to_contain_text("Theirs?")
    assert admin.api("GET", "flows/restored")["source"] == third
    button(page, "Restore this version").click()
    expect(text).to_have_value(first)
    assert admin.api("GET", "flows/restored")["source"] == first
    admin.excuse("status of 412")


def test_a_run_shows_its_labels_and_usage_and_is_forked_as_its_dry_run_said(admin):
    def runs():
        return admin.api("GET", "instances?flowId=forked")["items"]

    admin.api("PUT", "flows/forked", FLOW % "forked")
    run = admin.api("POST", "instances", {"flowId": "forked", "labels": {"order": "<B-1>"}})["processInstId"]
    page = admin.open(f"runs/{run}")
    expect(task(page, "review")).to_be_visible()
    expect(page.locator(".labels")).to_have_text("order <B-1>")
    tokens = admin.api("GET", f"instances/{run}")["usage"]["totalTokens"]
    expect(page.locator('[data-section="usage"] .figures dd')).to_have_text(["Unknown", str(tokens), "1"])
    state = admin.api("GET", f"instances/{run}")
    state["usage"] |= {"cost": 0.00052, "partial": True}
    page.route(f"**/v1/instances/{run}", lambda route: route.fulfill(json=state))
    page.reload()
    expect(page.locator('[data-key="cost"] dd')).to_have_text("At least 0.00052")

    node(page, "pay").click()
    button(page, "Fork").click()
    dialog = page.get_by_role("dialog")
    expect(button(dialog, "Fork")).to_be_disabled()
    button(dialog, "Preview").click()
    expect(dialog.locator('[data-part="asks"]')).to_contain_text("Pay (skill:transfer)")
    expect(dialog.locator(".dry-run a")).to_have_attribute("href", f"#/runs/{run}")
    dialog.get_by_label("sum").fill("7")
    expect(button(dialog, "Fork")).to_be_disabled()
    button(dialog, "Preview").click()
    expect(button(dialog, "Fork")).to_be_enabled()
    assert len(runs()) == 1
    button(dialog, "Fork").dblclick()
    expect(variable(page, "sum")).to_have_text("7")
    expect_status(page, "Escalated")
    expect(page.locator('.task [data-part="relatives"] a')).to_have_attribute("href", f"#/runs/{run}")
    assert [each["processInstId"] for each in runs()] == [run_id(page), run]

    page.get_by_role("link", name=f"Forked from {run[-8:]}").click()
    expect_status(page, "Waiting for a person")
    fork = admin.api("POST", f"instances/{run}/fork", {"from": "review"})["processInstId"]
    page.goto(f"/#/runs/{fork}")
    expect(page.get_by_role("link", name="Forked from")).to_be_visible()
    expect(node(page, "pay")).to_have_attribute("data-state", "completed")
    node(page, "pay").click()
    expect(page.locator(".run-timeline")).to_contain_text("ran before the fork")
    state = admin.api("GET", f"instances/{fork}")
    assert state["activities"][0]["startedAt"] == state["startedAt"]


def test_a_run_is_migrated_with_a_rename_and_its_page_goes_on(admin):
    first = FLOW % "migrated"
    admin.api("PUT", "flows/migrated", first)
    page = admin.watch("migrated")
    expect(task(page, "review")).to_be_visible()
    admin.api("PUT", "flows/migrated", first.replace("review", "check").replace("say", "tell"))
    before = admin.api("GET", f"instances/{run_id(page)}")["version"]

    button(page, "Migrate").click()
    dialog = page.get_by_role("dialog")
    button(dialog, "Preview").click()
    expect(dialog.get_by_role("alert")).to_contain_text("cannot move to")
    dialog.get_by_label("“say” is now").select_option("tell")
    dialog.get_by_label("“review” is now").select_option("check")
    button(dialog, "Preview").click()
    expect(dialog.locator('[data-part="standing"]')).to_contain_text("check")
    assert admin.api("GET", f"instances/{run_id(page)}")["version"] == before
    button(dialog, "Migrate").click()
    expect(node(page, "check")).to_have_attribute("data-state", "paused")
    expect(node(page, "tell")).to_have_attribute("data-state", "completed")
    button(page, "Fork").click()
    expect(dialog).to_contain_text("only from a step that has started since")
    expect(dialog.get_by_label("From")).to_have_count(0)
    page.keyboard.press("Escape")
    button(task(page, "check"), "Confirm").click()
    expect_status(page, "Completed")
    page.reload()
    expect(entry(page, "tell")).to_contain_text("Short")
    expect(edge(page, "tell", "check")).to_have_attribute("data-state", "taken")
    button(entry(page, "tell"), "History").click()
    expect(page.locator('.history [data-part="output"]')).to_contain_text("Short")
    expect(node(page, "check")).to_have_attribute("data-state", "completed")
    admin.excuse("status of 409")


def test_a_renamed_variable_is_carried_over_for_one_run_and_for_many(admin):
    text = FLOW % "carried"
    admin.api("PUT", "flows/carried", text)
    other, page = admin.start("carried", sum=8), admin.watch("carried", sum=7)
    expect(task(page, "review")).to_be_visible()
    admin.api("PUT", "flows/carried", text.replace("{sum:", "{total:").replace("{{ sum }}", "{{ total }}"))

    button(page, "Migrate").click()
    dialog = page.get_by_role("dialog")
    button(dialog, "Preview").click()
    expect(dialog.get_by_role("alert")).to_contain_text("total")
    dialog.get_by_label("Variables").fill(carry := '{"total": "{{ sum }}"}')
    button(dialog, "Preview").click()
    button(dialog, "Migrate").click()
    expect(variable(page, "total")).to_have_text("7")

    page.goto("/#/runs?flowId=carried")
    expect(row(page, other)).to_contain_text("Waiting for a person")
    row(page, other).get_by_role("checkbox").check()
    choose_operation(page, "Migrate to the latest version").get_by_label("Variables").fill(carry)
    button(dialog, "Preview").click()
    button(dialog, "Migrate to the latest version (1)").click()
    expect(dialog).to_contain_text("1 of 1 done")
    assert admin.api("GET", f"instances/{other}")["variables"] == {"total": 8}
    admin.excuse("status of 409")
