"""Nothing is paid twice, and nothing goes unpaid, however the case comes back to a payment."""

import httpx2
import pytest
import trio

import trioflow
from tests.core.bank import Bank, PlannedModel, agent, banking, pay, paying
from tests.support import (
    PASS,
    child,
    event,
    flow,
    group,
    human,
    open_tasks,
    reason,
    sets,
    special,
    work,
)
from trioflow.activities.mcp.servers import McpTool, McpToolError
from trioflow.activities.skills.skill import Skill
from trioflow.models.interface import ToolSchema
from trioflow.runtime.opening import Project

both_ways = pytest.mark.parametrize("restarts", [False, True], ids=["in one process", "across restarts"])
idempotent_or_not = pytest.mark.parametrize("idempotent", [True, False])

LOST = TimeoutError("The reply was lost")
COUNTER = {"n": {"default": 0}}
ENTER = human(fields={"amount": {"type": "any"}})
ENTERED = "{{ outputs.enter.data.amount }}"
REVIEWED = "start > enter > pay > review > end"
PAYING_CHILD = flow("start > pay > end", {"pay": pay("{{ amount }}")}, id="child", variables={"amount": {}})


def with_rework(text, rework):
    """The same flow, with `rework` on its backward routes."""
    written = f'"backward": true, "rework": {str(rework).lower()}'
    return text._replace(text=text.text.replace('"backward": true', written))


async def enter(run, amount):
    await run.answer("enter", data={"amount": amount})


async def enter_again(run, amount):
    await run.answer("review", "RETURN", target="enter")
    await enter(run, amount)


async def question(run, activity="pay"):
    escalation = (await run.task(activity)).escalation
    return escalation.reason_code, escalation.earlier_call.input, escalation.input


def asks_about(earlier, now):
    return "repeated_effect", {"amount": earlier}, {"amount": now}


@both_ways
@idempotent_or_not
async def test_an_agent_that_pays_in_another_round_pays_once(autojump_clock, restarts, idempotent):
    model = PlannedModel([("look", {})], paying(100), [], paying(100), [])
    main = flow(
        "start > a > review > end", {"a": agent({"skill": "look"}, {"skill": "pay"}), "review": human()}
    )
    async with banking(main, model=model, idempotent=idempotent, restarts=restarts) as (run, bank):
        await run.answer("review", "RETURN", target="a")
        if not idempotent:
            assert (await reason(run, "a"), len(bank.keys)) == ("outcome_unknown", 1)
            await run.answer("a")
        assert (bank.paid, model.told, await open_tasks(run)) == ([100], ["paid 100"], ["review"])


@both_ways
async def test_a_model_that_repeats_a_call_which_timed_out_pays_once(autojump_clock, restarts):
    main = flow("start > go > a > end", {"go": human(), "a": agent() | {"timeout": 5}})
    model = PlannedModel(paying(100), paying(100), paying(100), [])
    faults = ["hang"] * (1 + restarts)
    async with banking(main, model=model, faults=faults, restarts=restarts) as (run, bank):
        await run.answer("go")
        await run.result()
        # The third call follows a success, so it is a second payment.
        assert "timed out" in model.told[0] and bank.paid == [100, 100]
        assert len(set(bank.keys[:-1])) == 1


async def test_a_model_that_changes_a_call_of_unknown_outcome_is_stopped(autojump_clock):
    model = PlannedModel(paying(100), paying(101), [])
    async with banking(flow("start > a > end", {"a": agent()}), model=model, faults=[LOST]) as (run, bank):
        assert await question(run, "a") == asks_about(100, 101)
        await run.answer("a", data="It was paid.")
        assert (bank.paid, model.told[-1]) == ([100], "It was paid.")


INSTALMENTS = {"reset": PASS | sets("n", 0), "count": PASS | sets("n", 1, "add"), "review": human()}


@both_ways
@pytest.mark.parametrize(("amount", "paid"), [("{{ n }}", [1, 2, 3]), (5, [5, 5, 5])])
async def test_rework_to_before_a_loop_finds_every_round(autojump_clock, restarts, amount, paid):
    routes = "start > reset > count > pay; pay < count if n < 3; pay > review else; review > end"
    main = flow(routes, INSTALMENTS | {"pay": pay(amount)}, variables=COUNTER, guards={"maxBackward": 9})
    async with banking(main, restarts=restarts) as (run, bank):
        for _ in range(2):
            await run.answer("review", "RETURN", target="reset")
        assert (bank.paid, bank.keys) == (paid, bank.keys[:3] * 3)


@both_ways
async def test_rework_inside_a_round_leaves_the_earlier_rounds_alone(autojump_clock, restarts):
    routes = "start > pay > review; review < pay if n < 3; review > end else"
    main = flow(routes, {"pay": pay(5), "review": human() | sets("n", 1, "add")}, variables=COUNTER)
    async with banking(with_rework(main, False), restarts=restarts) as (run, bank):
        await run.answer("review")
        await run.answer("review", "RETURN", target="pay")
        await run.answer("review")
        first, second, second_again, third = bank.keys
        assert (bank.paid, second) == ([5, 5, 5], second_again) and len({first, second, third}) == 3


@both_ways
@idempotent_or_not
async def test_an_error_route_back_to_a_payment_with_a_lost_reply_pays_once(
    autojump_clock, restarts, idempotent
):
    main = flow("start > go > pay > end; pay !< pay", {"go": human(), "pay": pay()})
    async with banking(main, faults=[LOST], idempotent=idempotent, restarts=restarts) as (run, bank):
        await run.answer("go")
        if not idempotent:
            assert (await reason(run, "pay"), len(bank.keys)) == ("outcome_unknown", 1)
            await run.answer("pay", "RESUME")
        await run.result()
        assert (bank.paid, len(bank.keys)) == ([100], 2)


REDO = flow(
    "start > enter > pay > review; review < enter if output.action == 'redo'; review > end else",
    {"enter": ENTER, "pay": pay(ENTERED), "review": human("redo", "fine")},
)


@both_ways
@pytest.mark.parametrize(("answer", "paid"), [("SEND", [100]), ("RESUME", [100, 100])])
async def test_a_backward_route_that_undoes_an_answer_and_does_not_say_why_asks(
    autojump_clock, restarts, answer, paid
):
    async with banking(REDO, restarts=restarts) as (run, bank):
        await enter(run, 100)
        await run.answer("review", action="redo")
        await enter(run, 100)
        assert (await question(run), bank.paid) == (asks_about(100, 100), [100])
        assert "`rework: true`" in (await run.task("pay")).escalation.message
        await run.answer("pay", answer)
        assert (bank.paid, (await run.state()).outputs["pay"]) == (paid, "paid 100")


@pytest.mark.parametrize(("rework", "paid"), [(True, [100]), (False, [100, 100])])
async def test_a_backward_route_that_says_why_asks_nobody(autojump_clock, rework, paid):
    async with banking(with_rework(REDO, rework)) as (run, bank):
        await enter(run, 100)
        await run.answer("review", action="redo")
        await enter(run, 100)
        assert (bank.paid, await open_tasks(run)) == (paid, ["review"])


async def test_an_answer_inside_a_child_makes_a_backward_route_unclear_too(autojump_clock):
    main = flow("start > pay > sub; sub < pay if true; sub > end else", {"pay": pay(), "sub": child()})
    async with banking(main, flow("start > ask > end", {"ask": human()}, id="child")) as (run, _):
        await run.answer("ask")
        assert await question(run) == asks_about(100, 100)


TOTAL = {"add": PASS | sets("n", 100, "add"), "pay": pay("{{ n }}"), "review": human()}


@both_ways
async def test_a_total_that_grew_in_rework_asks(autojump_clock, restarts):
    main = flow("start > add > pay > review > end", TOTAL, variables=COUNTER)
    async with banking(main, restarts=restarts) as (run, bank):
        await run.answer("review", "RETURN", target="add")
        assert (await question(run), bank.paid) == (asks_about(100, 200), [100])
        [noted] = (await run.history("pay"))["escalations"]
        assert (noted["earlierInput"], noted["input"]) == ({"amount": 100}, {"amount": 200})
        await run.answer("pay", "INTERVENE_EXCEPTION", variables={"n": 100})
        assert (bank.paid, await open_tasks(run)) == ([100], ["review"])


@both_ways
async def test_a_total_inside_a_group_that_retries_is_paid_once(autojump_clock, restarts):
    inner = group("start1 > add > pay > review > end1", TOTAL) | {"timeout": 60, "retry": {"attempts": 2}}
    async with banking(flow("start > g > end", {"g": inner}, variables=COUNTER)) as (run, bank):
        if restarts:
            await run.lab.crash()
        await trio.sleep(70)
        assert (bank.paid, len(bank.keys), await open_tasks(run)) == ([100], 2, ["review"])


@both_ways
async def test_a_groups_retry_finds_every_round_of_a_loop_inside_it(autojump_clock, restarts):
    routes = "start1 > count > pay; pay < start1 if n % 2 == 1; pay > slow else; slow > end1"
    inner = group(routes, {"count": PASS | sets("n", 1, "add"), "pay": pay(5), "slow": human()})
    main = flow(
        "start > g > end", {"g": inner | {"timeout": 60, "retry": {"attempts": 2}}}, variables=COUNTER
    )
    async with banking(main, restarts=restarts) as (run, bank):
        await run.operate("PAUSE")
        await run.operate("RESUME")
        await trio.sleep(70)
        assert (bank.paid, len(bank.keys)) == ([5, 5], 4)


ACCOUNT = flow(
    REVIEWED,
    {
        "enter": human(fields={"account": {"type": "password"}}),
        "pay": pay(account="{{ outputs.enter.data.account }}"),
        "review": human(),
    },
)


@both_ways
@pytest.mark.parametrize(("wrong", "right"), [("DE02-1203-0000", "DE02-1203-0001"), ("4821", "4822")])
async def test_a_corrected_password_asks_and_then_gets_a_new_key(autojump_clock, restarts, wrong, right):
    async with banking(ACCOUNT, restarts=restarts) as (run, bank):
        await run.answer("enter", data={"account": wrong})
        await run.answer("review", "RETURN")
        await run.answer("enter", data={"account": right})
        escalation = (await run.task("pay")).escalation
        assert escalation.reason_code == "repeated_effect" and "a different password" in escalation.message
        assert escalation.input == escalation.earlier_call.input == {"amount": 100, "account": "********"}
        assert (await run.history("pay"))["escalations"][0]["earlierInput"] == escalation.input
        await run.answer("pay", "RESUME")
        assert bank.paid == [(100, wrong), (100, right)]


async def test_a_rotated_secret_key_moves_no_idempotency_key(autojump_clock):
    async with banking(ACCOUNT) as (run, bank):
        await run.answer("enter", data={"account": "DE02-1203-0000"})
        run.lab.seams.keys = [bytes(32), *run.lab.seams.keys]
        await run.lab.crash()
        await run.answer("review", "RETURN")
        await run.answer("enter", data={"account": "DE02-1203-0000"})
        assert (len(bank.paid), len(bank.keys)) == (1, 2)


async def test_a_link_that_is_signed_afresh_is_the_same_input(autojump_clock):
    activities = {"enter": human(fields={"scan": {"type": "file"}}), "review": human()}
    async with banking(flow(REVIEWED, activities | {"pay": pay("{{ outputs.enter.data.scan }}")})) as (
        run,
        bank,
    ):
        upload = await run.lab.engine.files.upload("scan.txt", b"An invoice", run.instance().caller)
        await run.answer("enter", data={"scan": [upload]})
        await trio.sleep(7200)
        await run.answer("review", "RETURN", target="pay")
        assert "signature=" in bank.paid[0][0] and (len(bank.paid), len(bank.keys)) == (1, 2)


RETRIED = flow("start > go > pay > end", {"go": human(), "pay": pay() | {"retry": {"attempts": 3}}})


@both_ways
@pytest.mark.parametrize(
    "error",
    [
        httpx2.ReadTimeout("slow"),
        ConnectionRefusedError(),
        trioflow.InvalidInput("after paying"),
        ExceptionGroup("both", [trioflow.RetryableError(), LOST]),
    ],
    ids=lambda error: type(error).__name__,
)
async def test_any_exception_leaves_work_that_is_not_idempotent_to_a_person(autojump_clock, restarts, error):
    async with banking(RETRIED, faults=[error], idempotent=False, restarts=restarts) as (run, bank):
        await run.answer("go")
        await trio.sleep(60)
        assert (await reason(run, "pay"), len(bank.keys)) == ("outcome_unknown", 1)


async def test_work_that_did_nothing_is_retried_under_its_key(autojump_clock):
    faults = [trioflow.RetryableError("busy")] * 3
    async with banking(RETRIED, faults=faults, idempotent=False) as (run, bank):
        await run.answer("go")
        await trio.sleep(60)
        assert await reason(run, "pay") == "activity_failed"
        await run.answer("pay", "RESUME")
        assert (bank.paid, bank.keys) == ([100], bank.keys[:1] * 4)


async def test_arguments_that_do_not_fit_did_nothing(autojump_clock):
    async def typed(amount: int): ...

    main = flow("start > pay > end", {"pay": pay("{{ 'ten' }}")})
    async with banking(main, skills={"pay": Skill(typed, "pay", idempotent=False)}) as (run, _):
        assert await reason(run, "pay") == "activity_failed"


@pytest.mark.parametrize("routes", ["start > pay > end", "start > pay > end; pay !< pay"])
async def test_a_pass_after_a_refusal_gets_a_new_key(autojump_clock, routes):
    faults = [trioflow.FinalError("declined")]
    async with banking(flow(routes, {"pay": pay()}), faults=faults, idempotent=False) as (run, bank):
        if await open_tasks(run):
            await run.answer("pay", "RESUME")
        assert (bank.paid, len(set(bank.keys))) == ([100], 2)


async def test_a_refusal_does_not_clear_an_earlier_attempt_of_unknown_outcome(autojump_clock):
    async with banking(RETRIED, faults=[LOST, trioflow.FinalError("signed out")]) as (run, bank):
        await run.answer("go")
        await trio.sleep(60)
        await run.answer("pay", "RESUME")
        assert (bank.paid, len(bank.keys)) == ([100], 3)


async def test_a_restored_skill_is_not_idempotent_again(autojump_clock):
    async with banking(RETRIED, faults=["hang"], idempotent=False) as (run, bank):
        await run.lab.crash(project=Project([], {}))
        await run.answer("go")
        assert await reason(run, "pay") == "activity_failed"
        await run.lab.crash(project=Project([], {"pay": Skill(bank.pay, idempotent=False)}))
        await run.answer("pay", "RESUME")
        await run.lab.crash()
        assert (await reason(run, "pay"), len(bank.keys)) == ("outcome_unknown", 1)


async def test_each_undone_call_is_asked_about_once_and_keeps_its_key(autojump_clock):
    main = flow(REVIEWED, {"enter": ENTER, "pay": pay(ENTERED), "review": human()}, guards={"maxBackward": 9})
    async with banking(main) as (run, bank):
        await enter(run, 100)
        await enter_again(run, 200)
        await run.answer("pay", "RESUME")
        await enter_again(run, 300)
        assert await question(run) == asks_about(200, 300)
        await run.answer("pay")
        await enter_again(run, 400)
        assert await question(run) == asks_about(200, 400)
        await run.answer("pay", "INTERVENE_EXCEPTION", target="enter")
        await enter(run, 100)
        assert (bank.paid, await open_tasks(run)) == ([100, 200], ["review"])


@idempotent_or_not
async def test_whoever_changes_this_very_calls_input_is_not_asked_again(autojump_clock, idempotent):
    main = flow("start > pay > end", {"pay": pay("{{ n }}")}, variables=COUNTER)
    async with banking(main, faults=[LOST, LOST], idempotent=idempotent) as (run, bank):
        await run.answer("pay", "INTERVENE_EXCEPTION", variables={"n": 0})
        await run.answer("pay", "INTERVENE_EXCEPTION", variables={"n": 7})
        await run.result()
        assert (bank.paid, len(bank.keys)) == ([0, 7], 3)


@both_ways
async def test_whoever_confirms_a_call_is_shown_the_earlier_one_and_not_asked_again(autojump_clock, restarts):
    main = flow(
        "start > a > review > end", {"a": agent({"skill": "pay", "confirm": True}), "review": human()}
    )
    async with banking(main, model=PlannedModel(paying(100), [], paying(60), []), restarts=restarts) as (
        run,
        bank,
    ):
        assert "earlierArguments" not in (await run.task("a")).config
        await run.answer("a", action="approve")
        await run.answer("review", "RETURN", target="a")
        assert (await run.task("a")).config["earlierArguments"] == {"amount": 100}
        await run.answer("a", action="approve")
        assert (bank.paid, await open_tasks(run)) == ([100, 60], ["review"])


async def test_calls_side_by_side_keep_their_own_keys(autojump_clock):
    main = flow("start > a > review > end", {"a": agent() | {"retry": {"attempts": 2}}, "review": human()})
    model = PlannedModel(paying(5, 5, 7), [], paying(7, 5, 5), [])
    async with banking(main, model=model, faults=[LOST]) as (run, bank):
        await trio.sleep(60)
        await run.answer("review", "RETURN", target="a")
        assert (sorted(bank.paid), len(bank.keys), await open_tasks(run)) == ([5, 5, 7], 7, ["review"])


def batch(**config):
    each = child("EACH", items=ENTERED, input={"amount": "{{ item }}"}, **config)
    return flow("start > enter > each > review > end", {"enter": ENTER, "each": each, "review": human()})


@both_ways
async def test_children_that_have_ended_are_found_in_any_order(autojump_clock, restarts):
    async with banking(batch(), PAYING_CHILD, restarts=restarts) as (run, bank):
        await enter(run, [1, 2, 2, 3])
        await enter_again(run, [4, 3, 2, 1, 2])
        assert (sorted(bank.paid), await open_tasks(run)) == ([1, 2, 2, 3, 4], ["review"])
        await enter_again(run, [1, 2, 2, 30, 4])
        assert await question(run) == asks_about(3, 30)


async def test_an_edited_item_whose_payment_is_unchanged_pays_once(autojump_clock):
    each = child("EACH", items=ENTERED, input={"amount": "{{ item.amount }}"})
    main = flow("start > enter > each > review > end", {"enter": ENTER, "each": each, "review": human()})
    async with banking(main, PAYING_CHILD) as (run, bank):
        await enter(run, [{"amount": 1, "note": "typo"}])
        await enter_again(run, [{"amount": 1, "note": "mended"}])
        assert (bank.paid, await open_tasks(run)) == ([1], ["review"])


async def test_one_childs_unknown_outcome_is_nothing_to_its_siblings(autojump_clock):
    routes = "start > pay > end; pay ! end"
    lenient = flow(routes, {"pay": pay("{{ amount }}")}, id="child", variables={"amount": {}})
    async with banking(batch(concurrency=1), lenient, faults=[LOST]) as (run, bank):
        await enter(run, [1, 1, 2])
        assert (bank.paid, await open_tasks(run)) == ([1, 1, 2], ["review"])


async def test_a_retry_of_failed_children_pays_each_once_and_asks_nobody(autojump_clock):
    failed = set()

    async def flaky(amount, fails_for):
        if amount == fails_for and amount not in failed:
            failed.add(amount)
            raise ValueError("once")

    activities = {
        "before": work(skill="flaky", amount="{{ amount }}", fails_for=1),
        "pay": pay("{{ amount }}"),
        "after": work(skill="flaky", amount="{{ amount }}", fails_for=2),
    }
    options = {"id": "child", "variables": {"amount": {}}, "guards": {"onTrip": "FAIL"}}
    each = child("EACH", items=[1, 2, 3], input={"amount": "{{ item }}"}, concurrency=1)
    flows = (
        flow("start > each > end", {"each": each | {"retry": {"attempts": 2}}}),
        flow("start > before > pay > after > end", activities, **options),
    )
    async with banking(*flows, skills={"flaky": flaky}) as (run, bank):
        await run.result()
        assert (bank.paid, len(bank.keys)) == ([2, 3, 1], 4)


async def test_the_rounds_of_a_loop_of_children_are_found_by_input(autojump_clock):
    amount = "{{ outputs.enter.data.amount[index] }}"
    loop = child("LOOP", input={"amount": amount}, until="index + 1 == outputs.enter.data.amount | length")
    main = flow("start > enter > loop > review > end", {"enter": ENTER, "loop": loop, "review": human()})
    async with banking(main, PAYING_CHILD) as (run, bank):
        await enter(run, [1, 2, 2])
        await enter_again(run, [2, 1, 2, 2])
        assert (bank.paid, await open_tasks(run)) == ([1, 2, 2, 2], ["review"])


async def test_a_flow_that_failed_after_paying_pays_once_when_the_model_calls_it_again(autojump_clock):
    failing = {"pay": pay("{{ amount }}"), "end": {"type": "END", "subMode": "FAIL"}}
    tool = flow("start > pay > end", failing, id="child", variables={"amount": {}})
    model = PlannedModel(*[[("child", {"amount": 9})]] * 2, [])
    async with banking(flow("start > a > end", {"a": agent({"flow": "child"})}), tool, model=model) as (
        run,
        bank,
    ):
        await run.result()
        assert (bank.paid, len(bank.keys)) == ([9], 2)


async def test_the_matches_of_a_listen_keep_their_own_keys(autojump_clock):
    activities = {"hear": event("LISTEN", event="order"), "pay": pay(5), "review": human(), "hold": human()}
    async with banking(flow("start > hear > pay > review > end; start > hold > end", activities)) as (
        run,
        bank,
    ):
        await run.signal("order")
        await run.answer("review", "RETURN", target="pay")
        await run.signal("order")
        assert (bank.paid, len(bank.keys)) == ([5, 5], 3)


@both_ways
async def test_rework_to_before_a_listen_finds_the_calls_of_finished_matches(autojump_clock, restarts):
    activities = {"enter": ENTER, "hear": event("LISTEN", event="order"), "pay": pay(5), "review": human()}
    main = flow("start > enter > hear > pay > end; enter > review > end", activities)
    async with banking(main, restarts=restarts) as (run, bank):
        await enter(run, 0)
        for _ in range(4):
            await run.signal("order")
        await enter_again(run, 0)
        await run.signal("order")
        assert (bank.paid, len(bank.keys), await open_tasks(run)) == ([5] * 5, 9, ["review"])


@pytest.mark.parametrize("kind", ["group", "child"])
async def test_work_that_a_jump_cancelled_after_it_paid_pays_once(autojump_clock, kind):
    inner = {"pay": pay(), "hold": human()}
    paying_work = group("start1 > pay > hold > end1", inner) if kind == "group" else child()
    activities = {"boss": special("review"), "w": paying_work, "j": PASS, "review": human()}
    flows = (
        flow("start > boss, w > j > review > end", activities),
        flow("start > pay > hold > end", inner, id="child"),
    )
    async with banking(*flows) as (run, bank):
        await run.answer("boss", "SPECIAL_SEND", target="review")
        await run.answer("review", "RETURN", target="boss")
        assert (bank.paid, len(bank.keys), await open_tasks(run)) == ([100], 2, ["boss", "hold"])


async def test_an_async_skill_can_read_its_key_in_a_thread():
    async def in_thread(ctx, amount):
        return await trio.to_thread.run_sync(lambda: ctx.idempotency_key)

    main = flow(REVIEWED, {"enter": ENTER, "pay": pay(ENTERED), "review": human()})
    async with banking(main, skills={"pay": in_thread}) as (run, _):
        await enter(run, 1)
        while not await open_tasks(run):
            await trio.sleep(0.01)
        await enter_again(run, 2)
        assert await question(run) == asks_about(1, 2)


class Shop:
    """An MCP server whose `order` has no hints, and reports an error for anything but tea."""

    def __init__(self):
        self.calls = []

    async def tools(self, server):
        return [McpTool(ToolSchema("order"), False), McpTool(ToolSchema("stock"), True, read_only=True)]

    async def call(self, server, tool, arguments, idempotency_key):
        self.calls.append(f"{tool} {arguments['item']}")
        if arguments["item"] != "tea":
            raise McpToolError("We sell only tea")


async def test_mcp_tools_are_effects_unless_read_only_and_their_own_errors_go_to_the_model(autojump_clock):
    turns = [
        [(tool, {"item": item})] for tool, item in map(str.split, ("stock tea", "order coal", "order tea"))
    ]
    model = PlannedModel(*turns, [], [("stock", {"item": "gin"})], turns[1], [("order", {"item": "gin"})])
    main = flow("start > a > review > end", {"a": agent({"mcp": "shop"}), "review": human()})
    settings = trioflow.Settings(mcp_servers={"shop": trioflow.McpServerSettings(command=("unused",))})
    async with banking(main, model=model, tool_servers=(shop := Shop()), settings=settings) as (run, _):
        await run.answer("review", "RETURN", target="a")
        assert await reason(run, "a") == "outcome_unknown"
        await run.answer("a")
        assert await reason(run, "a") == "repeated_effect"
        assert shop.calls == ["stock tea", "order coal", "order tea", "stock gin"]


async def chatter(ctx, amount):
    await ctx.token("Working")
    await trio.sleep(10)


@pytest.mark.parametrize("interruption", ["none", "crash", "cancelled"])
async def test_a_skill_that_never_reads_its_key_simply_runs_again(autojump_clock, interruption):
    activities = {"enter": ENTER, "pay": pay(ENTERED), "review": human()}
    main = flow("start > enter > pay, review > end", activities)
    async with banking(main, skills={"pay": chatter}) as (run, _):
        await enter(run, 1)
        if interruption == "crash":
            await run.lab.crash()
        if interruption != "cancelled":
            await trio.sleep(60)
        await enter_again(run, 2)
        assert await open_tasks(run) == ["review"]


@pytest.mark.parametrize("is_committed", [True, False])
async def test_a_crash_does_not_hide_that_a_skill_read_its_key(autojump_clock, is_committed):
    async def careful(ctx, amount):
        if ctx.attempt == 1:
            key = ctx.idempotency_key
            await trio.sleep(is_committed)
            trioflow.testing.record_effect("payment", key=key)
            await trio.sleep_forever()
        elif not is_committed:
            raise ValueError("This attempt fails before it reads the key.")

    main = flow(f"{REVIEWED}; pay ! review", {"enter": ENTER, "pay": pay(ENTERED), "review": human()})
    async with banking(main, skills={"pay": careful}) as (run, _):
        run.lab.crash_after_effect("payment")
        await enter(run, 1)
        await trio.sleep(60)
        await enter_again(run, 2)
        assert (run.lab.crashes, await question(run)) == (1, asks_about(1, 2))


async def test_a_payment_that_a_return_cancels_has_an_unknown_outcome(autojump_clock):
    main = flow("start > enter > pay, review > end", {"enter": ENTER, "pay": pay(ENTERED), "review": human()})
    async with banking(main, faults=["hang"]) as (run, _):
        await enter(run, 1)
        await enter_again(run, 2)
        assert await question(run) == asks_about(1, 2)
        assert not (await run.task("pay")).escalation.earlier_call.succeeded


@pytest.mark.parametrize(
    ("declared", "written", "reads_key", "asks"),
    [
        ({"effect": True}, {}, False, True),
        ({"effect": False}, {}, True, False),
        ({"effect": False}, {"effect": True}, False, True),
        ({"effect": False}, {"idempotent": False}, False, True),
        ({"idempotent": False}, {"effect": False}, False, False),
    ],
)
async def test_effect_overrides_what_the_engine_would_infer(
    autojump_clock, declared, written, reads_key, asks
):
    async def silent(amount): ...

    activity = pay(ENTERED)
    activity["config"] |= written
    main = flow(REVIEWED, {"enter": ENTER, "pay": activity, "review": human()})
    skill = Skill(Bank().pay if reads_key else silent, "pay", **declared)
    async with banking(main, skills={"pay": skill}) as (run, _):
        await enter(run, 1)
        await enter_again(run, 2)
        assert await open_tasks(run) == ["pay" if asks else "review"]


def test_a_skill_cannot_be_both_unrepeatable_and_no_effect():
    with pytest.raises(TypeError, match="effect=False"):
        trioflow.skill(idempotent=False, effect=False)(chatter)


ARRIVALS = flow(
    "start > open > a, b > each > pay > review > end",
    dict.fromkeys(("open", "review"), human())
    | dict.fromkeys("ab", ENTER)
    | {
        "each": PASS | {"join": "EACH"},
        "pay": pay("{{ (outputs.a | default(none) or outputs.b).data.amount }}"),
    },
)


async def arrive(run, **amounts):
    for activity, amount in amounts.items():
        await run.answer(activity, data={"amount": amount})


async def return_first_review(run, target):
    review = next(task for task in (await run.state()).tasks if task.activity_id == "review")
    await run.operate("RETURN", confirm_id=review.confirm_id, target=target)


@both_ways
async def test_arrivals_that_come_again_in_another_order_keep_their_keys(autojump_clock, restarts):
    async with banking(ARRIVALS, restarts=restarts) as (run, bank):
        await run.answer("open")
        await arrive(run, a=1, b=2)
        await return_first_review(run, "open")
        await run.answer("open")
        await arrive(run, b=2, a=1)
        assert (bank.paid, await open_tasks(run)) == ([1, 2], ["review", "review"])


async def test_an_arrival_that_another_overtakes_in_its_rework_pays_once(autojump_clock):
    async with banking(ARRIVALS) as (run, bank):
        await run.answer("open")
        await arrive(run, a=1)
        await return_first_review(run, "a")
        await arrive(run, b=2)
        await run.answer("pay", "RESUME")
        await arrive(run, a=1)
        assert (bank.paid, await open_tasks(run)) == ([1, 2], ["review", "review"])


async def test_an_arrival_that_comes_again_in_another_place_with_another_amount_asks(autojump_clock):
    async with banking(ARRIVALS) as (run, bank):
        await run.answer("open")
        await arrive(run, a=1, b=2)
        await return_first_review(run, "open")
        await run.answer("open")
        await arrive(run, b=2, a=3)
        assert (await question(run), bank.paid) == (asks_about(1, 3), [1, 2])


async def test_rework_within_one_arrival_is_nothing_to_the_next(autojump_clock):
    activities = dict.fromkeys(("a", "b", "review"), human()) | {"enter": ENTER, "pay": pay(ENTERED)}
    routes = "start > a, b > each > enter > pay > review > end"
    async with banking(flow(routes, activities | {"each": PASS | {"join": "EACH"}})) as (run, bank):
        await run.answer("a")
        await enter(run, 1)
        await run.answer("review", "RETURN", target="enter")
        await run.answer("b")
        first, second = (await run.state()).tasks
        await run.operate("SEND", confirm_id=second.confirm_id, data={"amount": 2})
        await run.operate("SEND", confirm_id=first.confirm_id, data={"amount": 3})
        assert (await question(run), bank.paid) == (asks_about(1, 3), [1, 2])


@pytest.mark.parametrize(
    "failing",
    [work(fails=1), human() | {"timeout": 5}, child() | {"timeout": 5}],
    ids=["skill", "task", "child"],
)
async def test_going_back_some_steps_after_a_failure_asks_before_it_pays_again(autojump_clock, failing):
    activities = {"pay": pay(), "ship": failing, "wait": event("TIMER", duration=60)}
    main = flow("start > pay > ship > end; ship ! wait < pay", activities)
    async with banking(main, flow("start > ask > end", {"ask": human()}, id="child")) as (run, bank):
        await trio.sleep(600)
        assert (await question(run), bank.paid) == (asks_about(100, 100), [100])


async def test_a_lost_reply_that_goes_back_by_way_of_a_timer_asks_nobody(autojump_clock):
    main = flow("start > pay > end; pay ! wait < pay", {"pay": pay(), "wait": event("TIMER", duration=60)})
    async with banking(main, faults=[LOST]) as (run, bank):
        await run.result()
        assert (bank.paid, len(bank.keys)) == ([100], 2)


async def test_a_wait_that_rework_undid_takes_a_new_signal(autojump_clock):
    activities = {"enter": ENTER, "signed": event("WAIT", event="signed"), "pay": pay(), "review": human()}
    async with banking(flow("start > enter > signed > pay > review > end", activities)) as (run, bank):
        await enter(run, 1)
        await run.signal("signed")
        await enter_again(run, 2)
        assert await open_tasks(run) == []
        await run.signal("signed")
        assert (bank.paid, await open_tasks(run)) == ([100], ["review"])


BILL = child(input={"amount": ENTERED})


@both_ways
@pytest.mark.parametrize("payment", [pay(ENTERED), BILL], ids=["task", "child"])
@pytest.mark.parametrize(("answer", "paid"), [("SEND", [100]), ("RESUME", [100, 900])])
async def test_rework_that_reaches_the_same_call_by_another_route_asks(
    autojump_clock, restarts, payment, answer, paid
):
    routes = (
        "start > enter > small if output.data.amount < 500; enter > large else; small, large > review > end"
    )
    main = flow(routes, {"enter": ENTER, "small": payment, "large": payment, "review": human()})
    async with banking(main, PAYING_CHILD, restarts=restarts) as (run, bank):
        await enter(run, 100)
        await enter_again(run, 900)
        asking = "pay" if payment is BILL else "large"
        assert (await question(run, asking), bank.paid) == (asks_about(100, 900), [100])
        assert "another route" in (await run.task(asking)).escalation.message
        await run.answer(asking, answer)
        await enter_again(run, 100)
        assert bank.paid == paid


@pytest.mark.parametrize("usual", [pay(1), group("start1 > inner > end1", {"inner": pay(1)})])
async def test_a_call_that_rework_adds_is_not_asked_about_one_that_is_yet_to_come(autojump_clock, usual):
    routes = "start > enter > extra if output.data.amount; enter > usual else; extra > usual > review > end"
    main = flow(routes, {"enter": ENTER, "extra": pay(2), "usual": usual, "review": human()})
    async with banking(main) as (run, bank):
        await enter(run, 0)
        await enter_again(run, 2)
        assert (bank.paid, await open_tasks(run)) == ([1, 2], ["review"])
