import pytest
import trio

import trioflow
from tests.cluster.nodes import Cluster
from tests.operating.support import ORDER, found, order, with_tasks
from tests.server.support import serving
from tests.support import PASS, child, event, flow, human, work
from trioflow import Caller, InvalidInput, open_engine
from trioflow.indexing import FacetTracker
from trioflow.runtime.operating import search
from trioflow.store.keys import KEY_VARIABLE, new_key_text
from trioflow_server.client import connect

ANN = Caller("ann")


@pytest.mark.parametrize("few", [1_000, 1])
async def test_every_filter(place, few, monkeypatch):
    monkeypatch.setattr(search, "FEW", few)
    async with open_engine(ORDER, **place) as engine:
        a = (await order(engine, 4711, caller=ANN, chat_id="c", labels={"via": "Straße\0%"})).id
        b, c = (await order(engine, 4712, "fr")).id, (await order(engine, 9, "fr")).id
        state = await engine.instance(b).state()
        assert (state.labels, state.escalated) == ({"order": "4712", "country": "FR"}, True)
        for filters, expected in [
            ({"label": "order:4711"}, [a]),
            ({"label": "order:471"}, []),
            ({"label": ["country:FR", "order:9"]}, [c]),
            ({"q": "471"}, [a, b]),
            ({"q": "9"}, [c]),
            ({"q": "STRASSE\0%"}, [a]),
            ({"q": "471", "escalated": True}, [b]),
            *(({"q": b[at : at + 8]}, [b]) for at in range(12, 18)),
            ({"q": b}, [b]),
            ({"id": b}, [b]),
            ({"id": [a, c, a, "0"]}, [a, c]),
            ({"id": [a, b], "q": "471", "escalated": True}, [b]),
            ({"id": [a, b], "caller": ANN}, [a]),
            ({"escalated": False}, [a]),
            ({"reason_code": "no_route_matched"}, [b, c]),
            ({"activity": "pack", "flow_id": "order", "status": "paused"}, [a]),
            ({"version": state.version}, [a, b, c]),
            ({"version": state.process_def_id, "started_by": "ann"}, [a]),
            ({"version": "other"}, []),
            ({"chat_id": "c"}, [a]),
            ({"started_after": state.started_at, "q": "4712"}, [b]),
            ({"started_before": state.started_at, "q": "4712"}, []),
            ({"q": "4712", "caller": ANN}, []),
        ]:
            assert await found(engine, **filters) == sorted(expected, reverse=True), filters
            assert await with_tasks(engine, **filters) == sorted(expected), filters
            assert (await engine.count_instances(**filters)).total == len(expected), filters
        first = await engine.instances(q="471", limit=1)
        last = await engine.instances(q="471", limit=1, cursor=first.next)
        assert {each.process_inst_id: each.escalated for each in first.items + last.items} == {
            a: False,
            b: True,
        }
        assert last.next is None
        counts = await engine.count_tasks()
        assert (counts.by_activity, counts.by_reason_code) == (
            {"pack": 1, "route": 2},
            {"no_route_matched": 2},
        )
        [task] = (await engine.tasks(label="order:4712")).items
        assert task.labels == state.labels
        assert await with_tasks(engine, id=[a, c]) == sorted([a, c])
        assert await with_tasks(engine, q="4712", opened_before=task.opened_at) == []
        assert await with_tasks(engine, q="4712", opened_after=task.opened_at) == [b]

        await engine.instance(b).operate(
            "INTERVENE_EXCEPTION", confirm_id=task.confirm_id, variables={"country": "de"}
        )
        assert await found(engine, label="country:FR") == await found(engine, escalated=True) == [c]
        assert await found(engine, q="y:de", activity="pack") == sorted([a, b], reverse=True)
        ended = await engine.instance(c).operate("TERMINATE")
        assert await found(engine, escalated=True) == await found(engine, activity="route") == []
        assert await found(engine, reason_code=ended.reason_code, status="terminated") == [c]
        with pytest.raises(InvalidInput, match="did you mean 'no_route_matched'"):
            await engine.count_instances(reason_code="no_route_match")
        await engine.store.delete_families([c])
        assert await engine.store.roots_by_fragment(["order:9"], 9) == []


async def test_any_eight_characters_of_an_id_find_it(place):
    async with open_engine(ORDER, **place) as engine:
        root = (await order(engine, 1)).id
        for at in range(len(root) - 7):
            assert await found(engine, q=root[at : at + 8]) == [root]


async def test_an_assignee_in_a_child_learns_nothing_of_the_root():
    flows = [
        flow("start > call > end", {"call": child()}, labels={"case": "merger"}),
        flow("start > ask > end", {"ask": human(assignees=["ann"])}, id="child"),
    ]
    async with open_engine(flows) as engine:
        root = await engine.start("main")
        assert await found(engine, activity="ask") == [root.id]
        [task] = (await engine.tasks(caller=ANN, flow_id="child", activity="ask")).items
        assert task.labels == {}
        assert await with_tasks(engine, caller=ANN, q="merger") == await found(engine, caller=ANN) == []
        assert await with_tasks(engine, q="merger") == [task.process_inst_id]


async def test_waits_for_a_signal_and_a_time():
    activities = {"hear": event("WAIT", event="go"), "rest": event("TIMER", duration="1h")}
    async with open_engine(flow("start > hear > rest > end", activities)) as engine:
        await engine.start("main")
        assert (await engine.count_instances(activity="hear")).by_activity == {"hear": 1}
        await engine.signal("go")
        assert (await engine.count_instances(activity="rest")).by_activity == {"rest": 1}
        assert await found(engine, activity="hear") == []


async def test_no_label_holds_a_password(tmp_path):
    activities = {"copy": PASS | {"set": [{"variable": "note", "value": "is {{ key }}"}]}, "ask": human()}
    labels = {"note": "{{ note | upper }}", "none": "{{ note.nothing.here }}"}
    main = flow(
        "start > copy > ask > end",
        activities,
        variables={"key": {"type": "password"}, "note": {}},
        labels=labels,
    )
    async with open_engine(main, tmp_path) as engine:
        await engine.start("main", {"key": "hunter22hunter"}, labels={"given": "a hunter22hunter"})
        [listed] = (await engine.instances()).items
        assert listed.labels == {"note": "IS ********", "given": "a ********"}
        assert await found(engine, q="hunter") == []
    assert not any(b"hunter22" in file.read_bytes().lower() for file in tmp_path.glob("store*"))


@pytest.mark.parametrize(
    ("labels", "problem"),
    [
        ({"a": "{{ key }}"}, "is a password"),
        ({"a": "{{ outputs }}"}, "only the flow's variables"),
        ({"a": "{{ kye }}"}, "unknown variable"),
        ({"a:b": "x"}, "label name"),
    ],
)
async def test_labels_that_loading_refuses(labels, problem):
    with pytest.raises(trioflow.Refused, match=problem):
        async with open_engine(flow("start > end", variables={"key": {"type": "password"}}, labels=labels)):
            pass


async def test_over_http_and_the_websocket():
    async with serving(ORDER) as server:
        for number, websocket in enumerate((False, True)):
            async with connect(server.url, websocket=websocket) as client:
                variables = {"number": str(number), "country": "fr"}
                started = await client.start("order", variables, labels={"via": "shop"})
                wanted = {"label": ["via:shop", f"order:{number}"], "escalated": True}
                assert await found(client, **wanted) == await with_tasks(client, **wanted) == [started]
                assert (await client.count_instances(q="shop")).by_status == {"paused": number + 1}
                assert (await client.count_tasks(**wanted)).escalated == 1
                for labels in {"order": "1"}, {"long": "x" * 101}, {"": "x"}:
                    with pytest.raises(InvalidInput, match="label"):
                        await client.start("order", variables, labels=labels)
        for query in "label=order", "escalated=perhaps", "startedAfter=-1", "lable=a:b":
            assert (await server.get(f"/v1/instances?{query}")).status_code == 422


async def test_instances_of_format_1_are_found(old):
    async with old.engine() as engine:
        tasks = (await engine.tasks(limit=1000)).items
        escalated = next(task for task in tasks if task.escalation and "." not in task.process_inst_id)
        state = await engine.instance(escalated.process_inst_id).state()
        wanted = {
            "q": state.process_inst_id[-9:],
            "reason_code": escalated.escalation.reason_code,
            "activity": escalated.activity_id,
            "version": state.version,
            "started_by": state.started_by,
            "started_after": state.started_at,
            "started_before": state.started_at + 1,
        }
        assert await found(engine, **wanted) == [state.process_inst_id]
        assert escalated in (await engine.tasks(**wanted)).items


async def test_a_step_without_labels_does_no_indexing(monkeypatch):
    calls, facets = [], FacetTracker.facets
    monkeypatch.setattr(FacetTracker, "facets", lambda *given: calls.append(1) or facets(*given))
    steps = " > ".join(f"s{number}" for number in range(20))
    async with open_engine(flow(f"start > {steps} > end"), skills={"work": lambda: 1}) as engine:
        await (await engine.start("main")).result()
    assert len(calls) == 2  # At the start and at the end.


async def test_activity_finds_work_that_executes_or_waits_to_retry(place):
    begun, released = trio.Semaphore(0), trio.Event()

    async def pay(how):
        begun.release()
        if how == "fails":
            raise RuntimeError("The bank is down.")
        await released.wait()

    paying = work(skill="pay", how="{{ how }}") | {"retry": {"attempts": 2, "backoff": "1h"}}
    flows = [flow("start > pay > end", {"pay": paying}, variables={"how": {"type": "string"}}), ORDER]
    async with open_engine(flows, skills={"pay": pay}, **place) as engine:
        await order(engine, 1)
        runs = [await engine.start("main", {"how": how}) for how in ("hangs", "fails", "hangs")]
        mine = await engine.start("main", {"how": "hangs"}, caller=ANN)
        for _ in range(4):
            await begun.acquire()
        async for each in runs[1].events():
            if getattr(each, "resumes_at", None):
                break
        first = await engine.instances(activity="pay", limit=3)
        last = await engine.instances(activity="pay", limit=3, cursor=first.next)
        everyone = sorted((each.id for each in (*runs, mine)), reverse=True)
        assert ([each.process_inst_id for each in first.items + last.items], last.next) == (everyone, None)
        assert await found(engine, activity="pay", caller=ANN) == [mine.id]
        assert await found(engine, activity="pay", id=runs[0].id) == [runs[0].id]
        assert await found(engine, activity="pay", label="order:1") == []
        assert (await engine.count_instances()).by_activity == {"pay": 4, "pack": 1}
        assert (await engine.start_batch({"activity": "pay"}, "PAUSE", dry_run=True)).total == 4
        released.set()
        for each in runs[0], runs[2], mine:
            await each.result()
        assert await found(engine, activity="pay") == [runs[1].id]


async def test_activity_finds_work_on_another_node(nursery, database_url, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, new_key_text())
    monkeypatch.setattr("trioflow.runtime.cluster.host._ASKING_ALL_SECONDS", 60)
    cluster = Cluster(nursery, database_url)
    near, far = await cluster.of(2)
    await far.flows.deploy("main", flow("start > pay > end", {"pay": work(skill="gate")}).text)
    run = await far.start("main")
    assert run.id not in near.host.actors
    assert await found(near, activity="pay") == [run.id]
    assert (await near.count_instances()).by_activity == {"pay": 1}
    for engine in near, far:
        await cluster.stop(engine)
