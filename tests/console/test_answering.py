"""What is shown is what is sent, once, and nothing that was typed is lost."""

import re

from playwright.sync_api import expect

from tests.console.browsing import button, caller, entry, expect_status, run_id, task

PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True}


def test_a_second_tap_pays_nothing_more_and_an_edit_is_checked_and_recorded(visit, server):
    person = visit(server.url, extra_http_headers=caller("tapper"), **PHONE)
    run = person.start("refunds")
    page = person.open("inbox")
    expect(task(page, "agent")).to_have_count(2)
    places = "cards => cards.map(card => card.getBoundingClientRect().top)"
    before = page.locator(".task").evaluate_all(places)
    box = button(task(page, "agent").first, "Approve").bounding_box()
    for _ in range(2):
        page.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        expect(page.locator(".outcome")).to_contain_text("tapper answered: approve")
    assert page.locator(".task").evaluate_all(places) == before

    card = task(page, "agent")
    expect(card.locator('[data-part="bound"]')).to_contain_text("DE-42")
    card.get_by_label("number").fill("")
    button(card, "Approve").click()
    expect(card.locator(".field-problem")).to_have_text("This is required.")
    [still_open] = person.api("GET", f"instances/{run}")["tasks"]
    assert still_open["config"]["arguments"] == {"number": 120}

    card.get_by_label("number").fill("60")
    height = card.bounding_box()["height"]
    button(card, "Approve").click()
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    assert page.locator(".task").last.bounding_box()["height"] >= height - 1
    page.goto(f"/#/runs/{run}")
    expect_status(page, "Completed")
    expect(page.locator(".changes").locator("del, ins")).to_have_text(["120", "60"])
    edit = person.api("GET", f"vfs/process-inst/{run}/activities/agent/history.json")["operations"][-1]
    assert edit["by"] == "tapper"
    assert edit["changes"] == [{"kind": "argument", "name": "number", "before": 120, "after": 60}]
    person.excuse("status of 422")


def test_a_form_task_from_the_inbox(visit, server):
    person = visit(server.url, extra_http_headers=caller("clerk"))
    run = person.start("claim", pin="hunter-22")
    page = person.open("inbox")
    card = task(page, "review")
    expect(card.locator(".due")).to_contain_text("Due in 3 days")
    expect(card.locator(".case").locator("dt, dd")).to_have_text(["Claimant", "Mei", "Amount", "120"])

    card.get_by_label("Cost centre").fill("x")
    card.get_by_label("Cost centre").fill(" ")
    button(card, "Approve").click()
    expect(card.locator(".field-problem")).to_have_text(["This is required."] * 2)
    expect(card.get_by_role("alert")).to_contain_text("Check: Cost centre, Reason")
    expect(card.get_by_label("Cost centre")).to_be_focused()

    card.get_by_label("Cost centre").fill("K7")
    page.keyboard.press("Enter")
    card.get_by_label("Shares", exact=True).fill("70")
    page.keyboard.press("Enter")
    page.keyboard.type("5o")
    button(card, "Approve").click()
    expect(card.locator(".field-problem")).to_have_text(["This is required.", re.compile("item 2: write a")])
    card.get_by_label("Shares, item 2").fill("50")
    card.get_by_label("Code").fill("open-sesame")
    card.get_by_label("Comment").fill("Half a thought")
    assert "open-sesame" not in page.evaluate("JSON.stringify(sessionStorage)")

    card.get_by_role("link").click()
    icon = entry(page, "review").locator(".marker .ri-hammer-line")
    expect(icon).to_have_css("font-family", "remixicon")
    page.wait_for_function(
        "() => [...document.fonts].some(f => f.family == 'remixicon' && f.status == 'loaded')"
    )
    expect(entry(page, "review").locator(".due")).to_contain_text("Due in 3 days")
    expect(card.get_by_label("Comment")).to_have_value("Half a thought")

    button(card, "Delegate").click()
    expect(card.locator('datalist [value="role:editor"]')).to_be_attached()
    card.get_by_label("To", exact=True).fill("role:editr")
    expect(card.get_by_role("status")).to_contain_text("Nobody is known as “role:editr”")
    button(card, "Cancel").press("Enter")
    expect(card).to_be_focused()

    button(card, "Reject").click()
    expect_status(page, "Completed")
    result = person.api("GET", f"instances/{run}")["result"]
    assert result == {"centre": "K7", "reason": None, "shares": [70, 50], "code": None}
    person.excuse("status of 422")


def test_a_start_form_sends_what_it_shows(admin):
    def deploy(variables):
        text = admin.api("GET", "flows/approval")["source"].replace("id: approval", "id: shown")
        admin.api("PUT", "flows/shown", f"{text}variables: {{title: {{type: string}}, {variables}}}\n")

    deploy("size: {type: number, default: 1}, files: {type: file}")
    page = admin.open("flows/shown")
    button(page, "Use a link").click()
    page.get_by_label("Link to a file").fill("https://files.invalid/a.pdf")
    page.get_by_label("title").fill("One line")
    deploy("size: {type: number, default: 2}, files: {type: file}, fee: {type: number, default: 5}")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("deployed again")
    expect(page.get_by_label("fee")).to_have_value("5")

    deploy("size: {type: number, default: 3}, files: {type: file}, fee: {type: number, default: 6}")
    page.get_by_label("title").press("Enter")
    link = {"url": "https://files.invalid/a.pdf", "name": "a.pdf", "type": "file"}
    variables = admin.api("GET", f"instances/{run_id(page)}")["variables"]
    assert variables == {"title": "One line", "size": 2, "files": [link], "fee": 5}
