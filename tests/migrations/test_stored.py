import shutil

import pytest

import trioflow
from tests.migrations.stored.write import HERE, SKILLS, model
from tests.support import assert_well_formed, flow
from trioflow.store.sql.store import FORMAT_VERSION

RESULTS = {
    "waiting": {"name": "合同.txt", "text": "terms", "fits": True},
    "escalated": 7,
    "finished": "done",
    "family": "[1,1] now worked",
}


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
async def test_a_store_of_every_format_opens_and_goes_on(tmp_path, version):
    shutil.unpack_archive(HERE / f"format-{version}.zip", tmp_path)
    # The instances must find their definitions in the store, so the engine is given only this other one.
    async with trioflow.open_engine(
        flow("start > end", id="finished"), tmp_path, skills=SKILLS, model=model()
    ) as engine:
        ids = {each.flow_id: each.process_inst_id for each in (await engine.instances()).items}
        assert (await engine.start("finished", idempotency_key="once")).id == ids["finished"]
        repeated = await engine.instance(ids["escalated"]).operate("PAUSE", idempotency_key="pause")
        assert repeated.paused_reason == "OPERATOR"
        assert await engine.signal("go", "now") == 1
        for task in (await engine.tasks()).items:
            instance = engine.instance(task.process_inst_id)
            if task.escalation:
                await instance.operate("INTERVENE_EXCEPTION", confirm_id=task.confirm_id, variables={"n": 7})
            else:
                await instance.operate("SEND", confirm_id=task.confirm_id, action=task.config["actions"][0])
        assert {name: await engine.instance(each).result() for name, each in ids.items()} == RESULTS
        assert len((await engine.instance(ids["waiting"]).history("grow"))["runs"]) == 59
        for each in ids.values():
            assert_well_formed([event async for event in engine.instance(each).events()])
