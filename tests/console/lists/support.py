from playwright.sync_api import expect

from tests.console.browsing import button


def order(person, number, country="de", **labels):
    """It waits at `pack`, or for any other country is escalated."""
    body = {"flowId": "order", "variables": {"number": str(number), "country": country}, "labels": labels}
    return person.api("POST", "instances", body)["processInstId"]


def rows(page):
    return page.locator(".runs tbody tr")


def row(page, run):
    return page.locator(f'tr[data-run="{run}"]')


def expect_runs(page, *runs):
    expect(rows(page)).to_have_count(len(runs))
    for run in runs:
        expect(row(page, run)).to_be_visible()


def choose_operation(page, label):
    button(page, "Act…").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Operation").select_option(label=label)
    return dialog
