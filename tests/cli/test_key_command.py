"""The secret key at start-up, and `trioflow key`."""

import re

import pytest
import trio

import trioflow
from tests.activities.flows import chain, human, task
from trioflow.cli import main

FLOW = chain(human(), task("measure", text="{{ pw }}"), variables={"pw": {"type": "password"}})


async def measure(text: str):
    return len(text)


@pytest.fixture(autouse=True)
def no_key_in_the_environment(monkeypatch):
    monkeypatch.delenv("TRIOFLOW_SECRET_KEY", raising=False)


@pytest.fixture
def key(capsys):
    def command(*arguments):
        return main(["key", *map(str, arguments)]), "".join(capsys.readouterr()).strip()

    return command


async def park(data):
    async with trioflow.open_engine(FLOW, data, skills=[measure]) as engine:
        return (await engine.start("main", {"pw": "hunter22"})).id


async def finish(data, instance_id):
    async with trioflow.open_engine(FLOW, data, skills=[measure]) as engine:
        instance = engine.instance(instance_id)
        [waiting] = (await instance.state()).tasks
        await instance.operate("SEND", confirm_id=waiting.confirm_id)
        return await instance.result()


def test_after_a_rotation_old_and_new_instances_both_finish(tmp_path, key):
    old = trio.run(park, tmp_path)
    assert key("rotate", "--data", tmp_path)[0] == 0
    new = trio.run(park, tmp_path)
    assert [trio.run(finish, tmp_path, each) for each in (old, new)] == [8, 8]
    key_file = tmp_path / "secret.key"
    assert (len(key_file.read_text().split()), key_file.stat().st_mode & 0o777) == (2, 0o600)


def test_keys_from_the_environment_rotate_there(tmp_path, key, monkeypatch):
    first, second = key("new")[1], key("new")[1]
    monkeypatch.setenv("TRIOFLOW_SECRET_KEY", first)
    parked = trio.run(park, tmp_path)
    status, said = key("rotate", "--data", tmp_path)
    assert status == 2 and "TRIOFLOW_SECRET_KEY" in said
    monkeypatch.setenv("TRIOFLOW_SECRET_KEY", f"{second}, {first}\n")
    assert trio.run(finish, tmp_path, parked) == 8 and not (tmp_path / "secret.key").exists()


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "is missing"), ("A" * 43, "does not hold it"), ("short", "32 bytes")]
)
def test_a_missing_or_wrong_key_stops_the_start_and_damages_nothing(tmp_path, content, cause):
    parked, key_file = trio.run(park, tmp_path), tmp_path / "secret.key"
    right = key_file.read_text()
    key_file.unlink() if content is None else key_file.write_text(content)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(trioflow.InvalidInput, match=cause):
        trio.run(finish, tmp_path, parked)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
    key_file.write_text(right)
    assert trio.run(finish, tmp_path, parked) == 8


def test_forgetting_a_lost_key_gives_up_only_its_instances(tmp_path, key):
    async def list_tasks():
        async with trioflow.open_engine(FLOW, tmp_path, skills=[measure]) as engine:
            return [each.process_inst_id for each in (await engine.tasks()).items]

    async def pause_the_lost_one():
        async with trioflow.open_engine(FLOW, tmp_path, skills=[measure]) as engine:
            assert (await engine.instance(lost).state()).status == "set_aside"
            await engine.instance(lost).operate("PAUSE")

    lost = trio.run(park, tmp_path)
    (tmp_path / "secret.key").unlink()
    with pytest.raises(trioflow.InvalidInput) as refusal:
        trio.run(park, tmp_path)
    [fingerprint] = re.findall(r"trioflow key forget (\w+)", str(refusal.value))
    status, said = key("forget", "0" * 12, "--data", tmp_path)
    assert status == 2 and fingerprint in said
    assert key("forget", fingerprint, "--data", tmp_path)[0] == 0
    new = trio.run(park, tmp_path)
    assert trio.run(list_tasks) == [new]
    assert trio.run(finish, tmp_path, new) == 8
    with pytest.raises(trioflow.Refused, match="another secret key"):
        trio.run(pause_the_lost_one)


@pytest.mark.parametrize("arguments", [["rotate"], ["forget", "0" * 12]])
def test_a_wrong_folder_is_named_and_not_created(tmp_path, key, arguments):
    status, said = key(*arguments, "--data", tmp_path / "typo")
    assert status == 2 and "typo" in said and not (tmp_path / "typo").exists()
