"""The chat page: every message is sent once, and every turn says how it stands."""

import pytest
from playwright.sync_api import expect

from tests.console.browsing import button, caller, task, wait_until_held

CHAT = """id: %s
name: Helper
description: It answers briefly.
chat: {ifBusy: %s, history: 0}
variables: {tone: {type: string, label: Tone, scope: chat}}
activities:
  - {id: start, type: START}
  - {id: sort, type: LLM_AGENT, config: {prompt: Reply with markup, transcript: false}}
  - id: reply
    name: Front desk
    type: LLM_AGENT
    config: {prompt: "{{ message }}", tools: [{skill: transfer, confirm: true}]}
  - {id: end, type: END}
routes:
  - {from: start, to: sort}
  - {from: sort, to: reply}
  - {from: reply, to: end, when: tone != "lost"}
"""


@pytest.fixture
def chatting(admin, visit, server, request):
    """A user of the test's own, on a new chat's page."""

    def begin(if_busy="ENQUEUE", roles="", **options):
        flow_id = f"chat_{if_busy.lower()}"
        admin.api("PUT", f"flows/{flow_id}", CHAT % (flow_id, if_busy))
        person = visit(server.url, extra_http_headers=caller(request.node.originalname, roles), **options)
        return person, person.open(f"chats?flowId={flow_id}")

    return begin


def turn(page, number):
    return page.locator(f'[data-turn="{number}"]')


def say(page, text, number=None):
    box = page.locator(".composer > .row textarea")
    box.fill(text)
    box.press("Enter")
    if number:
        expect(turn(page, number).locator(".said")).to_have_text(text)


def chat_id(page):
    return page.url.rpartition("/")[2]


def test_a_reply_streams_survives_a_reload_and_holds_up_the_queue(chatting):
    person, page = chatting()
    held = []
    page.route("**/v1/instances", lambda route: held.append(route), times=1)
    say(page, "Ramble on <i>now</i>")
    wait_until_held(page, held)
    expect(button(page, "Send message")).to_be_disabled()
    page.keyboard.press("Enter")
    held[0].continue_()
    expect(turn(page, 1).locator(".reply")).to_contain_text("a b c d e")
    expect(turn(page, 1).locator(".said")).to_have_text("Ramble on <i>now</i>")
    expect(page.get_by_label("Message", exact=True)).to_be_focused()
    page.keyboard.press("Enter")
    so_far = turn(page, 1).locator(".reply")
    page.reload()
    expect(so_far).to_contain_text("a b c d e")
    assert so_far.inner_text().count("a b c") == 1

    say(page, "Never mind", 2)
    page.get_by_label("Message", exact=True).fill("Short now")
    button(page, "Send message").dblclick()
    expect(page.locator(".turn .badge")).to_have_text(["Queued", "Queued"])
    button(turn(page, 2), "Withdraw").click()
    expect(turn(page, 2).locator(".badge")).to_have_text("Terminated")
    button(turn(page, 1), "Stop").click()
    expect(turn(page, 3)).to_have_attribute("data-state", "completed")
    expect(page.locator(".reply")).to_have_text(["Short <b>it</b> is."])
    assert [chat["lastTurn"] for chat in person.api("GET", "chats")["items"]] == [3]
    expect(page.locator(".chat-list strong")).to_have_text(["Ramble on <i>now</i>"])


def test_a_second_message_interrupts_or_is_refused_and_kept(chatting):
    _, page = chatting("INTERRUPT")
    say(page, "Ramble on", 1)
    say(page, "Short now", 2)
    expect(turn(page, 1).locator(".badge")).to_have_text("Interrupted")
    expect(turn(page, 2).locator(".reply strong")).to_have_text("is")

    person, page = chatting("REJECT")
    say(page, "Transfer it", 1)
    say(page, "Short now")
    expect(page.get_by_role("alert")).to_contain_text("this one was not sent")
    button(task(page, "reply"), "Approve").click()
    expect(turn(page, 1)).to_have_attribute("data-state", "completed")
    button(page, "Send message").click()
    expect(turn(page, 2).locator(".said")).to_have_text("Short now")
    person.excuse("status of 409")


def test_an_approval_and_an_escalation_are_answered_in_the_chat_in_chinese(chatting):
    person, page = chatting(roles="admin", locale="zh-CN", viewport={"width": 390, "height": 800})
    page.get_by_text("其他输入").click()
    page.get_by_label("Tone").fill("lost")
    say(page, "Transfer it", 1)
    card = task(page, "reply")
    card.get_by_label("payee").fill("Bob")
    card.get_by_label("sum").fill("101")
    card.locator(".actions .primary").click()
    expect(card.locator(".field-problem")).to_have_text(["查无此人", "不能大于 100。"])
    card.get_by_label("payee").fill("Ann")
    card.get_by_label("sum").fill("60")
    card.locator(".actions .primary").click()
    expect(page.locator(".reply")).to_have_text("It is sent.")
    escalation = page.locator('.task[data-kind="exception_panel"]')
    escalation.get_by_label("Tone").fill("calm")
    escalation.locator(".actions .primary").click()
    expect(turn(page, 1)).to_have_attribute("data-state", "completed")
    expect(page.locator(".excerpt")).to_contain_text("A person changed the arguments")
    page.locator(".tool > summary").click()
    expect(page.locator('.tool [data-key="result"]')).to_contain_text("60 sent to Ann")
    assert page.locator("main").evaluate("main => main.scrollWidth") == 390
    person.excuse("status of 422")


def test_a_second_tap_does_not_answer_the_approval_that_comes_next(chatting):
    person, page = chatting(viewport={"width": 390, "height": 700}, has_touch=True)
    # However slow this machine is, the second tap comes while the view is held.
    page.evaluate("""() => {
      const original = setTimeout;
      window.setTimeout = (work, ms) => original(work, ms === 1500 ? 600_000 : ms);
    }""")
    say(page, "Transfer twice", 1)
    approve = button(task(page, "reply"), "Approve")
    expect(approve).to_be_in_viewport(ratio=1)
    box = approve.bounding_box()
    for _ in range(2):
        page.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        expect(task(page, "reply").get_by_label("sum")).to_have_value("2")
    expect(approve).not_to_be_in_viewport()
    [still_open] = person.api("GET", f"instances/{chat_id(page)}")["tasks"]
    assert still_open["config"]["arguments"]["sum"] == 2


def test_earlier_turns_are_read_and_only_the_owner_writes_until_the_chat_is_deleted(chatting, admin):
    person, page = chatting()
    say(page, "Transfer it", 1)
    expect(task(page, "reply")).to_be_visible()
    page.locator(".following").evaluate("log => log.scrollTo(0, 0)")
    button(task(page, "reply"), "Reject").click()
    body = {"flowId": "chat_enqueue", "chatId": chat_id(page)}
    for number in range(2, 24):
        person.api("POST", "instances", body | {"variables": {"message": f"Short now {number}"}})
    expect(page.locator('.turn[data-state="completed"]')).to_have_count(23)
    expect(turn(page, 23)).to_be_in_viewport()

    other = admin.open(f"chats/{chat_id(page)}")
    expect(other.locator(".turn")).to_have_count(20)
    expect(other.locator(".composer")).to_contain_text("can write in this chat")
    button(other, "Show earlier turns").click()
    expect(other.locator(".said")).to_have_text(["Transfer it", *(f"Short now {n}" for n in range(2, 24))])
    expect(button(other, "Show earlier turns")).to_be_hidden()

    button(page, "Delete chat").click()
    button(page, "Delete").click()
    expect(page.get_by_text("No chats yet")).to_be_visible()
    other.bring_to_front()
    expect(other.get_by_text("There is no such chat")).to_be_visible()
    for each in (person, admin):
        each.excuse("status of 404")
