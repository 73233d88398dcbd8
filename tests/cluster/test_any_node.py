"""Any node takes any command and serves any stream."""

import base64
import math
import random

import pytest
import trio

import trioflow
from tests.cluster.nodes import all_events, result_of
from tests.support import flow, gives
from trioflow import Caller
from trioflow.core.state.callers import ADMIN
from trioflow.store.postgres.mail import Mail

CLERK = Caller("clerk")


async def test_a_task_is_listed_answered_and_followed_on_other_nodes(cluster):
    first, second, third = await cluster.of(3)
    started = await first.start("ask", {"amount": 3})
    assert [engine.host.owns(started.id) for engine in (first, second, third)] == [True, False, False]
    [task] = (await second.tasks(caller=CLERK)).items
    reader = await third.instance(started.id).reader()
    await reader.lines()
    answer = {"confirm_id": task.confirm_id, "data": {"count": 2}, "idempotency_key": "once"}
    reply = await second.instance(started.id, CLERK).operate("SEND", **answer)
    assert (reply.status, reply.outputs["ask"]["by"]) == ("completed", "clerk")
    assert await third.instance(started.id, CLERK).operate("SEND", **answer) == reply
    with trio.fail_after(4):
        assert b"flow_completed" in await reader.lines()
    assert await all_events(third.instance(started.id)) == await all_events(started)
    assert (await third.instance(started.id).archive()).status == "archived"


async def test_a_refusal_is_the_same_on_every_node(cluster):
    limits = trioflow.Limits(value_bytes=1000)
    owner, other = await cluster.of(2, limits=limits)
    started = await owner.start("ask")
    [task] = (await started.state()).tasks

    def sending(data, **more):
        return lambda engine: engine.instance(started.id).operate(
            "SEND", **{"confirm_id": task.confirm_id, "data": data, **more}
        )

    async def refusal(request, engine):
        with pytest.raises(trioflow.Refused) as caught:
            await request(engine)
        return type(caught.value), caught.value.code, str(caught.value)

    kinds = set()
    for request in (
        sending({"count": "many"}),
        sending({"code": "x" * 2000}),
        sending({}, confirm_id="unknown"),
        sending({}, caller=Caller("stranger")),
        lambda engine: engine.instance(started.id).archive(),
        lambda engine: engine.instance(f"{started.id}.7").operate("PAUSE"),
        lambda engine: engine.instance("no such\0one").operate("PAUSE"),
    ):
        refused = await refusal(request, owner)
        assert await refusal(request, other) == refused
        kinds.add(refused[0])
    assert len(kinds) >= 5
    for unfit in (math.nan, object(), "\ud800"):
        request = sending({"count": unfit})
        assert (await refusal(request, other))[:2] == (await refusal(request, owner))[:2]
    assert (await started.state()).tasks == [task]


async def test_a_password_that_crosses_nodes_is_never_in_the_clear(cluster):
    owner, other = await cluster.of(2)
    cluster.sql("""
        CREATE TABLE copies (body TEXT);
        CREATE FUNCTION keep() RETURNS TRIGGER LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO copies VALUES (new.body); RETURN NULL; END';
        CREATE TRIGGER keep AFTER INSERT ON mail FOR EACH ROW EXECUTE FUNCTION keep()""")
    started = await owner.start("ask")
    [task] = (await started.state()).tasks
    await other.instance(started.id).operate("SEND", confirm_id=task.confirm_id, data={"code": "hunter22"})
    bodies = [body for (body,) in cluster.sql("SELECT body FROM copies")]
    assert len(bodies) >= 2
    for body in bodies:
        for text in (b"hunter22", started.id.encode()):
            assert text not in body.encode() + base64.urlsafe_b64decode(body)


async def test_a_broadcast_reaches_each_subscriber_on_every_node_once(cluster):
    engines = await cluster.of(3)
    waiting = [await engine.start("wait") for engine in engines * 20]
    assert await engines[1].signal("paid", "direct", instance_id=waiting[0].id) == 1
    assert await engines[0].signal("paid", [2**70], idempotency_key="all") == 59
    late = await engines[1].start("wait")
    assert await engines[2].signal("paid", [2**70], idempotency_key="all") == 59
    assert [await result_of(each) for each in waiting] == ["direct"] + [[2**70]] * 59
    assert (await late.state()).status == "running"


async def test_a_start_that_is_sent_to_every_node_at_once_happens_once(cluster):
    engines, ids = await cluster.of(3), []

    async def start(engine, key):
        ids.append((key, (await engine.start("wait", idempotency_key=key)).id))

    async with trio.open_nursery() as nursery:
        for number in range(10):
            for engine in engines:
                nursery.start_soon(start, engine, f"order {number}")
    assert len(set(ids)) == len((await engines[0].instances()).items) == 10


async def test_heartbeats_and_tokens_reach_a_reader_on_another_node(cluster):
    owner, other = await cluster.of(2, heartbeat_seconds=0.05)
    started, events = await owner.start("talk"), []
    with trio.fail_after(4):
        async for each in other.instance(started.id).events():
            if each.event_type == "flow_heartbeat":
                cluster.gate.set()
            else:
                events.append(each)
    assert len(events) > 3000
    assert events == await all_events(started)


async def test_commands_and_streams_need_no_notification_and_outlast_lost_news(cluster, monkeypatch):
    monkeypatch.setattr(Mail, "listen", lambda *_: trio.sleep_forever())
    owner, other = await cluster.of(2, lease_seconds=2)
    monkeypatch.setattr(type(owner.host._relay), "pass_on", lambda *_: None)
    started = await owner.start("wait")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(all_events, other.instance(started.id))
        await trio.sleep(0.6)
        assert await other.signal("paid", 1, instance_id=started.id) == 1


async def test_a_deployed_flow_can_be_started_on_any_node_at_once(cluster):
    first, second = await cluster.of(2)
    for version in range(3):
        await first.flows.deploy("new", flow("start > end", {"end": gives(version)}, id="new").text)
        assert await result_of(await second.start("new")) == version


@pytest.mark.parametrize("exists", [False, True])
async def test_of_two_nodes_that_replace_one_text_at_once_one_is_refused(cluster, monkeypatch, exists):
    nodes = await cluster.of(2)
    base, *texts = (flow("start > end", {"end": gives(each)}, id="new").text for each in range(3))
    if exists:
        await nodes[0].flows.deploy("new", base)
    arrived, both_checked, deployed, refused = [], trio.Event(), [], []

    async def deploy(node, text):
        swap = node.store.swap_record

        async def swap_together(*arguments):
            arrived.append(node)
            if len(arrived) == 2:
                both_checked.set()
            await both_checked.wait()
            return await swap(*arguments)

        monkeypatch.setattr(node.store, "swap_record", swap_together)
        try:
            await node.flows.deploy("new", text, replaces_only=lambda now: now == (base if exists else None))
            deployed.append(text)
        except trioflow.Conflict as error:
            refused.append(error.code)

    async with trio.open_nursery() as nursery:
        for node, text in zip(nodes, texts, strict=True):
            nursery.start_soon(deploy, node, text)
    assert refused == ["flow_changed"]
    assert [node.flows.flow("new").source for node in nodes] == deployed * 2


async def test_an_upload_to_one_node_is_used_and_read_on_the_others(cluster):
    first, second, third = await cluster.of(3)
    content = random.Random(1).randbytes(600_000)

    async def chunks():
        yield content

    upload = await first.files.upload("合同.pdf", chunks(), ADMIN)
    started = await second.start("ask", {"paper": [upload]})
    [paper] = (await first.instance(started.id).state()).variables["paper"]
    assert (paper["name"], await third.files.read(paper["url"])) == ("合同.pdf", content)
