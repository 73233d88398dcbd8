"""The list of runs, the inbox and the overview. Each test is a user of its own, who sees only their runs."""

import re

from playwright.sync_api import expect

from tests.console.browsing import button, caller, node, task
from tests.console.lists.support import expect_runs, order, row, rows

MARKUP = "<img src=x onerror=alert(1)> 王&?#"


def test_runs_are_found_by_search_label_and_filter_and_the_address_keeps_them(visit, server):
    person = visit(server.url, extra_http_headers=caller("finder"))
    plain, marked = order(person, 4711), order(person, 4712, customer=MARKUP)
    lost, ended, stuck = order(person, 9, "fr"), order(person, 10), person.start("stuck")
    person.api("POST", f"instances/{ended}/operations", {"operation": "TERMINATE"})
    page = person.open("runs")
    expect(row(page, stuck).locator(".badge")).to_have_text(["Running", "Escalated"])
    expect(page.locator(".segments button")).to_contain_text(["All 5", "Running 0", "Waiting 2"])
    button(page, "Waiting 2").click()
    expect_runs(page, plain, marked)
    expect(page.locator(".list-bar")).to_contain_text("Runs: 2")
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("[data-total=waiting] b")).to_have_text("2")
    page = person.open("runs")
    expect(page.get_by_role("checkbox")).to_have_count(0)

    page.get_by_role("searchbox").press_sequentially("471")
    expect_runs(page, plain, marked)
    expect(page.get_by_role("searchbox")).to_be_focused()
    row(page, marked).get_by_role("link", name="country DE").click()
    expect(page.locator(".chip")).to_have_count(1)
    row(page, marked).get_by_role("link", name=MARKUP).click()
    page.reload()
    expect_runs(page, marked)
    expect(page.locator(".chip")).to_have_text(["Label: country:DE", f"Label: customer:{MARKUP}"])
    expect(page.get_by_role("searchbox")).to_have_value("471")
    assert page.locator("main img").count() == 0

    page.get_by_role("link", name="Clear filters").click()
    expect(page.get_by_role("searchbox")).to_have_value("")
    button(page, "Escalated 2").click()
    expect_runs(page, lost, stuck)
    page.get_by_label("Flow", exact=True).select_option(label="Ship an order")
    expect_runs(page, lost)
    button(page, "Escalated 1").click()
    button(page, "Terminated 1").click()
    expect_runs(page, ended)
    page.go_back()

    button(page, "More filters").click()
    page.get_by_label("At step").select_option(label="pack (2)")
    page.get_by_label("Started from").fill("2020-01-01T08:00")
    page.get_by_label("Label", exact=True).fill("4711")
    button(page, "Apply").click()
    expect(page.get_by_role("alert")).to_contain_text("name:value")
    page.get_by_label("Label", exact=True).fill("order:4711")
    button(page, "Apply").click()
    expect_runs(page, plain)
    page.get_by_role("link", name="Remove Label: order:4711").click()
    expect_runs(page, plain, marked)

    page.goto("/#/runs?status=lost&startedAfter=soon")
    expect(page.get_by_role("alert")).to_contain_text("lost")
    person.excuse("status of 4")


def test_the_list_keeps_its_place_while_it_refreshes_and_after_back(visit, server):
    person = visit(server.url, extra_http_headers=caller("scroller"))
    runs = [order(person, number) for number in range(55)]
    page = person.open("runs?status=paused")
    button(page, "Load more").click()
    expect(rows(page)).to_have_count(55)
    watched = row(page, runs[2])
    watched.scroll_into_view_if_needed()
    place = watched.bounding_box()["y"]

    late = order(person, "late")
    person.api("POST", f"instances/{runs[30]}/operations", {"operation": "TERMINATE"})
    expect(row(page, runs[30])).to_contain_text("Terminated")
    expect(button(page, "Update the list")).to_be_in_viewport()
    assert watched.bounding_box()["y"] == place

    watched.get_by_role("link", name="Ship an order").click()
    expect(task(page, "pack")).to_be_visible()
    page.go_back()
    expect(watched).to_be_in_viewport()
    assert watched.bounding_box()["y"] == place

    button(page, "Update the list").click()
    expect(row(page, late)).to_be_in_viewport()
    expect(row(page, runs[30])).to_have_count(0)


def test_the_inbox_counts_every_task_and_filters_them(visit, server, admin):
    person = visit(server.url, extra_http_headers=caller("packer"))
    for number in range(27):
        order(person, 700 + number)
    lost = order(person, 800, "fr")
    [escalation] = admin.api("GET", f"instances/{lost}")["tasks"]
    handing = {"operation": "DELEGATE_H2H", "confirmId": escalation["confirmId"], "to": "packer"}
    admin.api("POST", f"instances/{lost}/operations", handing)
    page = person.open("inbox")
    expect(page.locator("nav .count")).to_have_text("28")
    expect(page.locator(".list-count")).to_have_text("Open tasks: 28")
    button(page, "Escalated 1").click()
    expect(page.locator(".task")).to_have_text([re.compile("No route matched.*country FR")])

    page.go_back()
    page.get_by_role("searchbox").fill("726")
    expect(page.locator(".task")).to_have_text(
        [re.compile("order 726.*Due in 2 days.*Order number726", re.DOTALL)]
    )
    button(task(page, "pack"), "Confirm").click()
    expect(page.locator(".list-count")).to_have_text("Open tasks: 0")
    expect(page.locator("nav .count")).to_have_text("27")


def test_each_figure_of_the_overview_is_the_length_of_its_list(visit, server, tmp_path):
    person = visit(server.url, extra_http_headers=caller("overseer"))
    for number, country in enumerate(("de", "de", "de", "de", "fr", "fr")):
        last = order(person, number, country)
    person.api("POST", f"instances/{last}/operations", {"operation": "TERMINATE"})
    person.start("stuck")
    person.start("story", gate=str(tmp_path / "gate"))
    page = person.open("overview")
    expect(page.locator(".total b")).to_have_text(["1", "4", "2"])
    for activity, state, amount in [("pack", "paused", 4), ("route", "escalated", 1), ("nap", "paused", 1)]:
        expect(node(page, activity)).to_have_attribute("data-state", state)
        expect(node(page, activity).locator(".node-state")).to_have_text(str(amount))
    expect(node(page, "tell")).to_have_attribute("data-state", "executing")
    expect(node(page, "score")).to_have_attribute("data-state", "escalated")

    read = "links => links.map(link => [link.hash, link.querySelector('b, .node-state').textContent])"
    figures = set(map(tuple, page.locator("a.figure, a.node").evaluate_all(read)))
    assert len(figures) == 21
    for address, amount in figures:
        listed = person.api("GET", f"instances?{address.partition('?')[2]}")["items"]
        assert len(listed) == int(amount), address
    node(page, "pack").click()
    expect(rows(page)).to_have_count(4)
    (tmp_path / "gate").touch()
