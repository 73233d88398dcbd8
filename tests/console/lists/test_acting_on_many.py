from playwright.sync_api import expect

from tests.console.browsing import button, caller
from tests.console.lists.support import choose_operation, order, row


def statuses(person, *runs):
    return [person.api("GET", f"instances/{run}")["status"] for run in runs]


def test_all_that_match_are_previewed_and_only_those_are_acted_on_once(visit, server):
    person = visit(server.url, extra_http_headers=caller("mender", "admin"))
    first, second, overtaken, ended = (order(person, number, "fr") for number in range(4))
    person.api("POST", f"instances/{ended}/operations", {"operation": "TERMINATE"})
    page = person.open("runs?startedBy=mender")
    row(page, first).get_by_role("checkbox").check()
    button(page, "Select all 4").click()

    dialog = choose_operation(page, "Retry escalations")
    button(dialog, "Preview").click()
    expect(dialog.locator(".refusals > div")).to_have_count(3)
    expect(button(dialog, "Retry escalations (0)")).to_be_disabled()
    dialog.get_by_label("Operation").select_option(label="Edit variables and retry")
    expect(dialog.locator("[data-batch]")).to_have_count(0)
    dialog.get_by_label("Variables").fill('{"country": "de"}')
    place = button(dialog, "Preview").bounding_box()
    button(dialog, "Preview").click()
    expect(dialog).to_contain_text("Escalations to answer: 3.")
    assert button(dialog, "Preview").bounding_box() == place

    late = order(person, "late", "fr")
    person.api("POST", f"instances/{overtaken}/operations", {"operation": "TERMINATE"})
    keys = []

    def lose_the_first_reply(route):
        keys.append(route.request.headers["idempotency-key"])
        response = route.fetch()
        route.abort() if len(keys) == 1 else route.fulfill(response=response)

    page.route("**/v1/batches", lose_the_first_reply)
    confirm = button(dialog, "Edit variables and retry (3)")
    confirm.dblclick()
    expect(dialog.get_by_role("alert")).to_contain_text("cannot be reached")
    confirm.click()
    report = dialog.locator('[data-batch="completed"]')
    expect(report).to_contain_text("2 of 3 done, 1 refused")
    expect(report.get_by_role("link")).to_have_attribute("href", f"#/runs/{overtaken}")
    expect(confirm).to_be_disabled()
    assert keys == [keys[0]] * 2
    escalated = person.api("GET", "instances?startedBy=mender&escalated=true")["items"]
    assert [each["processInstId"] for each in escalated] == [late]
    page.keyboard.press("Escape")
    expect(row(page, second)).to_contain_text("Waiting for a person")
    expect(page.get_by_role("checkbox", checked=True)).to_have_count(0)
    person.excuse("ERR_FAILED")


def test_ticked_runs_and_what_the_preview_refused_stays_left_out(visit, server):
    person = visit(server.url, extra_http_headers=caller("tidier", "admin"))
    ended, live, unticked = (order(person, number) for number in range(3))
    for run in (ended, unticked):
        person.api("POST", f"instances/{run}/operations", {"operation": "TERMINATE"})
    page = person.open("runs?startedBy=tidier")
    page.get_by_label("Select those shown").check()
    row(page, unticked).get_by_role("checkbox").uncheck()

    dialog = choose_operation(page, "Migrate to the latest version")
    button(dialog, "Preview").click()
    expect(dialog.locator(".refusals a")).to_have_attribute("href", f"#/runs/{ended}")
    dialog.get_by_label("Operation").select_option(label="Archive")
    button(dialog, "Preview").click()
    expect(dialog.locator(".refusals a")).to_have_attribute("href", f"#/runs/{live}")
    person.api("POST", f"instances/{live}/operations", {"operation": "TERMINATE"})
    button(dialog, "Archive (1)").click()
    expect(dialog).to_contain_text("1 of 1 done, 0 refused")
    assert statuses(person, ended, live, unticked) == ["archived", "terminated", "terminated"]

    page.goto("/#/batches")
    page.locator("tbody tr", has_text="tidier").get_by_role("link", name="Archive").click()
    expect(page.locator('.panel > [data-batch="completed"]')).to_contain_text("1 of 1 done")


def test_a_running_batch_is_cancelled_from_its_report(visit, server):
    person = visit(server.url, extra_http_headers=caller("canceller", "admin"))
    page = person.open("batches")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Batches")
    # Each unknown id is refused, which takes the server long enough and touches no run.
    targets = [{"processInstId": f"{number:x}"} for number in range(100_000)]
    batch = person.api("POST", "batches", {"filter": {}, "operation": "PAUSE", "targets": targets})
    page.goto(f"/#/batches/{batch['id']}")
    button(page, "Cancel the rest").click()
    expect(page.locator('[data-batch="cancelled"]')).to_contain_text("canceller cancelled it")
    assert person.api("GET", f"batches/{batch['id']}")["refused"] < len(targets)
