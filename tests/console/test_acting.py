"""Tasks, forms, signing in, and the ways to reach them."""

import subprocess
import sys

from playwright.sync_api import expect

from tests.console.browsing import (
    button,
    caller,
    edge,
    entry,
    expect_status,
    node,
    run_id,
    task,
    wait_until_held,
)
from tests.console.conftest import FLOWS
from tests.server.process import ServerProcess

PIXEL = b"GIF89a\1\0\1\0\0\0\0!\xf9\4\1\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"


def offered(card):
    expect(card.locator("[data-operation]").first).to_be_visible()
    return set(
        card.locator("[data-operation]").evaluate_all("all => all.map(each => each.dataset.operation)")
    )


def use(page, label):
    button(task(page, "review"), label).click()
    button(page.locator(".other-operation"), label).click()


def test_a_card_offers_exactly_the_callers_operations(admin, visit, server):
    run = admin.start("operations")
    editor = visit(server.url, extra_http_headers=caller("editor", "editor"))
    found = []
    for person in (admin, editor):
        found.append(offered(task(person.open(f"runs/{run}"), "review")))
        assert found[-1] == set(person.api("GET", f"instances/{run}")["tasks"][0]["availableOperations"])
    assert found[0] - found[1] == {"PAUSE", "TERMINATE"}


def test_each_operation_has_its_effect(admin):
    page = admin.watch("operations")
    button(page.locator(".page-head"), "Pause").click()
    expect_status(page, "Paused")
    button(task(page, "review"), "Resume").click()
    use(page, "Send back")
    expect(entry(page, "draft")).to_have_count(2)
    use(page, "Jump ahead")
    expect_status(page, "Completed")
    expect(edge(page, "review", "publish")).to_have_attribute("data-state", "moved")
    expect(node(page, "proofread")).to_have_attribute("data-state", "idle")

    for label in ("Hand to skill", "Hand to agent", "Withdraw"):
        page.goto(f"/#/runs/{admin.start('operations')}")
        use(page, label)
        if label != "Withdraw":
            expect(task(page, "proofread")).to_be_visible()
    expect_status(page, "Terminated")


def test_terminating_a_child_says_and_does_no_more_than_that(admin):
    root = admin.watch("calling")
    button(root.locator(".page-head"), "Terminate").click()
    expect(root.get_by_role("dialog")).to_contain_text("Cancels the whole run")
    expect(task(root, "confirm")).to_be_attached()
    [asked] = admin.api("GET", f"instances/{run_id(root)}")["tasks"]
    child = admin.open(f"runs/{asked['processInstId']}")
    button(child.locator(".page-head"), "Terminate").click()
    expect(child.get_by_role("dialog")).to_contain_text("Cancels this sub-process")
    button(child.get_by_role("dialog"), "Terminate").click()
    expect_status(child, "Terminated")
    expect(node(root, "call")).to_have_attribute("data-state", "escalated")


def test_a_card_that_someone_else_answered_says_so(visit, server):
    person = visit(server.url, extra_http_headers=caller("slow"))
    page = person.watch("approval")
    page.get_by_label("Comment").fill("Half a thought")
    [open_task] = person.api("GET", "tasks")["items"]
    body = {"operation": "SEND", "confirmId": open_task["confirmId"]}
    url = f"/v1/instances/{run_id(page)}/operations"
    assert page.request.post(url, data=body, headers=caller("quick", "admin")).ok
    expect(page.locator(".outcome")).to_contain_text("quick answered: confirm")
    expect(button(page, "Confirm")).to_be_disabled()
    expect(page.get_by_label("Comment")).to_have_value("Half a thought")


def test_a_form_says_what_is_wrong_and_keeps_what_was_typed(admin):
    page = admin.open("flows/inputs")
    page.get_by_label("Order").fill("12px")
    button(page, "Start run").click()
    expect(page.locator(".field-problem")).to_have_text(
        ["This is required.", "write a number such as 1250.5"]
    )
    page.get_by_label("Order").fill("12")
    button(page, "Start run").click()
    expect(page.get_by_role("alert")).to_have_text("Nothing was sent. Check: Title")
    expect(page.get_by_label("Order")).to_have_value("12")

    picture = {"name": "dot.gif", "mimeType": "image/gif", "buffer": PIXEL}
    page.get_by_label("Files").set_input_files([picture] * 3)
    expect(page.get_by_text("the limit is 2")).to_be_visible()
    held = []
    page.route("**/v1/files", lambda route: held.append(route))
    page.get_by_label("Files").set_input_files(picture)
    expect(page.get_by_role("progressbar", name="dot.gif")).to_be_visible()
    expect(page.locator(".thumbnail img")).to_have_js_property("naturalWidth", 1)
    button(page, "Start run").click()
    expect(page.get_by_text("dot.gif is still uploading")).to_be_visible()
    wait_until_held(page, held)
    held[0].continue_()
    page.unroute("**/v1/files")
    page.get_by_label("Files").set_input_files({"name": "big.bin", "mimeType": "", "buffer": bytes(100_001)})
    expect(page.locator('.file-selector [data-state="failed"]')).to_contain_text("limit")
    admin.excuse("status of 4")


def test_the_inbox_on_a_phone_in_chinese_by_keyboard(visit, server):
    phone = {"viewport": {"width": 360, "height": 740}, "locale": "zh-CN", "color_scheme": "dark"}
    person = visit(server.url, extra_http_headers=caller("mobile"), **phone)
    person.start("approval")
    page = person.open("inbox")
    expect(page.get_by_role("heading", level=1)).to_have_text("待办")
    expect(button(page, "确认")).to_be_in_viewport(ratio=1)
    assert page.locator("main").evaluate("main => main.scrollWidth") == 360

    # Skip to the content; four filters, the run's link, the comment, the action.
    for key in ("Tab", "Enter", *["Tab"] * 7):
        page.keyboard.press(key)
    expect(button(page, "确认")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_text("没有待办事项")).to_be_visible()

    expect(page.locator("body")).to_have_css("background-color", "rgb(12, 14, 20)")
    button(page, "浅色主题").click()
    button(page, "English").click()
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("Inbox")
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 249)")


def test_signing_in_and_out_in_two_tabs(visit, tmp_path):
    with ServerProcess("serve", FLOWS, "--data", tmp_path) as guarded:
        person = visit(guarded.url)
        page = person.open("flows/approval")
        page.get_by_label("Access token").fill("wrong")
        button(page, "Sign in").click()
        expect(page.get_by_role("alert")).to_contain_text("token")
        page.get_by_label("Access token").fill(f" {(tmp_path / 'admin.token').read_text().strip()} ")
        button(page, "Sign in").click()
        button(page, "Start run").click()
        expect(entry(page, "confirm")).to_contain_text("Go on?")

        page.get_by_label("Comment").fill("For my eyes only")
        second = person.open("flows")
        button(second, "Sign out").click()
        expect(page.get_by_label("Access token")).to_be_visible()
        assert person.context.cookies() == []
        assert page.evaluate("sessionStorage.length") == 0

        second.get_by_label("Access token").fill((tmp_path / "admin.token").read_text())
        button(second, "Sign in").click()
        task(page, "confirm").get_by_label("Comment").fill("For my eyes only")
        # A sign-in that no tab announces is noticed by the server.
        create = [
            sys.executable,
            "-m",
            "trioflow",
            "token",
            "create",
            "梅",
            "--role",
            "admin",
            "--data",
            tmp_path,
        ]
        token = subprocess.run(create, capture_output=True, text=True, check=True).stdout.split()[-1]
        person.api("POST", "session", {"token": token})
        button(page, "Confirm").click()
        expect(page.locator(".account")).to_contain_text("梅")
        expect(task(page, "confirm").get_by_label("Comment")).to_have_value("")
        assert len(person.api("GET", "tasks")["items"]) == 1
        person.excuse("status of 401")
