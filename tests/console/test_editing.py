"""Nobody's text is replaced unasked."""

from playwright.sync_api import expect

from tests.console.browsing import button


def test_a_deployment_replaces_only_what_its_draft_began_from(admin):
    def source():
        return admin.api("GET", "flows/contested")["source"]

    page = admin.open("flows/contested/new")
    text = page.get_by_label("Definition", exact=True)
    first = text.input_value().replace("Go on?", "Mine?")
    text.fill(first)
    button(page, "Deploy").click()
    expect(button(page, "Start run")).to_be_visible()
    page.go_back()
    expect(text).to_have_value(first)
    expect(button(page, "Deploy")).to_be_disabled()

    text.fill(mine := first + "# my comment\n")
    button(page, "Discard changes").click()
    expect(text).to_have_value(first)
    button(page, "Undo").click()
    admin.api("PUT", "flows/contested", theirs := first + "# their comment\n")
    page.reload()
    button(page, "Deploy").click()
    expect(page.locator(".difference").locator("del, ins")).to_have_text(
        ["-# their comment", "+# my comment"]
    )
    assert source() == theirs
    button(page, "Replace their version").click()
    expect(button(page, "Start run")).to_be_visible()
    assert source() == mine

    page.goto("/#/flows/raced/new")
    expect(text).not_to_have_value(mine)
    admin.api("PUT", "flows/raced", first.replace("contested", "raced"))
    button(page, "Deploy").click()
    expect(page.locator(".difference del")).to_contain_text("Mine?")
    admin.excuse("status of 412")
