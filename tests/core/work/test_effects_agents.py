"""An agent pays once, in whichever turn and however often its model asks."""

import pytest
import trio

import trioflow
from tests.core.bank import PlannedModel, agent, banking, pay, paying
from tests.core.work.paying import LOST, asks_about, both_ways, idempotent_or_not, question
from tests.support import (
    flow,
    human,
    open_tasks,
    reason,
)
from trioflow.activities.mcp.servers import McpTool, McpToolError
from trioflow.models.interface import ToolSchema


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


@pytest.mark.parametrize("rejected", [False, True])
async def test_a_backward_route_after_a_tool_that_failed_or_was_rejected_asks(autojump_clock, rejected):
    tool = agent({"skill": "pay", "confirm": rejected})
    main = flow("start > pay > a; a < pay if output.text; a > end else", {"pay": pay(), "a": tool})
    faults = [None, trioflow.FinalError("No such account")]
    async with banking(main, model=PlannedModel(paying(5), []), faults=faults) as (run, bank):
        if rejected:
            await run.answer("a", action="reject")
        assert (await question(run), bank.paid) == (asks_about(100, 100), [100])
