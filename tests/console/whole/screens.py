"""Each function brings up some screens in turn, and yields a name with the part that is drawn last."""

from playwright.sync_api import expect

from tests.console.browsing import task
from tests.console.chat.test_chatting import CHAT, say, turn
from tests.console.editor.test_editing import CLAIM
from tests.console.editor.test_versioning import FLOW


def _press(page, icon):
    """By its icon, which is the same in every language."""
    page.locator(f".page-head .button:has(.icon-{icon})").click()


def editor_screens(person, page, _):
    person.api("PUT", "flows/seen", CLAIM.replace("checked", "seen").replace("500", "100"))
    person.api("PUT", "flows/seen", CLAIM.replace("checked", "seen"))
    page.goto("/#/flows/seen/edit")
    expect(page.locator(".verification")).to_have_attribute("data-verdict", "fail")
    yield "findings", page.locator(".problems")
    page.locator(".problems button").first.click()
    yield "story", page.locator(".story")
    _press(page, "history")
    yield "versions", page.locator(".difference")
    page.keyboard.press("Escape")


def version_screens(person, page, _):
    person.api("PUT", "flows/moved", FLOW % "moved")
    run = person.api("POST", "instances", {"flowId": "moved", "labels": {"order": "B-1"}})["processInstId"]
    page.goto(f"/#/runs/{run}")
    yield "usage", task(page, "review")
    person.api("PUT", "flows/moved", (FLOW % "moved").replace("review", "check"))
    for name, icon in (("fork", "git-fork"), ("migrate", "git-commit-horizontal")):
        _press(page, icon)
        page.locator('dialog [type="submit"]').click()
        yield name, page.locator(".dry-run")
        page.keyboard.press("Escape")


def chat_screens(person, page, _):
    person.api("PUT", "flows/helper", CHAT % ("helper", "ENQUEUE"))
    page.goto("/#/chats?flowId=helper")
    yield "new-chat", page.locator(".composer")
    say(page, "Transfer it", 1)
    say(page, "Short now", 2)
    yield "chat-approval", task(page, "reply")
    task(page, "reply").locator(".actions .primary").click()
    expect(turn(page, 2)).to_have_attribute("data-state", "completed")
    yield "chat", turn(page, 2).locator(".reply")
