"""Nobody's text is replaced unasked, and a verdict is that of the text in view."""

from playwright.sync_api import expect

from tests.console.browsing import button, edge, node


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


CLAIM = """id: checked
variables: {amount: {type: number, required: true}}
activities:
  - {id: start, type: START}
  - {id: review, name: <b>Review</b>, type: HUMAN, timeout: 2d, config: {prompt: "Pay?"}}
  - {id: pay, type: TASK, subMode: PASS}
  - {id: end, type: END}
routes:
  - {from: start, to: review, when: amount > 500}
  - {from: start, to: pay, otherwise: true}
  - {from: review, to: pay}
  - {from: review, to: pay, onError: true}
  - {from: pay, to: end}
properties:
  - {before: pay, holds: 'amount <= 500 or outputs.review is defined'}
"""


def test_a_finding_is_marked_and_played_and_never_outlives_its_text(admin):
    page = admin.open("flows/checked/new")
    text, verification = page.get_by_label("Definition", exact=True), page.locator(".verification")
    text.fill(CLAIM)
    expect(verification).to_have_attribute("data-verdict", "fail")
    expect(page.locator('.code-area [data-note="A property does not hold"]')).to_contain_text("before: pay")
    verification.get_by_role("button", name="Line 15").click()
    expect(page.locator(".story li span")).to_have_text(
        ['The flow starts {"amount":501}', "<b>Review</b>: the deadline passes, 2d later"]
    )
    expect(node(page, "review")).to_have_attribute("data-state", "executing")
    expect(edge(page, "start", "review")).to_have_attribute("data-state", "taken")
    expect(node(page, "pay")).to_have_attribute("data-state", "idle")
    button(page, "Play").click()
    expect(node(page, "pay")).to_have_attribute("data-state", "escalated")
    button(page, "Previous").click()
    expect(node(page, "pay")).to_have_attribute("data-state", "idle")

    held = []
    page.route("**/verify?*", lambda route: held.append(route))
    mended = CLAIM.replace("to: pay, onError", "to: end, onError")
    with page.expect_request("**/verify?*"):
        text.fill(mended + "# dropped")
    expect(verification).to_have_attribute("data-verdict", "none")
    expect(page.locator(".story, .problems, [data-note]")).to_have_count(0)
    with page.expect_event("requestfailed", lambda request: "/verify" in request.url):
        text.fill(mended[:-3])
    page.unroute("**/verify?*")

    page.route("**/verify?*", lambda route: route.continue_(url=f"{route.request.url}&states=1"), times=1)
    text.fill(mended)
    expect(verification).to_have_attribute("data-verdict", "incomplete")
    expect(verification).to_contain_text("the flow is not verified")
    expect(page.get_by_text("No problems")).to_be_hidden()
    page.get_by_label("Unusual steps").select_option("1")
    expect(verification.get_by_role("status")).to_have_text("No problems")
    admin.excuse("status of 422")
