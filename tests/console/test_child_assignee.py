"""The console for someone who may see one child and nothing above it."""

from playwright.sync_api import expect

from tests.console.browsing import button, expect_status, task


def test_the_assignee_of_a_child_works_without_its_parent(admin, visit, server):
    root = admin.start("calling")
    [opened] = admin.api("GET", f"instances/{root}")["tasks"]
    child = opened["processInstId"]
    delegate = {"operation": "DELEGATE_H2H", "confirmId": opened["confirmId"], "to": "only-child"}
    admin.api("POST", f"instances/{root}/operations", delegate)
    expect(admin.open(f"runs/{child}").get_by_role("link", name="Parent run")).to_be_visible()

    page = visit(server.url, extra_http_headers={"X-Trioflow-User": "only-child"}).open("inbox")
    task(page, "confirm").get_by_role("link").click()
    expect_status(page, "Waiting for a person")
    expect(page.get_by_role("link", name="Parent run")).to_have_count(0)
    button(task(page, "confirm"), "Confirm").click()
    expect_status(page, "Completed")
