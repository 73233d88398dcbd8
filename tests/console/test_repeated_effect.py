"""The panel that asks before an effect is made again."""

from playwright.sync_api import expect

from tests.console.browsing import button, run_id, task
from tests.support import flow, work


def test_both_calls_are_shown_and_moving_on_is_offered_first(admin):
    page = admin.watch("paying")
    expect(task(page, "review")).to_be_visible()
    instance = f"instances/{run_id(page)}"
    [review] = admin.api("GET", instance)["tasks"]
    back = {"operation": "RETURN", "confirmId": review["confirmId"], "target": "add"}
    admin.api("POST", f"{instance}/operations", back)

    card = task(page, "pay")
    expect(card.get_by_role("heading", level=3)).to_have_text("This may repeat an earlier call")
    expect(card.locator('[data-call="earlier"] [data-key="number"] dd')).to_have_text("100")
    expect(card.locator('[data-call="new"] [data-key="number"] dd')).to_have_text("200")
    expect(button(card, "Skip")).to_have_attribute("aria-pressed", "true")
    expect(card).to_contain_text("the earlier call's result")
    button(card, "Move on").click()
    expect(task(page, "review")).to_be_visible()
    assert admin.api("GET", instance)["outputs"]["pay"] == 200


def test_a_call_with_no_result_is_not_offered_as_one(admin):
    activities = {
        "card": work(skill="refuse", idempotent=False, reason="No reply"),
        "wire": work(skill="double", idempotent=False, number=1),
    }
    main = flow("start > card > end; card ! wire > end", activities, id="fallback")
    admin.api("PUT", "flows/fallback", main.text.encode())
    card = task(admin.watch("fallback"), "wire")
    expect(card).to_contain_text("Does not make this call, and takes what you give as its result.")
    expect(card).not_to_contain_text("the earlier call's result")
