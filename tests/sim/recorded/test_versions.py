"""`trioflow replay` takes only a log that is one run of one version."""

import trio

import trioflow
from tests.sim.support import command, saved
from tests.support import flow, gives, human

FIRST = flow("start > ask > end", {"ask": human()})
SECOND = flow("start > ask > end", {"ask": human(), "end": gives(2)})


def test_a_fork_and_an_instance_that_was_migrated_or_forked_while_it_ran_are_refused(tmp_path, capsys):
    async def finish(instance):
        [task] = (await instance.state()).tasks
        await instance.operate("SEND", confirm_id=task.confirm_id)

    async def run():
        async with trioflow.open_engine(FIRST, tmp_path / "data") as engine:
            finished, forked, migrated = [await engine.start("main") for _ in range(3)]
            await finish(finished)
            forks = [await each.fork("ask") for each in (finished, forked)]
            await engine.flows.deploy("main", SECOND.text)
            await migrated.migrate()
            for each in (forked, migrated, *forks):
                await finish(each)
            return finished, [forked, migrated, *forks]

    def replay(instance):
        return command(capsys, "replay", instance.id, "--data", tmp_path / "data", "--flow", file)

    file, (finished, refused) = saved(tmp_path, "main.json", FIRST.text), trio.run(run)
    assert replay(finished)[0] == 0
    for instance in refused:
        status, _, error = replay(instance)
        assert status != 0 and "not one run of one version" in error
