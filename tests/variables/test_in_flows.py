"""Variables, files and providers, as a running flow has them."""

import pytest
import trio

import trioflow
from tests.activities.flows import call, chain, human, result_of, stored_bytes, task, until
from tests.variables.support import pieces
from trioflow.testing import open_lab

ANN = trioflow.Caller("ann")
DAY_SECONDS = 86_400


def setting(id, **values):
    updates = [{"variable": name, "value": value} for name, value in values.items()]
    return {"id": id, "type": "TASK", "subMode": "PASS", "set": updates}


async def test_a_child_that_sets_a_variable_of_the_same_name_leaves_its_parents_alone():
    total = {"total": {"type": "number", "default": 1}}
    child = chain(setting("change", total=99), id="child", variables=total, result="{{ total }}")
    parent = chain(call("child", total=5), variables=total, result="{{ [total, outputs.child] }}")
    async with open_lab([parent, child]) as lab:
        run = await lab.start("main")
        assert await result_of(run) == [1, 99]
        assert await run.log("updateVariables") == []


async def test_a_users_text_is_never_expanded():
    async def echo(text):
        return text

    variables = {"text": {"type": "string"}, "copy": {"type": "string"}, "apiKey": {"type": "password"}}
    child = chain(task("echo", text="<{{ text }}>"), id="child", variables=variables)
    parent = chain(setting("keep", copy="{{ text }}"), call("child", text="{{ copy }}"), variables=variables)
    async with open_lab([parent, child], skills=[echo]) as lab:
        run = await lab.start("main", {"text": "{{ apiKey }}", "apiKey": "hunter22"})
        assert await result_of(run) == "<{{ apiKey }}>"


async def test_an_upload_read_in_a_child_after_three_days_has_a_fresh_link(autojump_clock):
    async def read(ctx, link):
        return [
            (await lab.engine.files.read(link)).decode(),
            (await ctx.read_file(link)).decode(),
            ctx.file_name(link),
        ]

    paper = {"paper": {"type": "file"}}
    child = chain(task("read", link="{{ paper[0] }}"), id="child", variables=paper)
    parent = chain(human(), call("child", paper="{{ paper }}"), variables=paper)
    async with open_lab([parent, child], skills=[read]) as lab:
        files = lab.engine.files
        upload = await files.upload('../"合同".png', pieces(b"terms"), ANN)
        unused = await files.upload("unused", pieces(b"x"), ANN)
        run = await lab.start("main", {"paper": [{"key": upload["key"]}]}, caller=ANN)
        [shown] = (await run.state()).variables["paper"]
        await lab.crash(down_for_seconds=3 * DAY_SECONDS)
        assert await files.sweep() == 1
        with pytest.raises(trioflow.NotFound):
            await files.read(unused["key"])
        with pytest.raises(trioflow.Forbidden, match="expired"):
            await files.read(shown["url"])
        await run.answer("wait")
        assert await result_of(run) == ["terms", "terms", '../"合同".png']
        _, started = await run.log("flow_start")
        assert started.variables["paper"] == [
            {"key": upload["key"], "name": '../"合同".png', "type": "image"}
        ]
        assert b"signature" not in b"".join((await lab.seams.store.load(run.id, whole_log=True)).facts)


async def test_a_forms_upload_must_be_the_answerers_own_and_is_then_kept(autojump_clock):
    form = human("ask", "FORM", fields={"scan": {"type": "file"}})
    keep = setting("keep", scans="{{ outputs.ask.data.scan }}")
    async with open_lab(
        chain(form, keep, variables={"scans": {"type": "file"}}, result="{{ scans }}")
    ) as lab:
        own = await lab.engine.files.upload("a.pdf", pieces(b"own"), ANN)
        other = await lab.engine.files.upload("b.pdf", pieces(b"other"), trioflow.Caller("bob"))
        run = await lab.start("main", caller=ANN)
        with pytest.raises(trioflow.InvalidInput, match="unknown upload key"):
            await run.answer("ask", data={"scan": [other]}, caller=ANN)
        await run.answer("ask", data={"scan": [own]}, caller=ANN)
        await trio.sleep(DAY_SECONDS)
        assert await lab.engine.files.sweep() == 1
        assert (await run.log("updateVariables"))[0].variables == {"scans": [own]}
        [link] = await run.result()
        assert await lab.engine.files.read(link) == b"own"


async def test_providers_are_asked_again_after_a_restart_and_nothing_of_theirs_is_stored(tmp_path):
    seen = []

    async def use(region, token):
        seen.append((region, token))

    async def external(subject):
        return {"region": f"{region} for {subject.user}", "own": "ignored"}

    variables = {"region": {"default": "none"}, "token": {}, "own": {"internal": True, "default": "kept"}}
    flow = chain(
        human(), task("use", region="{{ region | length }}", token="{{ token }}"), variables=variables
    )

    def opened(token):
        return trioflow.open_engine(
            flow, tmp_path, skills=[use], external=external, runtime_only={"token": token}
        )

    region = "east"
    async with opened("first-token") as engine:
        instance = await engine.start("main", {"region": "typed"}, caller=ANN)
    region = "north-west"
    async with opened("second-token") as engine:
        instance = engine.instance(instance.id)
        [waiting] = (await instance.state()).tasks
        await instance.operate("SEND", confirm_id=waiting.confirm_id)
        await instance.result()
        assert (await instance.state()).variables == {"own": "kept"}
    assert seen == [(len("north-west for ann"), "second-token")]
    assert not [text for text in (b"-token", b"for ann") if text in stored_bytes(tmp_path)]


async def test_a_provider_that_fails_starts_nothing():
    def failing(subject):
        raise OSError("the vault refused hunter22")

    async with trioflow.open_engine(chain(human()), runtime_only=failing) as engine:
        with pytest.raises(trioflow.Unavailable, match=r"raised OSError\.$"):
            await engine.start("main")
        assert (await engine.instances()).items == []


async def test_system_values_reach_expressions():
    flow = chain(human(), result="{{ [userId, appId, chatId, histories[0].content, cTime] }}")
    async with open_lab(flow) as lab:
        histories = [{"role": "user", "content": "Hello"}]
        run = await lab.start(
            "main", chat_id="c-1", histories=histories, timezone="Asia/Shanghai", caller=ANN
        )
        await lab.crash()
        await run.answer("wait")
        assert await result_of(run) == ["ann", "main", "c-1", "Hello", "2027-01-15 16:00:00"]


async def test_dividing_by_zero_fails_the_activity_and_changes_nothing():
    updates = [{"variable": "n", "op": "add", "value": 1}, {"variable": "n", "op": "divide", "value": 0}]
    flow = chain(setting("divide") | {"set": updates}, variables={"n": {"type": "number", "default": 5}})
    async with open_lab(flow) as lab:
        run = await lab.start("main")
        assert "divide by zero" in (await until(run, "guard_escalation"))[0].message
        assert (await run.state()).variables == {"n": 5}
