import base64
import json
import logging
import socket
from datetime import datetime

import msgspec
import pytest
import trio

from tests.cluster.nodes import Cluster
from tests.operating.receivers import SECRET, SECRET_ENV, backlog, receiving, until
from tests.operating.support import ORDER, order
from tests.server.process import ServerProcess
from tests.server.support import eventually, in_thread, serving
from tests.support import PASS, child, flow, human
from trioflow import Caller, Forbidden, InvalidInput, NotFound, Settings, open_engine
from trioflow.cli import main
from trioflow.runtime.opening import Project, run_engine
from trioflow.runtime.services.retention import prune
from trioflow.runtime.webhooks import sender, service
from trioflow.sim.virtual.machine import virtual_seams
from trioflow.store.keys import KEY_VARIABLE, new_key_text
from trioflow_server.client import connect

TOML = f'[[webhooks]]\nname = "shop"\nurl = "URL"\nevents = ["human_confirm"]\nsecret_env = "{SECRET_ENV}"\n'


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(sender, "FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(service, "BOUND_CHECK_SECONDS", 0.02)
    monkeypatch.setattr(service, "FLUSH_SECONDS", 0)


async def test_the_wanted_events_of_a_family_arrive_signed_and_masked(place, receiver, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv(SECRET_ENV, f"whsec_{base64.b64encode(bytes(32)).decode()}, {SECRET}")
    flows = [
        flow("start > call > end", {"call": child()}, variables={"pin": {"type": "password"}}),
        flow("start > ask > end", {"ask": human()}, id="child"),
    ]
    url = receiver.url.replace("//", "//ann:sesame@") + "?token=abracadabra"
    settings = receiver.settings("flow_start", "human_confirm", "flow_failed", url=url)
    statuses = [204, 307]
    receiver.status = lambda _: statuses.pop() if statuses else 204
    async with open_engine(flows, settings=settings, **place) as engine:
        run = await engine.start("main", {"pin": "hunter22"})
        await receiver.has_taken(3)
        await run.operate("TERMINATE")
        logged = [each async for each in run.events() if each.event_type in settings.webhooks[0].events]
        taken = await receiver.has_taken(len(logged))
        view = await backlog(engine, pending=0)
    assert sorted(taken, key=lambda each: each["seq"]) == json.loads(msgspec.json.encode(logged))
    assert [each["parentInstId"] for each in taken if each["eventType"] == "human_confirm"] == [run.id]
    assert len(receiver.requests) == len(logged) + 1
    for target, headers, payload in receiver.requests:
        assert target == "/hook?token=abracadabra"
        assert headers["authorization"] == f"Basic {base64.b64encode(b'ann:sesame').decode()}"
        assert (payload["type"], len(headers["webhook-signature"].split())) == (
            payload["data"]["eventType"],
            2,
        )
        assert (
            round(datetime.fromisoformat(payload["timestamp"]).timestamp() * 1000)
            == payload["data"]["timestamp"]
        )
    assert "status 307, a redirect that is not followed" in caplog.text
    assert "hunter22" not in repr(receiver.requests)
    for secret in ("sesame", "abracadabra", "/hook?", SECRET[6:]):
        assert secret not in caplog.text + repr(view)


async def test_a_refused_event_blocks_no_other_and_is_kept(place, receiver, monkeypatch, caplog):
    monkeypatch.setattr(sender, "ATTEMPTS", 3)
    refused = {"0": 500, "1": 410}
    receiver.status = lambda payload: refused.get(payload["data"]["variables"]["number"], 200)
    async with open_engine(ORDER, settings=receiver.settings("flow_start"), **place) as engine:
        for number in range(4):
            await order(engine, number)
        view = await backlog(engine, pending=0, given_up=2)
        assert {(each.attempts, each.error) for each in view.oldest} == {(3, "status 500"), (1, "status 410")}
        assert all(f"has given up on {each.id}" in caplog.text for each in view.oldest)
        assert len(receiver.taken) == 2

        del refused["0"]
        await engine.retry_webhook("shop")
        await backlog(engine, pending=0, given_up=1)
        assert len(receiver.taken) == 3
        assert (await engine.discard_webhook("shop")).given_up == 0


async def test_a_silent_receiver_holds_up_nothing_and_its_backlog_is_bounded(place, receiver, caplog):
    receiver.status = lambda _: None
    async with receiving() as healthy:
        stuck = receiver.hook("flow_completed", max_backlog=5, timeout_seconds=600)
        settings = Settings(webhooks=(stuck, healthy.hook("flow_completed", name="other")))
        async with open_engine(flow("start > a > end", {"a": PASS}), settings=settings, **place) as engine:
            for _ in range(20):
                await (await engine.start("main")).result()
            await healthy.has_taken(20)
            view = await backlog(engine, pending=5, dropped=15)
            newest = sorted(healthy.taken, key=lambda each: (healthy.taken[each]["data"]["timestamp"], each))[
                -5:
            ]
            assert [each.timestamp for each in view.oldest] == [
                healthy.taken[each]["data"]["timestamp"] for each in newest
            ]
            assert "is over max_backlog" in caplog.text
            assert (await backlog(engine, "other", pending=0)).dropped == 0

            assert (await prune(engine.store, engine.files, 2**60)).instances == 20
            assert (await engine.discard_webhook("shop")).pending == 5


async def test_a_time_out_and_a_closed_port_are_named(receiver, tmp_path):
    receiver.status = lambda _: None
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = receiver.hook("flow_start", name="closed", url=f"http://127.0.0.1:{unused.getsockname()[1]}")
        settings = Settings(webhooks=(receiver.hook("flow_start", timeout_seconds=0.05), closed))
        async with open_engine(ORDER, tmp_path, settings=settings) as engine:
            await order(engine, 1)

            async def errors():
                found = [each.oldest[0].error for each in await engine.webhooks()]
                return all(found) and found

            slow, refused = await eventually(errors)
    assert slow == "no reply within 0.05 s"
    assert refused.startswith("could not connect")


async def test_an_engine_in_memory_delivers_before_it_closes_or_says_what_is_lost(
    receiver, caplog, monkeypatch
):
    monkeypatch.setattr(service, "FLUSH_SECONDS", 60)
    for status in 204, 410:
        receiver.status = lambda _, status=status: status
        async with open_engine(ORDER, settings=receiver.settings("flow_start")) as engine:
            await order(engine, 1)
        assert (len(receiver.taken), "loses 1 undelivered" in caplog.text) == (1, status == 410)


async def test_a_kill_between_commit_and_delivery_loses_nothing(receiver, tmp_path):
    flows, data = tmp_path / "flows", tmp_path / "data"
    flows.mkdir()
    (flows / "order.yaml").write_text(ORDER.text)
    (flows / "trioflow.toml").write_text(TOML.replace("URL", receiver.url))
    receiver.status = lambda _: None
    with ServerProcess("serve", flows, "--data", data, "--no-auth") as server:
        async with connect(server.url) as client:
            started = [await order(client, number) for number in range(20)]
        await until(lambda: receiver.requests)
    first_ids = {headers["webhook-id"] for _, headers, _ in receiver.requests}
    receiver.status = lambda _: 204
    async with open_engine(flows, data):
        assert sorted(each["processInstId"] for each in await receiver.has_taken(20)) == sorted(started)
    assert first_ids < receiver.taken.keys()


async def test_another_node_delivers_what_one_leaves(receiver, nursery, database_url, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, new_key_text())
    cluster, receiver.status = Cluster(nursery, database_url), lambda _: None
    first, second = await cluster.of(2, webhooks=(receiver.hook("flow_start", timeout_seconds=600),))
    await first.flows.deploy("order", ORDER.text)
    for number in range(3):
        await order(first, number)
    await until(lambda: len(receiver.requests) >= 3)
    await backlog(second, pending=3)
    receiver.status = lambda _: 204
    await cluster.stop(first)
    await backlog(second, pending=0)
    assert receiver.taken.keys() == {headers["webhook-id"] for _, headers, _ in receiver.requests}
    assert len(receiver.taken) == 3
    await cluster.stop(second)


async def test_a_backlog_is_backed_up_and_copied(receiver, tmp_path, database_url, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, new_key_text())
    receiver.status, settings = lambda _: None, receiver.settings("flow_start")
    async with open_engine(ORDER, tmp_path / "data", settings=settings) as engine:
        run = await order(engine, 1)
    for command in (
        ["backup", tmp_path / "copy", "--data", tmp_path / "data"],
        ["copy-store", "--data", tmp_path / "copy", "--database", database_url],
    ):
        assert await in_thread(main, list(map(str, command))) == 0
    receiver.status = lambda _: 204
    async with open_engine(ORDER, database=database_url, settings=settings):
        assert [each["processInstId"] for each in await receiver.has_taken(1)] == [run.id]


async def test_the_backlog_of_a_removed_webhook_is_seen_through_every_interface(receiver, tmp_path, caplog):
    receiver.status = lambda _: None
    async with open_engine(ORDER, tmp_path, settings=receiver.settings("flow_start", name=None)) as engine:
        await order(engine, 1)
        [before] = await engine.webhooks()
    async with serving(ORDER, tmp_path) as server:
        await until(lambda: f"1 events wait for the webhook {before.name}" in caplog.text)
        assert await server.metric(f'trioflow_webhook_pending_events{{webhook="{before.name}"}}') == 1
        for websocket in False, True:
            async with connect(server.url, websocket=websocket) as client:
                [view] = await client.webhooks()
                assert (view.name, view.origin, view.pending) == (before.name, None, 1)
                assert await client.retry_webhook(view.name) == view
                with pytest.raises(NotFound):
                    await client.discard_webhook("other")
        with pytest.raises(Forbidden):
            await server.engine.webhooks(Caller("ann"))
        assert await in_thread(main, ["webhooks", "--discard", view.name, "--url", server.url]) == 0
        assert await server.engine.webhooks() == []


async def test_prune_deletes_only_what_has_been_given_up_on(receiver, tmp_path):
    receiver.status = lambda payload: 410 if payload["type"] == "flow_start" else None
    async with open_engine(
        ORDER, tmp_path, settings=receiver.settings("flow_start", "human_confirm")
    ) as engine:
        await order(engine, 1)
        await backlog(engine, pending=1, given_up=1)
        for before_ms, given_up in (0, 1), (2**60, 0):
            await prune(engine.store, engine.files, before_ms)
            [view] = await engine.webhooks()
            assert (view.pending, view.given_up) == (1, given_up)


@pytest.mark.parametrize(
    ("old", "new", "secret", "cause"),
    [
        ("human_confirm", "human_confirmed", SECRET, "did you mean 'human_confirm'"),
        ("human_confirm", "flow_heartbeat", SECRET, "not stored"),
        ('"human_confirm"', "", SECRET, "one or more `events`"),
        ("URL", "ftp://ann:sesame@127.0.0.1", SECRET, "http:// or https://"),
        ("URL", "http://ann:sesame", SECRET, "http:// or https://"),
        (SECRET_ENV, "whsec_sesame", SECRET, "name of the environment variable"),
        ("[[webhooks]]", TOML + "[[webhooks]]", SECRET, "the same `name`"),
        ("", "", "", f"{SECRET_ENV}, is not set"),
        ("", "", "whsec_sesame!", "followed by base64"),
        ("", "", "whsec_sesame00", "has 6 bytes"),
    ],
)
async def test_bad_settings_are_refused_at_the_start(old, new, secret, cause, tmp_path, monkeypatch):
    monkeypatch.setenv(SECRET_ENV, secret)
    (path := tmp_path / "trioflow.toml").write_text(TOML.replace(old, new).replace("URL", "http://127.0.0.1"))
    with pytest.raises(InvalidInput, match=cause) as refusal:
        async with open_engine(ORDER, settings=path):
            pass
    assert "sesame" not in str(refusal.value)


async def test_a_simulated_engine_queues_and_sends_nothing(receiver, monkeypatch):
    monkeypatch.delenv(SECRET_ENV)
    async with run_engine(
        Project(ORDER, settings=receiver.settings("flow_start")), virtual_seams(1)
    ) as engine:
        await order(engine, 1)
        await trio.lowlevel.checkpoint()
        assert (await engine.store.backlogs(), await engine.webhooks(), receiver.requests) == ({}, [], [])
