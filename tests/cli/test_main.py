"""What all commands share: help, and a message in place of a traceback."""

import os
import re
import subprocess

import pytest

from tests.cli.support import COMMAND, EXPENSE
from trioflow.cli import COMMANDS

CLAIM = ["run", EXPENSE, "--var", "amount=720"]


def test_help_lists_every_command_and_imports_none():
    shown = subprocess.run(
        [COMMAND[0], "-v", *COMMAND[1:], "--help"], capture_output=True, text=True, check=True
    )
    assert re.findall(r"^│ ([a-z][a-z-]+)  ", shown.stdout, re.MULTILINE) == list(COMMANDS)
    imported = set(re.findall(r"^import '(\S+)'", shown.stderr, re.MULTILINE))
    assert "trioflow.cli" in imported
    assert not imported & {target.partition(":")[0] for target, _ in COMMANDS.values()}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(cli, name):
    status, out, _ = cli(name, "--help")
    assert (status, f"Usage: trioflow {name}" in out) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["chek"], "did you mean 'check'?"),
        (["--nope"], "trioflow --help"),
        (["check"], "Name a flow file"),
        (["check", "missing.yaml"], "missing.yaml: there is no such file"),
        (["check", "--schema", "--graph"], "not both"),
        (["run"], "FILE"),
        (["run", "missing.yaml"], "missing.yaml: No such file"),
        (["run", "."], "is a folder"),
        (["run", "a-file"], "a-file:1: "),
        (["run", EXPENSE], "amount"),
        ([*CLAIM, "--jsn"], "--jsn"),
        ([*CLAIM, "--data", "a-file"], "a-file"),
        ([*CLAIM, "--data", "a-file/below"], "a-file"),
        ([*CLAIM, "--settings", "missing.toml"], "missing.toml"),
        ([*CLAIM, "--settings", "a-file"], "a-file"),
        ([*CLAIM, "--skills", "missing.py"], "missing.py"),
        ([*CLAIM, "--role", "finance"], "--role needs --user"),
        ([*CLAIM, "--user", "caf\udce9"], "Unicode"),
        ([*CLAIM, "--answer", "review"], "ACTIVITY=ACTION"),
        ([*CLAIM, "--answer", "reveiw=approve"], "did you mean 'review'?"),
        ([*CLAIM, "--answer", "review=maybe"], "one of approve, reject"),
        ([*CLAIM, "--answer", 'review={"acton": 1}'], "acton"),
        ([*CLAIM, "--answer", "review={"], "is not valid JSON"),
        ([*CLAIM, "--resume", "1", "--data", "."], "does not go with --resume"),
        (["run", EXPENSE, "--resume", "1"], "--resume needs --data"),
        (["run", EXPENSE, "--resume", "1", "--data", "nowhere"], "There is no store in nowhere"),
    ],
)
def test_a_mistake_gets_a_message_and_status_2(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a-file").write_text("some text")
    status, out, err = cli(*arguments)
    assert (status, out) == (2, "")
    assert message in err
    assert os.listdir() == ["a-file"]


@pytest.mark.parametrize(
    "arguments", [["check", EXPENSE], ["check", "--schema"], [*CLAIM, "--json"], ["run", "--help"]]
)
def test_a_closed_pipe_ends_it_quietly(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    ended = subprocess.run([*COMMAND, *arguments], stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert ended.returncode != 0
    assert "Error" not in ended.stderr


def test_a_full_disk_is_a_message():
    with open("/dev/full", "w") as full:
        ended = subprocess.run([*COMMAND, "check", EXPENSE], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (ended.returncode, ended.stderr) == (1, "[Errno 28] No space left on device\n")


def test_a_locale_without_unicode_loses_nothing(tmp_path):
    path = tmp_path / "flow.yaml"
    path.write_text(
        "id: 审批\nactivities: [{id: s, type: START}, {id: e, type: END, config: {output: 好}}]\n"
        "routes: [{from: s, to: e}]"
    )
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    checked = subprocess.run([*COMMAND, "check", path], capture_output=True, env=environment)
    assert checked.stdout == b"\\u5ba1\\u6279: ok, 2 activities\n"
    ran = subprocess.run([*COMMAND, "run", path], capture_output=True, env=environment)
    assert (ran.returncode, ran.stdout.decode()) == (0, '"好"\n')
