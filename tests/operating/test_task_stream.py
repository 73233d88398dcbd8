import json
import os
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from random import Random

import pytest
import trio

from tests.cluster.nodes import Cluster
from tests.operating.support import ORDER, order
from tests.server.process import ServerProcess
from tests.server.support import get_request, read_until, serving
from tests.support import child, flow, human
from trioflow import Caller, Unavailable, open_engine
from trioflow.runtime.cluster import task_relay
from trioflow.runtime.cluster.messages import TasksChanged
from trioflow.runtime.operating import task_stream
from trioflow.store.interface import StoreError
from trioflow.store.keys import KEY_VARIABLE, new_key_text
from trioflow_server.client import connect

ANN, BOB = Caller("ann", ("legal",)), Caller("bob")
FAMILY = [
    flow("start > call > end", {"call": child()}, labels={"case": "secret"}),
    flow("start > ask > end", {"ask": human(assignees=["ann", "role:legal"])}, id="child"),
]


async def told(events):
    """The next event, as its kind and its task's id."""
    with trio.fail_after(60):
        event = await anext(events)
    task = getattr(event, "task", event)
    return event.event_type.rpartition("_")[2], getattr(task, "confirm_id", None)


async def task_of(source, instance_id):
    [task] = (await source.tasks(id=instance_id)).items
    return task.confirm_id


LISTED = ("listed", None)


async def test_each_user_follows_their_own_tasks_through_a_delegation(place):
    async with open_engine(FAMILY, **place) as engine:
        ann, bob, admin = (
            engine.task_events(caller=ANN),
            engine.task_events(caller=BOB),
            engine.task_events(),
        )
        assert [await told(each) for each in (ann, bob, admin)] == [LISTED] * 3
        run = await engine.start("main")
        shown = (await anext(ann)).task
        assert [shown] == (await engine.tasks(caller=ANN)).items
        assert (shown.labels, (await anext(admin)).task.labels) == ({}, {"case": "secret"})
        late, changes = engine.task_events(caller=ANN), engine.task_events(caller=ANN, changes_only=True)
        assert [await told(each) for each in (late, late, changes)] == [
            ("opened", shown.confirm_id),
            LISTED,
            LISTED,
        ]

        await run.operate("DELEGATE_H2H", confirm_id=shown.confirm_id, to="bob")
        handed = await task_of(engine, run.id)
        for each in ann, late, changes, admin:
            assert await told(each) == ("closed", shown.confirm_id)
        assert [await told(bob), await told(admin)] == [("opened", handed)] * 2
        await run.operate("TERMINATE")
        assert [await told(bob), await told(admin)] == [("closed", handed)] * 2

        other = await engine.start("child")
        assert await told(ann) == ("opened", await task_of(engine, other.id))
    with pytest.raises(Unavailable):
        await anext(bob)


async def test_a_change_costs_the_same_among_any_number_of_instances(monkeypatch):
    async with open_engine([ORDER, FAMILY[1]]) as engine:
        for number in range(50):
            await order(engine, number)
        calls = Counter()
        for name in "load", "tasks", "families":
            read = getattr(engine.store, name)
            monkeypatch.setattr(
                engine.store, name, lambda *a, _=(name, read), **k: calls.update([_[0]]) or _[1](*a, **k)
            )
        streams = [engine.task_events(caller=ANN), engine.task_events(changes_only=True)]
        assert [await told(each) for each in streams] == [LISTED] * 2
        assert calls == {"tasks": 2}
        await engine.start("child")
        assert [(await told(each))[0] for each in streams] == ["opened"] * 2
        assert calls["tasks"] == 2 >= calls["load"] + calls["families"]
        del streams
        assert not engine.host.task_changes.is_watched


@pytest.mark.parametrize("seed", range(3))
async def test_a_stream_stays_true_through_cancelled_reads_and_commits_in_doubt(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(task_stream, "MAX_PAGE", 3)
    dice, shown = Random(seed), set()
    async with open_engine(ORDER, tmp_path) as engine:
        commit, events = engine.store.commit, engine.task_events()

        async def unsure(writes):
            left_out = await commit(writes)
            if dice.random() < 0.15:
                raise StoreError("The reply was lost.")
            return left_out

        async def work():
            for number in range(12):
                with suppress(Unavailable):
                    run = await order(engine, number)
                    if dice.random() < 0.6:
                        await trio.sleep(dice.random() / 100)
                        await run.operate("TERMINATE")

        async def read():
            # A look at a family fails with the commit that it waits for, and the stream can be read on.
            with trio.move_on_after(dice.choice((0.0002, 0.002, 0.02))), suppress(Unavailable):
                kind, confirm_id = await told(events)
                assert kind == "listed" or (confirm_id in shown) == (kind == "closed")
                shown.symmetric_difference_update({confirm_id} - {None})

        monkeypatch.setattr(engine.store, "commit", unsure)
        with trio.fail_after(60):
            async with trio.open_nursery() as nursery:
                for _ in range(3):
                    nursery.start_soon(work)
                while nursery.child_tasks:
                    await read()
            monkeypatch.setattr(engine.store, "commit", commit)
            open_ids = {each.confirm_id for each in (await engine.tasks()).items}
            while shown != open_ids:
                await read()
        assert shown


async def test_changes_on_other_nodes_arrive_even_if_their_messages_are_lost(
    nursery, database_url, monkeypatch
):
    monkeypatch.setenv(KEY_VARIABLE, new_key_text())
    monkeypatch.setattr(task_relay, "_LEASES_BETWEEN_COMPARISONS", 1000)
    cluster = Cluster(nursery, database_url)
    near, far = await cluster.of(2)
    await far.flows.deploy("order", ORDER.text)
    events = near.task_events()
    assert await told(events) == LISTED
    for number in range(2):
        run = await order(far, number)
        assert not near.host.owns(run.id)
        assert await told(events) == ("opened", confirm_id := await task_of(far, run.id))

    send, lost = far.host._transport.send, [lambda message: message.closed]
    monkeypatch.setattr(
        far.host._transport,
        "send",
        lambda to, message, *more: (
            (isinstance(message, TasksChanged) and lost[0](message)) or send(to, message, *more)
        ),
    )
    await run.operate("TERMINATE")
    near.host._task_relay.renewal.hint()
    assert await told(events) == ("closed", confirm_id)

    lost[0] = lambda message: True
    last = await order(far, 3)
    await cluster.stop(far)
    assert await told(events) == ("opened", await task_of(near, last.id))
    await cluster.stop(near)


async def test_over_http_the_websocket_and_the_command_line():
    async with serving(FAMILY, auth=True) as server:
        bearer = (await server.bearer("ann"))["Authorization"]
        await server.engine.start("child")
        for websocket in False, True:
            async with (
                connect(server.url, bearer.split()[1], websocket=websocket) as client,
                client.task_events(changes_only=True) as events,
            ):
                assert await told(events) == LISTED
                run = await server.engine.start("main")
                kind, confirm_id = await told(events)
                await run.operate("SEND", confirm_id=confirm_id, action="confirm")
                assert (kind, await told(events)) == ("opened", ("closed", confirm_id))

        async with await server.raw(get_request("/v1/tasks/events", f"Authorization: {bearer}")) as stream:
            frames = await read_until(stream, b'event: tasks_listed\ndata: {"eventType":"tasks_listed"}\n\n')
        assert frames.count(b"event: task_opened\n") == 1

        command = [sys.executable, "-m", "trioflow", "tasks", "--follow", "--url", server.url]
        environment = os.environ | {"TRIOFLOW_TOKEN": bearer.split()[1]}
        process = await trio.lowlevel.open_process(command, stdout=subprocess.PIPE, env=environment)
        try:
            printed = b""
            with trio.fail_after(60):
                while printed.count(b"\n") < 2:
                    printed += await process.stdout.receive_some() or pytest.fail("The command has ended.")
        finally:
            process.kill()
            await process.wait()
            await process.stdout.aclose()
        assert [json.loads(line)["eventType"] for line in printed.splitlines()] == [
            "task_opened",
            "tasks_listed",
        ]


async def test_the_client_gives_only_the_differences_after_a_kill(tmp_path):
    (path := tmp_path / "order.yaml").write_text(ORDER.text)
    with ServerProcess("serve", path, "--data", tmp_path / "data", "--no-auth") as server:
        async with (
            connect(server.url) as plain,
            connect(server.url, websocket=True) as shared,
            plain.task_events() as over_http,
            shared.task_events() as over_websocket,
        ):
            _, ending = await order(plain, 1), await order(plain, 2)
            closed = await task_of(plain, ending)
            for events in over_http, over_websocket:
                assert [(await told(events))[0] for _ in range(3)] == ["opened", "opened", "listed"]
            server.kill()
            async with open_engine(path, tmp_path / "data") as engine:
                await engine.instance(ending).operate("TERMINATE")
                opened = await task_of(engine, (await order(engine, 3)).id)
            server.start()
            for events in over_http, over_websocket:
                assert [await told(events) for _ in range(3)] == [
                    ("opened", opened),
                    ("closed", closed),
                    LISTED,
                ]
