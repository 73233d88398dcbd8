"""What a trace holds, with a provider that the program has set."""

import asyncio
import json
from contextlib import AsyncExitStack
from functools import partial
from itertools import groupby
from operator import attrgetter

import pytest
import trio
import trio.testing
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import TraceIdRatioBased

import trioflow
from tests.activities.flows import QUICK_RETRY, agent, call, chain, human, request, task
from tests.activities.http_server import Site, reply
from tests.activities.support import calls, script
from tests.monitoring.receiver import CALLER_ID, TRACE_ID, TRACEPARENT, paths, spans_in
from tests.monitoring.test_usage import PRICES, paused
from tests.server.support import eventually, serving
from tests.sim.random_flows import random_plan
from tests.support import flow, group
from trioflow import ModelSettings, Settings, open_engine
from trioflow.cli import main
from trioflow.core.limits import Limits
from trioflow.sim.chaos.trial import run_trial
from trioflow.sim.harness.simulation import Simulation
from trioflow.sim.llm.server import serve_model
from trioflow.sim.model import SimulatedModel
from trioflow.store.keys import KEY_VARIABLE, new_key_text
from trioflow.testing import open_lab
from trioflow.tracing.engine_tracing import EngineTracing
from trioflow.tracing.propagation import continuing
from trioflow_server.client import connect

MAIN = "invoke_workflow main"
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class Exported:
    def __init__(self):
        self.provider, self.exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))

    @property
    def request(self):
        return encode_spans(self.exporter.get_finished_spans())

    @property
    def spans(self):
        return list(spans_in(self.request))

    def named(self, name):
        return [span for span in self.spans if span.name == name]


@pytest.fixture
def exported(monkeypatch):
    """The global provider can be set only once in a process, and would trace every later test."""
    exported = Exported()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: exported.provider)
    return exported


def own_span():
    return trace.get_tracer("skills").start_as_current_span("own")


async def on_trio(text: str = "") -> str:
    with own_span():
        await trio.lowlevel.checkpoint()
    return f"Seen {text}"


def in_thread() -> None:
    with own_span():
        pass


@trioflow.skill(loop="asyncio")
async def on_asyncio() -> None:
    with own_span():
        await asyncio.sleep(0)


async def fails_once(ctx: trioflow.Context, text: str = "") -> None:
    if ctx.attempt == 1:
        raise trioflow.RetryableError(f"No such customer: {text}")


async def hangs() -> None:
    await trio.sleep_forever()


SKILLS = [on_trio, in_thread, on_asyncio, fails_once, hangs]


async def start(engine, *arguments):
    with continuing({"traceparent": TRACEPARENT, "tracestate": "shop=1"}):
        return await engine.start("main", *arguments)


async def tasks_of(instance):
    return (await instance.state()).tasks


def own(spans):
    return [each for each in spans if not each.endswith((" start", " end"))]


def costs(spans):
    return [
        each.attributes["trioflow.usage.cost"] for each in spans if "trioflow.usage.cost" in each.attributes
    ]


async def test_one_trace_runs_through_skills_requests_children_turns_and_tools(exported, nursery):
    site = await Site(lambda _: reply()).start(nursery)
    model = SimulatedModel(script(calls(("on_trio", {}), ("child", {})), {"text": "Done."}))
    endpoint = ModelSettings(base_url=await nursery.start(serve_model, model), model="m-1", prices=PRICES)
    steps = [task(name) for name in ("on_trio", "in_thread", "on_asyncio")]
    steps += [request(site.url), call("child"), agent(tools=[{"skill": "on_trio"}, {"flow": "child"}])]
    flows = [chain(*steps), flow("start > end", id="child")]
    async with open_engine(flows, skills=SKILLS, settings=Settings(models={"default": endpoint})) as engine:
        instance = await start(engine)
        await instance.result()
        usage = (await instance.state()).usage
    leaves = [
        *(f"activity {name} > skill {name} > own" for name in ("on_trio", "in_thread", "on_asyncio")),
        "activity fetch > GET",
        "activity child > invoke_workflow child",
        "invoke_agent agent > chat m-1",
        "invoke_agent agent > execute_tool on_trio > own",
        "invoke_agent agent > execute_tool child > invoke_workflow child",
    ]
    chains = [f"{MAIN} > {leaf}".split(" > ") for leaf in leaves]
    expected = {" > ".join(each[:end]) for each in chains for end in range(1, len(each) + 1)}
    assert set(own(paths(exported.spans))) == expected
    [get], turns = exported.named("GET"), [each.attributes for each in exported.named("chat m-1")]
    assert site.requests[0].headers["traceparent"] == f"00-{TRACE_ID}-{get.id}-01"
    assert site.requests[0].headers["tracestate"] == "shop=1"
    assert (get.attributes["http.response.status_code"], get.attributes["server.address"]) == (
        200,
        "127.0.0.1",
    )
    assert [(each["gen_ai.provider.name"], each["gen_ai.request.model"]) for each in turns] == [
        ("openai", "m-1")
    ] * 2
    assert sum(each["gen_ai.usage.input_tokens"] for each in turns) == usage.prompt_tokens
    assert sum(each["gen_ai.usage.cache_read.input_tokens"] for each in turns) == usage.cached_tokens > 0
    assert exported.named(MAIN)[0].attributes["trioflow.usage.total_cost"] == pytest.approx(usage.cost)
    assert sum(costs(exported.spans)) == pytest.approx(usage.cost)
    assert exported.named("execute_tool on_trio")[0].attributes["gen_ai.tool.call.id"].startswith("call_")


async def test_retries_escalations_going_back_and_an_end_by_force_leave_no_orphan(exported):
    activities = {
        "retried": task("fails_once") | {"retry": {"attempts": 2, **QUICK_RETRY}},
        "escalated": task("fails_once"),
        "scene": group("start_inner > ask > end_inner", {"ask": human("ask")}),
        "check": human("check", operations=["RETURN"]),
        "child": call("child"),
    }
    activities = {name: each | {"id": name} for name, each in activities.items()}
    flows = [flow("start > retried > escalated > scene > check > child > end", activities)]
    flows.append(chain(task("hangs"), id="child"))
    async with open_engine(flows, skills=SKILLS) as engine:
        instance = await start(engine)
        send = {"operation": "SEND", "action": "confirm"}
        for move in ({"operation": "RESUME"}, send, {"operation": "RETURN", "target": "ask"}, send, send):
            [asked] = await eventually(partial(tasks_of, instance))
            await instance.operate(**move, confirm_id=asked.confirm_id)
        await trio.testing.wait_all_tasks_blocked()
        await instance.operate("TERMINATE")
    assert f"{MAIN} > activity child > invoke_workflow child > activity hangs > skill hangs" in paths(
        exported.spans
    )
    attempts = [each.attributes.get("error.type") for each in exported.named("skill fails_once")]
    assert attempts == ["RetryableError", None] * 2
    for name, count in {"retried": 1, "escalated": 1, "ask": 2, "scene": 2}.items():
        assert [each.error for each in exported.named(f"activity {name}")] == [None] * count
    for name, status in {
        "skill hangs": "cancelled",
        "activity hangs": "cancelled",
        MAIN: "terminated",
    }.items():
        assert exported.named(name)[0].attributes["trioflow.status"] == status


async def test_a_time_out_is_an_error_of_the_attempt_and_of_its_activity(exported, autojump_clock):
    activities = {"slow": task("hangs") | {"id": "slow", "timeout": "10s"}}
    async with open_engine(flow("start > slow > end; slow ! end", activities), skills=SKILLS) as engine:
        await (await start(engine)).result()
    failed = {each.name: each.attributes["error.type"] for each in exported.spans if each.error is not None}
    assert failed == {"skill hangs": "Timeout", "activity slow": "Timeout"}


async def test_a_turn_that_is_cancelled_has_no_cost_that_the_state_lacks(exported, nursery):
    model = SimulatedModel(script({"text": "a b c", "faults": ["stall"]}, faultAfterTokens=1))
    endpoint = ModelSettings(base_url=await nursery.start(serve_model, model), prices=PRICES)
    async with open_engine(chain(agent()), settings=Settings(models={"default": endpoint})) as engine:
        instance = await start(engine)
        async for event in instance.events():
            if event.event_type == "flow_token":
                break
        usage = (await instance.operate("TERMINATE")).usage
    [turn] = exported.named("chat default")
    assert (usage.unreported_calls, usage.cost, costs(exported.spans)) == (1, None, [])
    assert turn.attributes["trioflow.status"] == "cancelled"
    assert "gen_ai.usage.input_tokens" not in turn.attributes


async def test_an_attempt_that_the_engine_ends_has_failed_and_is_not_cancelled(exported):
    async def floods(ctx: trioflow.Context) -> None:
        while True:
            await ctx.step("x" * 100)

    settings = Settings(limits=Limits(emitted_bytes=2_000))
    async with open_engine(chain(task("floods")), skills=[floods], settings=settings) as engine:
        await paused(await start(engine))
    assert [each.attributes.get("error.type") for each in exported.named("skill floods")] == ["EmitLimit"]


@pytest.mark.parametrize("way", ["python", "http", "socket", "nodes"])
async def test_an_answer_and_a_signal_are_linked_to_their_callers(exported, request, monkeypatch, way):
    wait = {"id": "paid", "type": "AGENT_EVENT", "config": {"event": "marzipan"}}
    flows, place = chain(human(), wait), {}
    if way == "nodes":
        monkeypatch.setenv(KEY_VARIABLE, new_key_text())
        place["database"] = request.getfixturevalue("database_url")
    async with AsyncExitStack() as stack:
        server = await stack.enter_async_context(serving(flows, **place))
        instance = await start(server.engine)
        answer = {"confirm_id": (await paused(instance)).tasks[0].confirm_id, "action": "confirm"}
        operate, source = instance.operate, server.engine
        if way == "nodes":
            other = await stack.enter_async_context(open_engine(flows, **place))
            source = other if source.host.owns(instance.id) else source
            operate = source.instance(instance.id).operate
        elif way != "python":
            source = await stack.enter_async_context(connect(server.url, websocket=way == "socket"))
            operate = partial(source.operate, instance.id)
        await operate("PAUSE")
        await operate("RESUME")
        with continuing({"traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}):
            for _ in range(2):
                await operate("SEND", **answer, idempotency_key="once")
            with pytest.raises(trioflow.Conflict):
                await operate("SEND", **answer)
        with continuing({"traceparent": f"00-{'3' * 32}-{'4' * 16}-00"}):
            await source.signal("marzipan", instance_id=instance.id if way == "http" else None)
        await instance.result()
    assert [(each.name, each.links) for each in exported.spans if each.name.startswith("receive")] == [
        ("receive SEND", [("1" * 32, "2" * 16)]),
        ("receive signal", [("3" * 32, "4" * 16)]),
    ]
    assert f"{MAIN} > receive SEND" in paths(exported.spans)
    assert b"marzipan" not in exported.request.SerializeToString()


async def test_a_clean_restart_closes_an_attempt_once(exported, tmp_path):
    for _ in range(2):
        async with open_engine(chain(task("hangs")), tmp_path, skills=SKILLS) as engine:
            if not (found := (await engine.instances()).items):
                await start(engine)
            await trio.testing.wait_all_tasks_blocked()
            if found:
                await engine.instance(found[0].process_inst_id).operate("TERMINATE")
    assert paths(exported.spans)[0] == MAIN
    assert {each.error for each in exported.named("skill hangs")} == {None}


async def test_an_instance_from_before_tracing_and_a_fork_have_traces_of_their_own(
    exported, tmp_path, monkeypatch
):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    async with open_engine(chain(human(), task("on_trio")), tmp_path, skills=SKILLS) as engine:
        state = await paused(await start(engine))
    assert not exported.spans
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    async with open_engine(chain(human(), task("on_trio")), tmp_path, skills=SKILLS) as engine:
        instance = engine.instance(state.process_inst_id)
        await instance.operate("SEND", confirm_id=state.tasks[0].confirm_id, action="confirm")
        await instance.result()
        assert f"{MAIN} > activity wait" in paths(exported.spans, exported.spans[0].trace_id, "")
        exported.exporter.clear()
        with continuing({"traceparent": TRACEPARENT}):
            fork = await instance.fork("on_trio")
        await fork.result()
    assert f"{MAIN} > activity wait" not in paths(exported.spans)


@pytest.mark.parametrize("capture", ["", "false", "true", "SPAN_ONLY"])
async def test_content_is_held_only_when_asked_for_and_never_a_password(
    exported, nursery, monkeypatch, capture
):
    monkeypatch.setenv(CAPTURE, capture)
    site, both = await Site(lambda _: reply()).start(nursery), "{{ note }} {{ pw }}"
    steps = [
        task("fails_once", text=both) | {"retry": {"attempts": 2, **QUICK_RETRY}},
        request(site.url + "/{{ note }}/{{ pw }}"),
        agent(both, system=both, tools=[{"skill": "on_trio"}]),
    ]
    variables = {"note": {"type": "string"}, "pw": {"type": "password"}}
    model = SimulatedModel(
        script(calls(("on_trio", {"text": "marzipan hunter22"})), {"text": "marzipan hunter22"})
    )
    async with open_engine(chain(*steps, variables=variables), skills=SKILLS, model=model) as engine:
        await (await start(engine, {"note": "marzipan", "pw": "hunter22"})).result()
    sent = exported.request.SerializeToString().lower()
    assert b"hunter22" not in sent
    assert (b"marzipan" in sent) == (capture in ("true", "SPAN_ONLY"))
    if b"marzipan" in sent:
        turn, [tool] = exported.named("chat default")[-1].attributes, exported.named("execute_tool on_trio")
        asked, [answer] = (json.loads(turn[f"gen_ai.{side}.messages"]) for side in ("input", "output"))
        assert [(each["role"], each["parts"][0]["type"]) for each in asked] == [
            ("system", "text"),
            ("user", "text"),
            ("assistant", "tool_call"),
            ("tool", "tool_call_response"),
        ]
        assert answer["finish_reason"] == "stop" and answer["parts"][0]["content"].startswith("marzipan ")
        assert "marzipan" in tool.attributes["gen_ai.tool.call.arguments"]
        assert "Seen marzipan" in tool.attributes["gen_ai.tool.call.result"]
        assert "No such customer: marzipan" in exported.named("skill fails_once")[0].error


@pytest.mark.parametrize("way", ["http", "socket", "command", "client", "client on socket", "agui"])
async def test_every_interface_continues_the_callers_trace(exported, way):
    headers, body = {"traceparent": TRACEPARENT}, {"flowId": "main"}
    async with serving(flow("start > end")) as server:
        if way == "http":
            await server.start("main", headers)
        elif way == "agui":
            run = {"threadId": "t", "runId": "r", "messages": []}
            assert (await server.post("/v1/agui/main", json=run, headers=headers)).status_code == 200
        elif way.startswith("client"):
            async with connect(server.url, websocket=way != "client") as client:
                with continuing(headers):
                    await client.start("main")
        else:
            async with server.socket(headers if way == "socket" else {}) as socket:
                await socket.ask("start", body=body, **(headers if way == "command" else {}))
    assert own(paths(exported.spans)) == [MAIN]


async def test_a_command_passes_on_the_trace_of_its_environment(exported, monkeypatch, capsys):
    monkeypatch.setenv("TRACEPARENT", TRACEPARENT)
    async with serving(chain(human())) as server:
        original, _ = await server.paused("main")
        exported.exporter.clear()
        assert (
            await trio.to_thread.run_sync(main, ["fork", original, "--from", "wait", "--url", server.url])
            == 0
        )
        fork = json.loads(capsys.readouterr().out)["processInstId"]
        await server.engine.instance(fork).operate("TERMINATE")
    assert paths(exported.spans) == [MAIN, f"{MAIN} > activity wait"]


async def test_a_request_with_no_usable_context_begins_a_trace_of_its_own(exported):
    with continuing({"traceparent": TRACEPARENT}):
        async with serving(flow("start > end")) as server:
            for headers in ({}, {"traceparent": "00-zz-1"}, {"traceparent": f"00-{'0' * 32}-{CALLER_ID}-01"}):
                await server.start("main", headers)
    roots = exported.named(MAIN)
    assert len({each.trace_id for each in roots} - {TRACE_ID}) == 3 and {
        each.parent_id for each in roots
    } == {""}


async def test_a_trace_is_sampled_whole_or_not_at_all(exported):
    async with open_engine(chain(task("on_trio")), skills=SKILLS) as engine:
        with continuing({"traceparent": TRACEPARENT[:-1] + "0"}):
            await (await engine.start("main")).result()
    assert not exported.spans
    exported.provider.sampler = TraceIdRatioBased(0.5)
    async with open_engine(
        chain(task("fails_once") | {"retry": {"attempts": 2, **QUICK_RETRY}}), skills=SKILLS
    ) as engine:
        for _ in range(40):
            await (await engine.start("main")).result()
    assert 0 < len(exported.named(MAIN)) < 40
    assert len(exported.spans) == 6 * len(exported.named(MAIN))


async def test_a_span_processor_that_raises_stops_no_instance(exported, caplog):
    class Broken(SpanProcessor):
        def on_end(self, span):
            raise RuntimeError

    exported.provider.add_span_processor(Broken())
    step = task("fails_once") | {"retry": {"attempts": 2, **QUICK_RETRY}}
    async with open_engine(chain(step, result="done"), skills=SKILLS) as engine:
        assert await (await start(engine)).result() == "done"
    assert "RuntimeError" in caplog.text


async def test_the_simulator_exports_nothing(exported, autojump_clock):
    async with open_lab(chain(agent()), model=SimulatedModel()) as lab:
        await (await lab.start("main")).result()
    assert not exported.spans


def test_random_flows_under_faults_leave_no_orphan_and_no_repeat(exported, monkeypatch):
    """Among them is a commit whose reply is lost. A crash can lose spans, so those trials are left out."""
    untraced = Simulation.__init__

    def traced(simulation, world, observers):
        untraced(simulation, world, observers)
        world.machine.seams.tracing = EngineTracing(exported.provider)

    monkeypatch.setattr(Simulation, "__init__", traced)
    struck, by_trace = [], attrgetter("trace_id")
    for seed in range(45):
        exported.exporter.clear()
        trial = run_trial(random_plan(seed), seed)
        assert trial.violation is None
        if not any(each.startswith(("crash", "skill_kills_process")) for each in trial.faults):
            struck += trial.faults
            for trace_id, spans in groupby(sorted(exported.spans, key=by_trace), by_trace):
                assert paths(list(spans), trace_id, "")
    assert any(each.startswith("commit_unknown") for each in struck)
