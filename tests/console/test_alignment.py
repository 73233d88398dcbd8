"""The console and the engine agree: on events, on editable fields, and on words."""

import json
import re
from pathlib import Path

from playwright.sync_api import expect

import trioflow_server
from tests.console.browsing import button, edge, entry, expect_status, node, run_id, task, variable

CONSOLE = Path(trioflow_server.__file__).with_name("console")
SPY = """
for (const method of ["addEventListener", "dispatchEvent"]) {
  const original = EventTarget.prototype[method];
  const names = (window[`${method}Names`] = []);
  EventTarget.prototype[method] = function (first, ...rest) {
    if (this?.constructor.name === "RunStream") names.push(first.type ?? first);
    return original.call(this, first, ...rest);
  };
}
"""


def own_code():
    return "".join(path.read_text() for path in CONSOLE.rglob("*.js") if "vendor" not in path.parts)


def expect_display(card, template, icon):
    expect(card).to_have_attribute("data-template", template)
    expect(card).to_have_attribute("data-icon", icon)


def test_every_event_is_emitted_listened_to_once_and_shown(admin, tmp_path):
    admin.context.add_init_script(SPY)
    page = admin.watch("everything", gate=str(tmp_path / "gate"))
    build = entry(page, "build")
    expect(build.locator(".heartbeat")).to_contain_text("of about 10s")
    expect(build).to_contain_text("first draft")
    expect(build.locator('[data-event="file_progress"]')).to_contain_text("3 of 12 lines")
    expect(build.locator('[data-event="progress"] progress')).to_have_attribute("value", "40")
    expect(node(page, "build")).to_have_attribute("data-state", "executing")
    expect(edge(page, "start", "studio")).to_have_attribute("data-state", "taken")
    expect(edge(page, "ask", "wait")).to_have_attribute("data-state", "predicted")
    (tmp_path / "gate").touch()

    # Inferred where there is no meta; else the skill's, the activity's or the flow's.
    expect_display(build.locator('[data-event="step"]').first, "plain_text", "parse")
    expect_display(build.locator('[data-event="step"]').last, "confirm_dialog", "save")
    expect_display(build.locator('[data-event="flow_viewfirst_check_fail"]'), "error_card", "failed")
    expect(build.locator('[data-event="flow_viewfirst_generate"] .detail')).to_contain_text("grid")
    expect(build.locator('[data-event="flow_viewfirst_check_fail"] .card-title')).to_have_text(
        "Check · Failed"
    )
    expect_display(build, "result_card", "validate")
    expect_display(entry(page, "ask"), "plain_text", "query")
    expect(entry(page, "ask").locator("> .detail")).to_contain_text("ask/history.json")
    expect(entry(page, "ask").locator(".thinking")).to_contain_text("A tool knows this.")
    expect(entry(page, "ask").locator(".reply strong")).to_have_text("42")

    expect(page.locator('.hook [data-reached="true"]')).to_have_count(1)
    button(page, "Send signal").click()
    button(page.get_by_role("dialog"), "Send").click()
    expect(page.locator('.hook [data-reached="true"]')).to_have_count(4)
    page.keyboard.press("Escape")
    expect(entry(page, "call").locator('.entry[data-activity="confirm"]')).to_contain_text("Go on?")
    button(task(page, "confirm"), "Confirm").click()
    expect(entry(page, "break")).to_contain_text("Attempt 1 failed")
    button(task(page, "break"), "Terminate").click()
    button(task(page, "break").locator(".actions"), "Terminate").click()
    expect_status(page, "Terminated")
    dispatched = page.evaluate("dispatchEventNames")

    button(page, "Archive").click()
    expect_status(page, "Archived")
    page.reload()
    page.wait_for_function("() => dispatchEventNames.includes('flow_archived')")
    names = sorted([*admin.api("GET", "event-types"), "scene"])
    assert sorted(page.evaluate("addEventListenerNames")) == names
    assert sorted({*dispatched, *page.evaluate("dispatchEventNames")}) == names

    page.get_by_role("link", name="Open this run").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Approval")
    expect(entry(page, "confirm")).to_contain_text("admin answered: confirm")


def test_every_field_of_a_start_form_is_persisted_and_consumed(admin):
    page = admin.open("flows/inputs")
    typed = {
        "Title": "007",
        "Order": "9007199254740993",
        "Address": '{"city": "杭州"}',
        "Extra": "plain",
        "PIN": "001234",
    }
    for label, text in typed.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_label("Urgent").check()
    page.get_by_label("Files").set_input_files(
        {"name": "a.txt", "mimeType": "text/plain", "buffer": b"hello"}
    )
    button(page, "Use a link").click()
    page.get_by_label("Link to a file").fill("https://files.invalid/%E5%9B%BE.png")
    button(page, "Add").click()
    expect(page.locator(".field")).to_have_count(8)
    expect(page.get_by_text("Uploaded")).to_be_visible()
    with page.expect_request("**/v1/instances") as request:
        button(page, "Start run").click()
    expect_status(page, "Completed")

    uploaded, linked = request.value.post_data_json["variables"]["files"]
    assert uploaded == {"key": uploaded["key"], "name": "a.txt", "type": "file"}
    assert linked == {"url": "https://files.invalid/%E5%9B%BE.png", "name": "图.png", "type": "image"}
    state = admin.api("GET", f"instances/{run_id(page)}")
    values = ["007", 9007199254740993, True, {"city": "杭州"}, ["new"], "plain"]
    assert [
        state["variables"][key] for key in ("title", "order", "urgent", "address", "tags", "extra")
    ] == values
    assert state["result"] == [*values, {"passwordLength": 6, "upload": "hello"}]
    expect(variable(page, "order")).to_have_text("9007199254740993")
    expect(variable(page, "pin")).to_have_text("••••••••")


def test_an_edited_definition_is_checked_persisted_and_consumed(admin):
    page = admin.open("flows")
    button(page, "New flow").click()
    page.get_by_label("Flow id").fill("请假")
    page.keyboard.press("Enter")
    text = page.get_by_label("Definition")
    outline = text.input_value()

    text.fill(outline.replace("to: review", "to: reviw"))
    page.get_by_role("button", name=re.compile("Line 7.*review")).click()
    assert "reviw" in text.evaluate("area => area.value.slice(area.selectionStart, area.selectionEnd)")
    expect(button(page, "Deploy")).to_be_disabled()

    edited = outline.replace("review", "sign_off").replace("Go on?", "Three days off?") + "# kept\n"
    text.fill(edited)
    page.reload()
    expect(node(page, "sign_off")).to_be_visible()
    button(page, "Deploy").click()
    button(page, "Start run").click()
    expect(task(page, "sign_off")).to_contain_text("Three days off?")
    assert admin.api("GET", "flows/请假")["source"] == edited
    admin.excuse("dryRun=true")


def test_every_text_has_one_translation_with_the_same_blanks():
    used = set(re.findall(r'\bt\(\s*"([^"]*)"', own_code()))
    rows = re.findall(r'^  (".*"): (".*"),$', (CONSOLE / "lib" / "chinese.js").read_text(), re.MULTILINE)
    assert sorted(json.loads(english) for english, _ in rows) == sorted(used)
    for english, chinese in rows:
        assert sorted(re.findall(r"\{\w+}", english)) == sorted(re.findall(r"\{\w+}", chinese))


def test_the_icons_shipped_are_those_in_use():
    shipped = set(re.findall(r'<symbol id="([^"]+)"', (CONSOLE / "vendor/lucide/icons.svg").read_text()))
    code = own_code()
    assert set(re.findall(r'(?:icon|\{Icon} name)="([^"]+)"', code)) <= shipped
    assert {name for name in shipped if f'"{name}"' not in code} == set()
