"""What is shown is what happened: through reloads, outages, many tabs and hostile text."""

from playwright.sync_api import expect

from tests.console.browsing import button, entry, expect_status, node, run_id, task, transcript

HALF, WHOLE = "The quick 棕色 fox", "The quick 棕色 fox jumps over the dog."
MARKUP = '<script>top.ran = true</script><img src="/logo.svg?canary" onerror="top.ran = true"><h1>Hello</h1>'


def test_a_reload_in_mid_sentence_and_a_restart_give_the_same_transcript(admin, server, tmp_path):
    steady = admin.watch("story", gate=str(tmp_path / "gate"))
    reloaded = admin.open(f"runs/{run_id(steady)}")
    expect(reloaded.locator(".reply")).to_have_text(HALF)
    reloaded.reload()
    expect(reloaded.locator(".reply")).to_have_text(HALF)

    server.kill()
    expect(steady.locator(".connection")).to_contain_text("Connection lost")
    expect(steady.get_by_role("alert")).to_contain_text("The server cannot be reached.")
    expect(steady.locator(".reply")).to_have_text(HALF)
    expect_status(steady, "Running")
    (tmp_path / "gate").touch()
    server.start()

    expect_status(steady, "Completed")
    expect(steady.get_by_role("alert")).to_have_count(0)
    expect(steady.locator(".reply")).to_have_text(WHOLE)
    shown = transcript(admin, steady)
    assert transcript(admin, reloaded) == shown
    reloaded.reload()
    assert transcript(admin, reloaded) == shown
    admin.excuse("net::ERR_")


def test_ten_tabs_on_ten_live_runs_can_approve(visit, server):
    person = visit(server.url, viewport={"width": 400, "height": 500})
    tabs = [person.watch("approval") for _ in range(10)]
    for tab in tabs:
        expect(tab.locator(".connection")).to_have_text("Live")
    for tab in reversed(tabs):
        button(tab, "Confirm").click()
        expect_status(tab, "Completed")


def test_markup_stays_inert(admin):
    requested = []
    admin.context.on("response", lambda response: requested.append(response.url))
    file_name = "<img src=canary onerror=top.ran=true>.txt"
    page = admin.open("flows/markup")
    page.get_by_label("Text").fill(MARKUP)
    page.get_by_label("File", exact=True).set_input_files(
        {"name": file_name, "mimeType": "text/html", "buffer": b"."}
    )
    expect(page.get_by_text("Uploaded")).to_be_visible()
    button(page, "Start run").click()

    expect(task(page, "confirm").locator(".markdown")).to_have_text(MARKUP)
    expect(page.locator(".file-chip")).to_have_text(file_name)
    expect(node(page, "reply")).to_contain_text("<i>Reply</i>")
    expect(page.locator(".reply")).to_contain_text("<script>window.ran = true</script>")
    expect(page.locator(".reply strong")).to_have_text("bold")
    page.get_by_text("a link", exact=True).click()
    for name in ("page.html", "drawing.svg"):
        entry(page, "publish").get_by_role("button", name=name).click()
        expect(page.locator("iframe")).to_have_attribute("sandbox", "")
        expect(page.frame_locator("iframe").get_by_role("heading")).to_have_text("Hello")
        picture = page.frame_locator("iframe").locator("img")
        expect(picture).to_have_js_property("complete", True)
        expect(picture).to_have_js_property("naturalWidth", 0)
        page.keyboard.press("Escape")
    entry(page, "publish").get_by_role("button", name="notes.md").click()
    expect(page.locator(".preview")).to_have_text(MARKUP)

    assert page.locator("main").locator("script, img, b, [onerror], [href^=javascript]").count() == 0
    assert page.evaluate("window.ran") is None
    assert [url for url in requested if "canary" in url] == []
    admin.excuse("Content Security Policy")


def test_a_prompt_too_deep_to_parse_is_shown_as_text_and_can_be_answered(admin):
    page = admin.watch("markup", text=">" * 20_000 + " deep")
    expect(task(page, "confirm")).to_contain_text(">>> deep")
    button(page, "Confirm").click()
    expect_status(page, "Completed")


def test_a_long_run_draws_its_end_and_the_rest_on_request(admin):
    page = admin.watch("rounds", left=150)
    expect_status(page, "Completed")
    expect(node(page, "count").locator(".node-state")).to_have_text("150")
    expect(entry(page, "end")).to_be_in_viewport()
    expect(page.locator(".entry")).to_have_count(40)
    page.get_by_role("button", name="Show earlier").click()
    expect(page.locator(".entry")).to_have_count(80)


def test_an_unknown_run_is_an_error_and_nothing_more(admin):
    page = admin.open("runs/0123456789abcdef")
    expect(page.get_by_role("alert")).to_contain_text("There is no instance")
    expect(page.locator(".run")).to_have_count(0)
    admin.excuse("status of 404")


def test_history_is_loaded_only_on_demand(admin):
    requested = []
    admin.context.on("request", lambda request: requested.append(request.url))
    page = admin.watch("operations")
    node(page, "draft").click()
    expect(page.locator(".entry")).to_have_count(1)
    assert not any("history.json" in url for url in requested)
    button(page, "History").click()
    expect(page.locator(".history")).to_contain_text("Worked")
