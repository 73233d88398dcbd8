"""What a skill can do through `ctx`, as a coroutine and as a plain function in a thread."""

import gc
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

import trioflow
from tests.activities.flows import QUICK_RETRY, call, chain, human, lab_on_disk, result_of, task, until
from tests.variables.support import pieces
from trioflow.core.state.callers import ADMIN
from trioflow.store.blobs import MemoryBlobs
from trioflow.testing import open_lab

PAGE = "<h1>页</h1>" + "x" * 200
ACTS = [
    ("token", "Hi"),
    ("thinking", "Hm"),
    ("step", "drafting"),
    ("progress", 50, "half"),
    ("file_progress", "pages/页.html", 1, 4),
    ("write_file", "pages/页.html", "draft"),
    ("write_file", "./pages//页.html", PAGE),
    ("write_file", "logo.png", b"\x89PNG\xff"),
    ("artifact", "page", "pages/页.html"),
    ("artifact", "image", "logo.png"),
]


async def build_async(ctx: trioflow.Context):
    for name, *arguments in ACTS:
        await getattr(ctx, name)(*arguments)
    await ctx.note(summary="Built.", own=[1])
    logo = await ctx.read_file("logo.png")
    return [ctx.list_files(), logo.hex(), ctx.attempt, ctx.user, ctx.activity_id, len(ctx.idempotency_key)]


def build_in_thread(ctx: trioflow.ThreadContext):
    for name, *arguments in ACTS:
        getattr(ctx, name)(*arguments)
    ctx.note(summary="Built.", own=[1])
    with ThreadPoolExecutor() as own_threads:
        logo = own_threads.submit(ctx.read_file, "logo.png").result()
    return [ctx.list_files(), logo.hex(), ctx.attempt, ctx.user, ctx.activity_id, len(ctx.idempotency_key)]


@pytest.mark.parametrize("build", [build_async, build_in_thread])
async def test_a_skill_emits_notes_and_writes_files_that_outlive_a_restart(tmp_path, build):
    async with lab_on_disk(tmp_path, chain(task("build")), skills={"build": build}) as lab:
        run = await lab.start("main")
        assert await result_of(run) == [["logo.png", "pages/页.html"], "89504e47ff", 1, "admin", "build", 32]
        await lab.crash()
        token, thinking, step, progress = await run.log("flow_token", "flow_thinking", "step", "progress")
        assert (token.text, thinking.thinking, step.name, progress.percent) == ("Hi", "Hm", "drafting", 50)
        assert [each.percent for each in await run.log("file_progress")] == [25]
        changes = [(each.operation, each.content) for each in await run.log("file_change")]
        assert changes == [("created", "draft"), ("modified", PAGE[:100]), ("created", "")]
        assert [each.tool_name for each in await run.log("flow_artifact")] == ["page_ready", None]
        history = await run.history("build")
        assert (history["summary"], history["own"], len(history["artifacts"])) == ("Built.", [1], 2)
        assert await lab.engine.read_path(f"process-inst/{run.id}/files/pages/页.html") == PAGE.encode()


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        *(
            (lambda ctx, path=path: ctx.write_file(path, "x"), "must be relative")
            for path in ("../x", "a/../../x", "/x", "a\\b", "", ".", "a\0")
        ),
        (lambda ctx: ctx.read_file("../secret.key"), "must be relative"),
        (lambda ctx: ctx.artifact("page", "../x"), "must be relative"),
        (lambda ctx: ctx.read_file("absent"), "no file 'absent'"),
        (lambda ctx: ctx.read_file("https://files.example/a.txt"), "not to one of this instance's uploads"),
        (lambda ctx: ctx.note(by="someone else"), "engine itself writes by"),
        (lambda ctx: ctx.scene("undeclared"), "sceneEvents"),
        (lambda ctx: ctx.progress(101), "0 to 100"),
        (lambda ctx: ctx.file_progress("a", 5, 4), "total_lines"),
    ],
)
async def test_a_wrong_call_fails_the_activity_and_says_why(act, cause):
    async with open_lab(chain(task("act")), skills={"act": act}) as lab:
        [escalation] = await until(await lab.start("main"), "guard_escalation")
    assert cause in escalation.message


async def test_a_childs_files_are_its_own_and_its_artifacts_join_its_parents_history():
    async def look(ctx):
        return ctx.list_files()

    flows = [chain(call("child"), task("look")), chain(task("build"), id="child")]
    async with open_lab(flows, skills={"build": build_async, "look": look}) as lab:
        run = await lab.start("main")
        assert await result_of(run) == []
        page, _ = (await run.history("child"))["artifacts"]
        path = f"process-inst/{page['processInstId']}/files/{page['path']}"
        assert await lab.engine.read_path(path) == PAGE.encode()


async def test_another_instances_upload_cannot_be_read_by_its_link():
    async def read(ctx, link):
        return (await ctx.read_file(link)).decode()

    flow = chain(task("read", link="{{ link }}"), variables={"link": {"type": "string"}})
    async with open_lab(flow, skills=[read]) as lab:
        upload = await lab.engine.files.upload("a.txt", pieces(b"private"), ADMIN)
        run = await lab.start("main", {"link": f"http://127.0.0.1:8600/v1/files/{upload['key']}"})
        assert "not to one of" in (await until(run, "guard_escalation"))[0].message


async def test_a_thread_that_timed_out_ends_at_its_next_call_and_only_then_is_retried():
    happened, timed_out = [], threading.Event()

    def slow(ctx):
        happened.append(f"begin {ctx.attempt}")
        if len(happened) == 1:
            timed_out.wait(30)
            try:
                ctx.progress(1)
                happened.append("went on")
            finally:
                happened.append("end 1")

    slow_task = task("slow") | {"timeout": "500ms", "retry": QUICK_RETRY | {"attempts": 5}}
    async with open_lab(chain(slow_task), skills=[slow]) as lab:
        run = await lab.start("main")
        await until(run, "flow_step", 2, phase="executing", activity_id="slow")
        await lab.settle()
        timed_out.set()
        await result_of(run)
        assert await run.log("progress") == []
    assert happened == ["begin 1", "end 1", "begin 2"]


async def test_a_skills_traceback_is_logged(caplog):
    async def careless():
        await trio.lowlevel.checkpoint()
        return {}["absent"]

    caplog.set_level(logging.INFO, "trioflow")
    async with open_lab(chain(task("careless"), human()), skills=[careless]) as lab:
        [escalation] = await until(await lab.start("main"), "guard_escalation")
    assert "KeyError" in caplog.text and 'return {}["absent"]' in caplog.text
    assert "KeyError: 'absent'" in escalation.message


async def test_a_write_that_is_stopped_halfway_leaves_no_generator_open(autojump_clock, recwarn):
    class StalledDisk(MemoryBlobs):
        async def put(self, key, chunks):
            received.append(await anext(chunks))
            await trio.sleep_forever()

    async def write(ctx):
        await ctx.write_file("a.txt", "half")

    received = []
    async with open_lab(chain(task("write")), skills=[write], blobs=StalledDisk()) as lab:
        await lab.start("main")
        await lab.settle()
    gc.collect()
    assert received == [b"half"]
    assert [str(each.message) for each in recwarn] == []
