"""A run's page says what state each step is in, why, and what can be done about it."""

import re

from playwright.sync_api import expect

from tests.console.browsing import button, entry, expect_status, node, run_id, task, variable


def part(within, name):
    return within.locator(f'[data-part="{name}"]')


def test_an_escalation_beside_live_branches(admin):
    page = admin.watch("stuck", pin="hunter-22")
    instance, card = f"instances/{run_id(page)}", task(page, "score")
    expect(page.locator("h1 .badge")).to_have_text(["Running", "Escalated"])
    expect(entry(page, "nap").locator(".due")).to_contain_text("Goes on in 2 hours")
    expect(part(card, "conditions").locator("dt")).to_have_text(["output", "limit", "pin"])
    expect(part(card, "conditions").locator("dd")).to_have_text(["42", "10", "********"])
    expect(part(card, "output")).to_contain_text("42")
    button(entry(page, "score"), "History").click()
    expect(part(entry(page, "score"), "input")).to_contain_text("21")
    expect(part(entry(page, "score"), "conditions")).to_contain_text("output < limit")

    button(card, "Retry").click()
    expect(card.locator(".explanation")).to_contain_text("The step does not run again")
    button(page, "中文").click()
    button(card, "恢复").click()
    expect(card.get_by_role("alert")).to_contain_text("这样会再次停在这里")
    expect(button(card, "恢复")).to_be_focused()
    button(page, "English").click()
    expect(card.get_by_role("alert")).not_to_contain_text("INTERVENE_EXCEPTION")

    button(card, "Edit").click()
    expect(card.get_by_label("Note")).to_have_value("first")
    card.get_by_label("Limit").fill("50")
    card.get_by_label("PIN").fill("typed")
    card.get_by_label("PIN").fill("")

    button(page, "Send signal").click()
    dialog = page.get_by_role("dialog")
    expect(part(dialog, "shape")).to_contain_text('{ "order": "…", "text": "…" }')
    for payload, told in {
        "plain text": "needs a JSON object",
        '{"order": 8, "text": "wrong"}': "Not delivered: it does not pass the filter. The run keeps it",
        '{"order": 7, "text": "second"}': "Delivered.",
    }.items():
        dialog.get_by_label("Payload").fill(payload)
        button(dialog, "Send").click()
        expect(dialog).to_contain_text(told)
    page.keyboard.press("Escape")

    expect(card.get_by_label("Note")).to_have_value("second")
    with page.expect_request("**/operations") as request:
        button(card, "Apply and continue").click()
    assert request.value.post_data_json["variables"] == {"limit": 50}
    expect(variable(page, "limit")).to_have_text("50")
    expect(entry(page, "score").locator(".changes").locator("del, ins")).to_have_text(["10", "50"])
    assert admin.api("GET", instance)["variables"]["urgent"] is None
    assert "hunter-22" not in page.content()
    admin.excuse("status of 409")


def test_a_retry_says_its_cause_and_when_it_comes(admin):
    page = admin.watch("retrying")
    for activity, cause in {"bank": "Attempt 1 failed.*bank is closed", "ask": "1 of 4 failed.*429"}.items():
        expect(node(page, activity)).to_have_attribute("data-state", "retrying")
        expect(entry(page, activity)).to_contain_text(re.compile(cause))
        expect(entry(page, activity).locator(".due")).to_contain_text("Tries again in 4 minutes")
    bank = entry(page, "bank")
    bank.get_by_role("heading", name="Call the bank").click()
    expect(part(bank, "attempts")).to_contain_text("The bank is closed")
    expect(part(bank, "traceback")).to_contain_text("skills.py")

    worked = bank.locator('[data-figure="worked"] dd').inner_text()
    page.clock.set_fixed_time(page.evaluate("Date.now()") / 1000 + 3 * 3600)
    expect(bank.locator('[data-figure="waited"] dd')).to_have_text("3h")
    expect(bank.locator('[data-figure="worked"] dd')).to_have_text(worked)


def test_a_pause_is_explained_above_and_below(admin):
    page = admin.watch("calling")
    root, banner = run_id(page), page.locator('[data-section="pause"]')
    expect(node(page, "call")).to_have_attribute("data-state", "paused")
    [child] = [each["processInstId"] for each in admin.api("GET", f"instances/{root}")["children"]]
    admin.api("POST", f"instances/{child}/operations", {"operation": "PAUSE"})
    expect(banner).to_contain_text("admin paused the sub-process approval")
    expect(node(page, "call")).to_have_attribute("data-state", "held")
    button(banner, "Resume").click()
    expect_status(page, "Waiting for a person")

    button(page.locator(".page-head"), "Pause").click()
    expect(banner).to_contain_text("admin paused this run")
    page.goto(f"/#/runs/{child}")
    expect(banner).to_contain_text("admin paused the run that this one is part of")
    button(banner, "Resume").click()
    expect_status(page, "Waiting for a person")


def test_a_batch_lists_its_trouble_first_and_an_admin_delegates_it(admin):
    page = admin.watch("batch", numbers=list(range(60)))
    expect(page.locator(".counts .badge")).to_have_text(["Escalated 1", "Completed 59"])
    expect(page.locator(".child > summary").first).to_contain_text("Escalated")
    card = task(page, "start")
    button(card, "Delegate").click()
    card.get_by_label("To", exact=True).fill("role:editor")
    button(card.locator(".actions"), "Delegate").click()
    expect(card.locator("header")).to_contain_text("role:editor")

    button(card, "Move on").click()
    card.get_by_label("Go to").select_option("end")
    expect(card.locator(".explanation")).to_contain_text("The run goes on at “end”")
    button(card.locator(".actions"), "Move on").click()
    expect(page.locator(".outcome").last).to_contain_text("admin moved on to end")
    expect_status(page, "Completed")


def test_an_artifact_opens_as_its_own_step_left_it(admin):
    page = admin.watch("versions")
    expect_status(page, "Completed")
    for step in ("first", "second"):
        opener = entry(page, step).get_by_role("button", name="notes.md")
        opener.click()
        expect(page.locator(".preview")).to_have_text(f"The {step} draft")
        page.keyboard.press("Escape")
        expect(opener).to_be_focused()
