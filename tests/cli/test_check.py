import json

import jsonschema
import pytest
from ruamel.yaml import YAML

from tests.cli.support import EXAMPLES, EXPENSE, project
from tests.support import PASS, child, flow, group, human


def test_the_examples_load(cli):
    flow_ids = [path.stem for path in sorted(EXAMPLES.glob("*/*.yaml"))]
    status, out, err = cli("check", *sorted({path.parent for path in EXAMPLES.glob("*/*.yaml")}))
    assert (status, err) == (0, "")
    assert [line.partition(": ok, ")[0] for line in out.splitlines()] == flow_ids


def test_every_problem_of_every_folder_is_reported(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
    text = EXPENSE.read_text().replace("skill: pay,", "skill: pey,").replace("timeout:", "timeot:")
    (tmp_path / "one" / "expense.yaml").write_text(text)
    (tmp_path / "one" / "skills.py").write_text(EXPENSE.with_name("skills.py").read_text())
    project(tmp_path / "two", flow("start > end"))
    (tmp_path / "two" / "skills.py").write_text("import trioflow\n\nundefined_name\n")
    status, out, err = cli("check", "one", "two", "--graph")
    line = text[: text.index("pey")].count("\n") + 1
    assert (status, out) == (1, "")
    assert err.splitlines() == [
        f"one/expense.yaml:{line}: activities[pay].config.skill: unknown skill 'pey'; did you mean 'pay'?",
        f"one/expense.yaml:{line + 2}: activities[pay].timeot: unknown key 'timeot'; did you mean 'timeout'?",
        f"{tmp_path}/two/skills.py:3: the skills cannot be loaded: "
        "NameError: name 'undefined_name' is not defined",
        "Found 3 problems.",
    ]


def test_a_file_is_checked_with_the_flows_that_it_calls_and_no_others(cli, tmp_path):
    path = project(tmp_path, flow("start > a > end", {"a": child()}), flow("start > end", id="child"))
    (tmp_path / "unrelated.yaml").write_text("not: a flow")
    assert cli("check", path)[:2] == (0, "main: ok, 3 activities\nchild: ok, 2 activities\n")
    assert cli("check", tmp_path).status == 1


def test_the_graph_shows_every_activity_and_route(cli, tmp_path):
    activities = {
        "ask": human("ok") | {"name": '审批 "A" <b>#1</b>\n`x`'},
        "scene": group("start2 > end2"),
        "mend": PASS,
    }
    routes = (
        'start > ask; ask > scene if output.action == "ok"; ask < start else; scene > end; scene ! mend > end'
    )
    status, out, _ = cli("check", project(tmp_path, flow(routes, activities)), "--graph")
    assert status == 0
    assert out.splitlines() == [
        "%% main",
        "flowchart TD",
        '  n1(["start"])',
        '  n2[/"审批 #34;A#34; #60;b#62;#35;1#60;/b#62; #96;x#96;"/]',
        '  subgraph n3 ["scene"]',
        '    n4(["start2"])',
        '    n5(["end2"])',
        "    n4 --> n5",
        "  end",
        '  n6(["end"])',
        '  n7["mend"]',
        "  n1 --> n2",
        '  n2 -->|"output.action == #34;ok#34;"| n3',
        '  n2 -.->|"back, otherwise"| n1',
        "  n3 --> n6",
        '  n3 -.->|"on error"| n7',
        "  n7 --> n6",
    ]


def test_the_schema_takes_the_examples_and_refuses_a_slip(cli):
    schema = json.loads(cli("check", "--schema").out)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for path in EXAMPLES.glob("*/*.yaml"):
        validator.validate(YAML(typ="safe").load(path))
    with pytest.raises(jsonschema.ValidationError, match="timeot"):
        validator.validate(YAML(typ="safe").load(EXPENSE.read_text().replace("timeout", "timeot")))
