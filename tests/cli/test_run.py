"""`trioflow run` with nobody at a terminal."""

import json
import re
import shlex
import subprocess

import pytest

from tests.cli.support import COMMAND, EXPENSE, events_in, project
from tests.support import child, event, flow, gives, group, human, work

VARIABLES = {
    "text": {"type": "string", "label": "Some text"},
    "number": {"type": "number"},
    "flag": {"type": "boolean"},
    "record": {"type": "object"},
    "list": {"type": "array", "items": "number"},
    "anything": {},
    "secret": {"type": "password"},
    "files": {"type": "file", "maxFiles": 2},
}


@pytest.fixture
def echo(tmp_path, monkeypatch):
    """A flow that only takes variables, in the working folder."""
    monkeypatch.chdir(tmp_path)
    return project(tmp_path, flow("start > end", variables=VARIABLES))


def options(name, *values):
    return [word for value in values for word in (name, value)]


def going_on(outcome):
    return shlex.split(re.search(r"Go on with: trioflow (.*)", outcome.err)[1])


def test_the_result_is_all_of_standard_output(cli, tmp_path):
    activities = {"a": work(value="价格") | {"name": "Look it up"}, "end": gives("{{ outputs.a }}")}
    status, out, err = cli("run", project(tmp_path, flow("start > a > end", activities)))
    assert (status, out) == (0, '"价格"\n')
    assert "✓ Look it up" in err
    assert "a skill's own print" in err


def test_json_is_every_event_and_nothing_else(cli, tmp_path):
    inner = flow("start > a > end", id="child")
    path = project(tmp_path, flow("start > each > end", {"each": child("EACH", items=[1, 2, 3])}), inner)
    status, out, _ = cli("run", path, "--json")
    events = events_in(out)
    assert status == 0
    assert [each["seq"] for each in events] == list(range(1, len(events) + 1))
    assert [each["eventType"] for each in events].count("flow_completed") == 4
    assert "parentInstId" not in events[-1]


@pytest.mark.parametrize(
    ("given", "key", "value"),
    [
        (["text=007"], "text", "007"),
        (["text=a=b, c"], "text", "a=b, c"),
        (["text="], "text", ""),
        (["Some text=按标签"], "text", "按标签"),
        (["text=@@alice"], "text", "@alice"),
        (["text=@saved.txt"], "text", "two\nlines"),
        (["number= 1e3"], "number", 1000),
        (["flag=TRUE"], "flag", True),
        (["flag=0"], "flag", False),
        (['record={"a": [1]}'], "record", {"a": [1]}),
        (["list=[1, 2]", "list=3"], "list", [1, 2, 3]),
        (["list="], "list", []),
        (["anything=5"], "anything", 5),
        (["anything=007"], "anything", "007"),
        (['anything="5"'], "anything", "5"),
        (
            ["files=https://x.test/a.png"],
            "files",
            [{"url": "https://x.test/a.png", "name": "a.png", "type": "image"}],
        ),
    ],
)
def test_a_variable_is_read_as_its_type(cli, echo, given, key, value):
    echo.with_name("saved.txt").write_bytes(b"\xef\xbb\xbftwo\r\nlines\r\n")
    outcome = cli("run", echo, "--json", *options("--var", *given))
    assert events_in(outcome.out)[0]["variables"][key] == value


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["hunter22"], "--var takes KEY=VALUE, and number 1 has no `=`"),
        (["nmber=1"], "'nmber' is not declared; did you mean 'number'?"),
        (["number=1,5"], "variable 'number': expected a number"),
        (["number=1", "number=2"], "variable 'number': it is given twice"),
        (["flag=maybe"], "variable 'flag': expected true or false"),
        (["text=@alice"], "cannot read 'alice': No such file or directory; for text that starts with @"),
        (["text=@latin.txt"], "'latin.txt' is not UTF-8 text"),
        (["text=caf\udce9"], "variable 'text'"),
        (["list=[caf\udce9]"], "variable 'list'"),
        *[
            ([f"{key}=@order.json"], "order.json is not valid JSON: line 3, column 9: JSON allows no comma")
            for key in ("record", "list", "anything")
        ],
        (["record={'a': 'hunter22'}"], "line 1, column 2: JSON puts text in plain double quotes"),
        (['record={"a": 1 // why\n}'], "line 1, column 9: JSON has no comments"),
        (['record={"a": 1'], "it ends too early"),
        *[
            ([key + '={"a": {"b": 1, "b": 2}}'], "has the key 'b' more than once")
            for key in ("record", "anything")
        ],
        (['record={"a": NaN}'], "it has NaN"),
        (["list=[1 2]"], "line 1, column 4: expecting ',' delimiter"),
        (["secret=@hunter22"], "cannot read the file"),
        (["files=latin.txt"], "write @PATH to upload a file"),
        (["files=@."], "cannot read '.': Is a directory"),
        (["files=@latin.txt"] * 3, "maxFiles of 2"),
    ],
)
def test_a_bad_variable_is_refused_by_name(cli, echo, given, message):
    echo.with_name("latin.txt").write_bytes(b"caf\xe9")
    echo.with_name("order.json").write_text('{\n  "a": "hunter22",\n  "b": 2,\n}\n')
    status, out, err = cli("run", echo, *options("--var", *given))
    assert (status, out) == (2, "")
    assert message in err
    assert "hunter22" not in err


def test_files_are_uploaded_under_their_own_names(cli, tmp_path):
    (tmp_path / "合同.pdf").write_bytes(bytes(600_000))
    (tmp_path / "empty").touch()
    activities = {"read": work(skill="size_of", links="{{ files }}"), "end": gives("{{ outputs.read }}")}
    path = project(tmp_path, flow("start > read > end", activities, variables=VARIABLES))
    given = options("--var", f"files=@{tmp_path}/合同.pdf", f"files=@{tmp_path}/empty")
    complete = events_in(cli("run", path, "--json", *given).out)[-2]
    assert complete["result"] == [600_000, 0]
    assert [each["name"] for each in complete["variables"]["files"]] == ["合同.pdf", "empty"]


def test_files_past_the_limits_in_the_settings_are_refused(cli, echo):
    echo.with_name("trioflow.toml").write_text("[limits]\nupload_bytes = 1000\nvalue_bytes = 2000\n")
    echo.with_name("big").write_text("x" * 2001)
    assert "limit of 1,000 bytes" in cli("run", echo, "--var", "files=@big").err
    assert "limit of 2,000" in cli("run", echo, "--var", "text=@big").err


def test_a_password_from_a_file_is_used_and_shown_nowhere(cli, tmp_path):
    (tmp_path / "secret").write_text("hunter22\n")
    activities = {"a": work(skill="fail", message="{{ secret | length }} in {{ secret }}")}
    path = project(tmp_path, flow("start > a > end", activities, variables=VARIABLES))
    for mode in ("--json", "--verbose"):
        status, out, err = cli("run", path, mode, "--var", f"secret=@{tmp_path}/secret")
        assert status == 3
        assert "8 in " in out + err
        assert "hunter22" not in out + err


def test_a_failed_instance_exits_with_1_and_says_why(cli):
    status, out, err = cli(
        "run",
        EXPENSE,
        "--var",
        "amount=720",
        "--answer",
        'review={"operation": "terminate", "comment": "no"}',
    )
    assert (status, out) == (1, "")
    assert "Terminated: admin terminated it: no" in err


@pytest.mark.parametrize(
    ("waiting", "message"),
    [
        (human("yes", prompt="Sure?"), "the task w (Sure? yes)"),
        (human(prompt="Sure?") | {"timeout": "30s"}, "the task w (Sure? confirm)"),
        (group("start2 > inside > end2", {"inside": human()}), "the task inside"),
        (work(skill="fail", message="no"), "the task w (activity_failed)"),
        (event("WAIT", event="paid"), "the signal paid"),
    ],
)
def test_it_stops_with_3_once_the_other_branches_have_done_what_they_can(cli, tmp_path, waiting, message):
    activities = {
        "w": waiting,
        "soon": event("TIMER", duration="50ms"),
        "slow": work(seconds=0.05),
        "days": event("TIMER", duration="3d"),
        "end": gives("{{ outputs }}"),
    }
    path = project(tmp_path, flow("start > w > end; start > soon > slow > days > end", activities))
    status, out, err = cli("run", path)
    assert (status, out) == (3, "")
    assert "✓ slow" in err
    assert f"Waiting for {message}" in err
    assert "With --data DIR it is kept" in err


def test_a_wait_for_a_signal_runs_into_its_time_out(cli, tmp_path):
    activities = {"w": event("WAIT", event="paid") | {"timeout": "50ms"}, "end2": gives("late")}
    assert cli("run", project(tmp_path, flow("start > w > end; w ! end2", activities)))[:2] == (0, '"late"\n')


def test_a_stored_instance_goes_on_step_by_step(cli, tmp_path):
    data = tmp_path / "my data"
    first = cli("run", EXPENSE, "--var", "amount=720", "--var", "currency=CHF", "--data", data)
    assert first.status == 3
    assert cli(*going_on(first)).status == 3
    second = cli(*going_on(first), "--answer", "review=approve")
    assert (second.status, going_on(second)) == (3, going_on(first))
    mend = 'account={"operation": "INTERVENE_EXCEPTION", "variables": {"currency": "USD"}}'
    third = cli(*going_on(first), "--answer", mend)
    assert (third.status, json.loads(third.out)["currency"]) == (0, "USD")
    assert cli(*going_on(first))[:2] == (0, third.out)
    events = events_in(cli(*going_on(first), "--json").out)
    assert [each["seq"] for each in events] == list(range(1, len(events) + 1))
    assert sum(each.get("activityId") == "score" and each.get("phase") == "completed" for each in events) == 1


def test_a_killed_run_goes_on_and_repeats_nothing_that_finished(cli, tmp_path):
    gate, data = tmp_path / "gate", tmp_path / "data"
    activities = {"b": work(skill="wait_for_file", path=str(gate)), "end": gives("done")}
    path = project(tmp_path, flow("start > a > b > end", activities))
    with subprocess.Popen(
        [*COMMAND, "run", path, "--data", data, "--json"], stdout=subprocess.PIPE
    ) as killed:
        begun = next(each for each in map(json.loads, killed.stdout) if each.get("activityId") == "b")
        killed.kill()
    gate.touch()
    status, out, err = cli("run", path, "--data", data, "--resume", begun["processInstId"])
    assert (status, out) == (0, '"done"\n')
    assert "a skill's own print" not in err


def test_a_stored_instance_stays_on_its_version_when_the_file_changes(cli, tmp_path):
    path = project(tmp_path, flow("start > old > end", {"old": human(), "end": gives("old")}))
    stopped = cli("run", path, "--data", tmp_path / "data")
    project(tmp_path, flow("start > new > end", {"new": human(), "end": gives("new")}))
    assert cli(*going_on(stopped), "--answer", "old=confirm")[:2] == (0, '"old"\n')


def test_a_wrong_id_lists_the_unfinished_instances(cli, tmp_path):
    data = tmp_path / "data"
    instance_id = going_on(cli("run", EXPENSE, "--var", "amount=720", "--data", data))[-1]
    status, _, err = cli("run", EXPENSE, "--data", data, "--resume", "nonsense")
    assert (status, f"Unfinished instances of expense: {instance_id}." in err) == (2, True)
    other = project(tmp_path, flow("start > end"))
    status, _, err = cli("run", other, "--data", data, "--resume", instance_id)
    assert (status, "an instance of the flow 'expense'" in err) == (2, True)


def test_each_answer_is_used_once_and_in_order(cli, tmp_path):
    routes = 'start > ask; ask < ask if output.action == "again"; ask > end else'
    path = project(tmp_path, flow(routes, {"ask": human("again", "done")}))
    assert cli("run", path, "--answer", "ask=again").status == 3
    status, _, err = cli("run", path, *options("--answer", "ask=again", "ask=done", "ask=again"))
    assert status == 0
    assert "→ back to ask" in err
    assert "No task took the --answer for ask." in err


def test_a_user_can_answer_only_with_the_role(cli):
    claim = ["run", EXPENSE, "--var", "amount=720", "--answer", "review=reject", "--user", "clerk"]
    refused, allowed = cli(*claim), cli(*claim, "--role", "finance")
    assert (refused.status, "This task is for role:finance." in refused.err) == (2, True)
    assert (allowed.status, "SEND reject by clerk" in allowed.err) == (0, True)


def test_skills_come_from_the_file_that_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = project(tmp_path, flow("start > a > end", {"a": work(), "end": gives("{{ outputs.a }}")}))
    (tmp_path / "other.py").write_text("import trioflow\n@trioflow.skill\ndef work():\n    return 'file'\n")
    assert cli("run", path, "--skills", "other.py").out == '"file"\n'
    status, _, err = cli("run", path, "--skills", "no_such_module")
    assert (status, "No module named 'no_such_module'" in err) == (2, True)


def test_a_flows_text_cannot_drive_the_terminal(cli, tmp_path):
    task = human(prompt="\x1b[2JPay [red]1[/red]\r9 :smile:")
    err = cli("run", project(tmp_path, flow("start > ask > end", {"ask": task}))).err
    assert "\\x1b[2JPay [red]1[/red]\\r9 :smile:" in err
