"""Flows that are deployed into a running engine, beside those that it was opened with."""

import threading

import pytest
import trio

import trioflow
from tests.core.conftest import no_engine_faults
from tests.support import child, flow, gives, human, work
from trioflow.store.memory import MemoryStore
from trioflow.testing import open_lab

__all__ = ["no_engine_faults"]

OWN = flow("start > ask > end", {"ask": human() | {"timeout": "1h"}})
CALLER = flow("start > call > end", {"call": child(), "end": gives("{{ outputs.call }}")}, id="caller")


def giving(result, id="child"):
    return flow("start > end", {"end": gives(result)}, id=id).text


async def result_of(engine, flow_id):
    return await (await engine.start(flow_id)).result()


async def test_a_deployment_reaches_its_callers_and_reads_no_other_flow_again():
    async with trioflow.open_engine(OWN) as engine:
        await engine.flows.deploy("child", giving("old"))
        await engine.flows.deploy("caller", CALLER.text)
        await engine.flows.deploy("other", giving("other", id="other"))
        other = engine.flows.flow("other")
        assert await result_of(engine, "caller") == "old"
        await engine.flows.deploy("child", giving("new"))
        assert await result_of(engine, "caller") == "new"
        assert engine.flows.flow("other") is other
        assert engine.flows.ids == ["main", "caller", "child", "other"]


async def test_a_flow_that_has_lost_its_skill_is_refused_with_its_callers_until_it_is_mended(tmp_path):
    async with trioflow.open_engine(OWN, tmp_path, skills={"gone": lambda: None}) as engine:
        await engine.flows.deploy(
            "child", flow("start > a > end", {"a": work(skill="gone")}, id="child").text
        )
        await engine.flows.deploy("caller", CALLER.text)
    async with trioflow.open_engine(OWN, tmp_path) as engine:
        await engine.flows.deploy("other", giving("other", id="other"))
        for flow_id, cause in ("child", "'gone'"), ("caller", "'child'"):
            with pytest.raises(trioflow.Conflict, match=f"(?s)no longer loads.*{cause}"):
                await engine.start(flow_id)
        await engine.flows.deploy("child", giving("mended"))
        assert await result_of(engine, "caller") == "mended"


async def test_instances_go_on_while_a_flow_is_read(monkeypatch):
    reading, has_run = threading.Event(), threading.Event()
    read_document = trioflow.definition.loading.read_document

    def read_slowly(*arguments):
        reading.set()
        assert has_run.wait(30)
        return read_document(*arguments)

    async with trioflow.open_engine(trioflow.FlowText("child", giving("ran"))) as engine:
        monkeypatch.setattr("trioflow.definition.loading.read_document", read_slowly)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(engine.flows.deploy, "other", giving("other", id="other"))
            await trio.to_thread.run_sync(reading.wait)
            assert await result_of(engine, "child") == "ran"
            has_run.set()
        assert await result_of(engine, "other") == "other"


async def test_a_deployment_that_was_stored_is_served_although_its_caller_left(autojump_clock):
    class Abandoned(MemoryStore):
        async def put_record(self, *arguments, **options):
            stored = await super().put_record(*arguments, **options)
            caller.cancel()
            await trio.lowlevel.checkpoint()
            return stored

    async with open_lab(OWN, store=Abandoned()) as lab:
        with trio.CancelScope() as caller:
            await lab.engine.flows.deploy("child", giving("served"))
        assert await result_of(lab.engine, "child") == "served"


async def test_a_deployment_takes_no_virtual_time(autojump_clock):
    async with open_lab(OWN) as lab:
        await lab.start("main")
        await lab.engine.flows.deploy("child", giving("new"))
        assert trio.current_time() == 0
