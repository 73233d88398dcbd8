"""Token use and cost: every call that may have been billed, at the prices of its time."""

import json
import shutil
import socket

import msgspec
import pytest
import trio

import trioflow
from tests.activities.flows import agent, call, chain, human, result_of, until
from tests.activities.support import calls, events, lab_at, script, serve_bytes
from tests.migrations.stored.write import HERE, SKILLS, model
from tests.server.support import eventually, serving
from tests.support import flow
from trioflow import ModelSettings, Prices, Settings
from trioflow.cli import main
from trioflow.core.state.messages import Message, Turn, Usage
from trioflow.runtime.settings import read_settings
from trioflow.sim.model import SimulatedModel
from trioflow.testing import open_lab
from trioflow_server.client import connect

PRICES = Prices(input=2, output=10, cached_input=0.5, cache_write=3)
ONCE = agent() | {"retry": {"attempts": 1}}


class Fixed:
    """Each turn takes 1,000 tokens and gives 100, which at `PRICES` cost 0.003."""

    def __init__(self, text='{"intent": "a", "action": "confirm"}'):
        self.text = text

    async def complete(self, request, on_text, on_thinking):
        await trio.lowlevel.checkpoint()
        return Turn(Message("assistant", self.text), Usage(1000, 100, 1100), "m-1")


def priced(**prices):
    models = {
        name: ModelSettings(base_url="http://127.0.0.1:1", prices=each) for name, each in prices.items()
    }
    return Settings(models=models)


async def paused(instance):
    async def reached():
        state = await instance.state()
        return state.status == "paused" and state

    return await eventually(reached)


def reply(api, ending=None):
    """1,000 tokens in, of which 600 came from the cache and 100 went to it, and 50 out."""
    details = {"cached_tokens": 600, "cache_write_tokens": 100}
    if api == "chat":
        counts = {"prompt_tokens": 1000, "completion_tokens": 50, "prompt_tokens_details": details}
        choice = {"delta": {"content": "Hi"}, "finish_reason": ending or "stop"}
        return events({"model": "m-1", "choices": [choice]}, {"choices": [], "usage": counts})
    if api == "responses":
        counts = {"input_tokens": 1000, "output_tokens": 50, "input_tokens_details": details}
        kind = "incomplete" if ending else "completed"
        response = {"model": "m-1", "usage": counts, "incomplete_details": {"reason": ending}}
        return events({"type": f"response.{kind}", "response": response})
    counts = {"input_tokens": 300, "cache_read_input_tokens": 600, "cache_creation_input_tokens": 100}
    return events(
        {"type": "message_start", "message": {"model": "m-1", "usage": counts | {"output_tokens": 1}}},
        {
            "type": "message_delta",
            "delta": {"stop_reason": ending or "end_turn"},
            "usage": {"output_tokens": 50},
        },
        {"type": "message_stop"},
    )


async def usage_from(url, activity=ONCE, **endpoint):
    async with lab_at(url, chain(activity), endpoint={"prices": PRICES, **endpoint}) as lab:
        instance = await lab.engine.start("main")
        async for event in instance.events():
            if event.event_type in ("guard_escalation", "flow_completed"):
                break
        return (await instance.state()).usage


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
@pytest.mark.parametrize("ending", [None, "max_tokens"])
async def test_each_protocol_gives_the_same_bill_also_for_a_turn_that_fails(nursery, api, ending):
    url, _ = await serve_bytes(nursery, reply(api, ending))
    usage = await usage_from(url, api=api)
    counts = (usage.prompt_tokens, usage.cached_tokens, usage.cache_write_tokens, usage.completion_tokens)
    assert (usage.calls, counts, usage.total_tokens) == (1, (1000, 600, 100, 50), 1050)
    assert (usage.cost, usage.partial) == ((300 * 2 + 600 * 0.5 + 100 * 3 + 50 * 10) / 1e6, False)
    assert [(each.flow_id, each.model, each.response_models) for each in usage.models] == [
        ("main", "default", ("m-1",))
    ]


async def test_a_write_to_the_cache_with_no_price_makes_the_cost_partial(nursery):
    url, _ = await serve_bytes(nursery, reply("anthropic"))
    usage = await usage_from(url, api="anthropic", prices=Prices(input=2, output=10))
    assert (usage.cost, usage.unpriced_calls, usage.partial) == (0.0025, 1, True)


async def test_reasoning_that_is_only_in_the_total_is_billed_as_output(nursery):
    counts = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    url, _ = await serve_bytes(nursery, events({"choices": [{"finish_reason": "stop"}], "usage": counts}))
    usage = await usage_from(url)
    assert (usage.completion_tokens, usage.cost) == (105, 0.00107)


@pytest.mark.parametrize(("ending", "attempts"), [("stop", 1), (None, 4)])
async def test_a_reply_with_no_count_is_estimated_at_every_attempt(nursery, ending, attempts):
    body = events({"choices": [{"delta": {"content": "x" * 40}, "finish_reason": ending}]})
    url, _ = await serve_bytes(nursery, body)
    usage = await usage_from(url, agent())
    assert (usage.calls, usage.estimated_calls, usage.completion_tokens) == (
        attempts,
        attempts,
        10 * attempts,
    )
    assert usage.partial and usage.cost > 0


async def test_a_request_that_was_turned_away_or_never_sent_costs_nothing(nursery):
    url, requests = await serve_bytes(nursery, b"{}", "429 Busy")
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        for each in (url, f"http://127.0.0.1:{not_listening.getsockname()[1]}"):
            usage = await usage_from(each, agent())
            assert (usage.calls, usage.cost, usage.partial) == (0, 0, False)
    assert len(requests) == 4


@pytest.mark.parametrize(("how", "count"), [("terminate", 1), ("crash", 2), ("timeout", 1)])
async def test_a_call_that_is_cut_off_is_counted_as_unreported(autojump_clock, how, count):
    slow = SimulatedModel(script({"text": "a b c d e f"}, tokensPerSecond=1))
    activity = ONCE | ({"timeout": "2s"} if how == "timeout" else {})
    async with open_lab(chain(activity), model=slow, settings=priced(default=PRICES)) as lab:
        run = await lab.start("main")
        await until(run, "flow_token")
        if how == "terminate":
            await run.instance().operate("TERMINATE")
        elif how == "crash":
            await lab.crash()
        await trio.sleep(20)
        usage = (await run.state()).usage
    assert (usage.calls, usage.unreported_calls, usage.partial) == (count, 1, True)
    assert (usage.cost is None) == (how != "crash")


async def test_intents_delegates_and_children_count_by_flow_and_model(autojump_clock):
    config = {"prompt": "?", "intents": {"a": "A", "b": "B"}, "model": "local"}
    intent = {"id": "triage", "type": "LLM_AGENT", "subMode": "INTENT", "config": config}
    task = human(delegateAgent={}, operations=["DELEGATE_H2A"])
    flows = [chain(intent, call("child"), task), chain(agent(), id="child")]
    async with open_lab(flows, model=Fixed(), settings=priced(default=PRICES, local=None)) as lab:
        run = await lab.start("main")
        [asked] = await until(run, "human_confirm")
        await run.instance().operate("DELEGATE_H2A", confirm_id=asked.confirm_id)
        await result_of(run)
        state = await run.state()
        child = await lab.engine.instance(state.children[0].process_inst_id).state()
    assert [(each.flow_id, each.model, each.calls, each.cost) for each in state.usage.models] == [
        ("main", "local", 1, None),
        ("child", "default", 1, 0.003),
        ("main", "default", 1, 0.003),
    ]
    assert (state.usage.total_tokens, state.usage.cost, state.usage.partial) == (3300, 0.006, True)
    assert (child.usage.calls, child.usage.cost, child.usage.partial) == (1, 0.003, False)


async def test_going_back_new_prices_and_a_fork_leave_the_past_as_it_was(place):
    flows = chain(agent(), human(operations=["RETURN"]))

    async def go_back(instance):
        [task] = (await paused(instance)).tasks
        await instance.operate("RETURN", confirm_id=task.confirm_id, target="agent")
        return (await paused(instance)).usage

    async with trioflow.open_engine(flows, **place, model=Fixed(), settings=priced(default=PRICES)) as engine:
        instance = await engine.start("main")
        before = await go_back(instance)
        assert (before.calls, before.cost) == (2, 0.006)
        assert (await paused(await instance.fork("wait"))).usage.calls == 0
        assert (await paused(await instance.fork("agent"))).usage.cost == 0.003
        assert engine.host.publisher.usage["main", "default"].calls == 3
    if any(place.values()):
        dearer = priced(default=Prices(input=20, output=100))
        async with trioflow.open_engine(flows, **place, model=Fixed(), settings=dearer) as engine:
            instance = engine.instance(instance.id)
            assert (await instance.state()).usage == before
            assert (await go_back(instance)).cost == 0.036


async def test_a_fork_is_not_charged_for_a_turn_that_was_under_way_in_its_original(autojump_clock):
    activities = {"talk": agent() | {"id": "talk"}, "ask": human("ask"), "then": human("then")}
    definition = {
        "id": "main",
        "activities": [{"id": "start", "type": "START"}, *activities.values(), {"id": "end", "type": "END"}],
        "routes": [
            {"from": first, "to": second}
            for first, second in map(
                str.split, ["start talk", "start ask", "ask then", "then end", "talk end"]
            )
        ],
    }
    slow = SimulatedModel(script({"text": "a b c"}, firstTokenSeconds=100))
    async with open_lab(trioflow.FlowText("main", json.dumps(definition)), model=slow) as lab:
        run = await lab.start("main")
        [asked] = await until(run, "human_confirm")
        await run.instance().operate("SEND", confirm_id=asked.confirm_id, action="confirm")
        fork = await run.instance().fork("then")
        await trio.sleep(200)
        usage = (await fork.state()).usage
    assert (usage.calls, usage.unreported_calls) == (1, 0)


async def test_an_instance_of_the_first_release_shows_its_tokens_and_no_cost(tmp_path):
    shutil.unpack_archive(HERE / "format-1.zip", tmp_path)
    options = {"skills": SKILLS, "model": model(), "settings": priced(default=PRICES)}
    async with trioflow.open_engine(flow("start > end"), tmp_path, **options) as engine:
        [found] = (await engine.instances(flow_id="family")).items
        instance = engine.instance(found.process_inst_id)
        usage, recorded = (await instance.state()).usage, (await instance.history("agent"))["usage"]
    assert usage.total_tokens == recorded["totalTokens"] > 0
    assert (usage.cost, usage.unpriced_calls, usage.partial) == (None, usage.calls, True)


async def test_every_interface_and_the_metrics_show_it(capsys):
    simulated = SimulatedModel(script(calls(("child", {})), {"text": "Done."}))
    flows = [chain(agent(tools=[{"flow": "child"}])), chain(agent(), id="child")]
    async with serving(flows, model=simulated) as server:
        instance_id = await server.start("main")
        usage = (await server.until(instance_id, "completed"))["usage"]
        assert usage["cost"] is None and usage["cachedTokens"] > 0 and len(usage["models"]) == 2
        for websocket in (False, True):
            async with connect(server.url, websocket=websocket) as client:
                assert json.loads(msgspec.json.encode((await client.state(instance_id)).usage)) == usage
        assert await trio.to_thread.run_sync(main, ["instance", instance_id, "--url", server.url]) == 0
        assert json.loads(capsys.readouterr().out)["usage"] == usage
        for each in usage["models"]:
            labels = f'flow="{each["flowId"]}",model="default"'
            tokens = {
                kind: await server.metric(f'trioflow_model_tokens_total{{{labels},type="{kind}"}}')
                for kind in ("input", "cached_input", "cache_write", "output")
            }
            assert (sum(tokens.values()), tokens["cached_input"]) == (
                each["totalTokens"],
                each["cachedTokens"],
            )
            assert await server.metric(f"trioflow_model_unpriced_calls_total{{{labels}}}") == each["calls"]
        assert "trioflow_model_cost_total{" not in (await server.get("/metrics")).text


async def test_a_run_ends_with_its_cost(nursery, tmp_path, capsys):
    url, _ = await serve_bytes(nursery, reply("chat"))
    (tmp_path / "main.json").write_text(chain(agent()).text)
    prices = "prices = {input = 2, output = 10, cached_input = 0.5, cache_write = 3}"
    (tmp_path / "trioflow.toml").write_text(f'[models.default]\nbase_url = "{url}"\n{prices}')
    assert await trio.to_thread.run_sync(main, ["run", str(tmp_path / "main.json")]) == 0
    said = capsys.readouterr().err
    assert "Model default in main: 1 call, 1,000 tokens in (600 cached), 50 out, cost 0.001700\n" in said


@pytest.mark.parametrize(
    ("prices", "problem"),
    [
        ("input = 1", "output"),
        ("input = -1, output = 1", "zero or more"),
        ("input = 1, output = nan", "zero or more"),
        ("input = 1, output = 1, cached = 1", "cached"),
    ],
)
def test_bad_prices_are_refused(tmp_path, prices, problem):
    path = tmp_path / "trioflow.toml"
    path.write_text(f'[models.default]\nbase_url = "http://127.0.0.1:1"\nprices = {{{prices}}}')
    with pytest.raises(trioflow.InvalidInput, match=problem):
        read_settings(path)
