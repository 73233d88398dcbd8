"""The same flow, however it is saved, spelled or built."""

import json
import math

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.definition.support import CHILD, PASS, around, load, problems_of
from trioflow import ActivityConfig, ActivityDefinition, FlowDefinition, FlowText, Route
from trioflow.definition.durations import seconds
from trioflow.definition.graph import Graph
from trioflow.definition.reading.documents import read_document

TEXT = """\
id: 审批
name: Überprüfung 🧾
variables:
  राशि: {type: number, required: true}
activities:
  - {id: start, type: START}
  - id: проверка
    type: HUMAN
    subMode: CHOICE
    timeout: 2h
    maxBackward: 3
    config:
      prompt: |
        Pay {{ राशि }}?
        Say so.
      actions: [yes, no]
      operations: [RETURN]
  - {id: end, type: END}
routes:
  - {from: start, to: проверка}
  - {from: проверка, to: end, when: output.action == "yes" and राशि > 0}
"""
AS_JSON = msgspec.to_builtins(load(TEXT))


def changed(*pairs):
    text = TEXT
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.rstrip(),
        f"%YAML 1.2\n--- # a flow\n{TEXT}...\n",
        changed(("HUMAN", "Human"), ("CHOICE", "choice"), ("RETURN", "return"), ("number", "NUMBER")),
        changed(("true", "'TRUE'"), (": 3", ": '3'"), ("[yes, no]", '["yes", "no"]')),
        changed(("{id: end, type: END}", "{<<: {id: end, type: START}, type: END, config: , name: ~}")),
        json.dumps(AS_JSON),
        "\ufeff" + json.dumps(AS_JSON, indent="\t", ensure_ascii=False).replace("\n", "\r\n"),
    ],
)
def test_a_file_as_people_save_it_is_the_same_version(tmp_path, text):
    (tmp_path / "flow.YML").write_bytes(text.encode())
    assert Graph(load(tmp_path)).process_def_id == Graph(load(TEXT)).process_def_id


def test_yaml_is_read_as_version_1_2():
    text = "[no, on, 2024-01-31, 1:30, 012, 0o17, 0x1F, 1e3, 2024_01, 0b1, =, ~, 'a \u2028 b\x85']"
    expected = [
        "no",
        "on",
        "2024-01-31",
        "1:30",
        12,
        15,
        31,
        1000,
        "2024_01",
        "0b1",
        "=",
        None,
        "a \u2028 b\x85",
    ]
    assert read_document("f", text).value == expected


@pytest.mark.parametrize("written", ["007", "1.10", "True", "1e3"])
def test_text_that_looks_like_something_else_stays_as_written(written):
    flow = load(
        around(f"{PASS}, name: {written}").replace("type: number", f"type: string, default: {written}")
    )
    assert flow.activities[1].name == flow.variables["amount"].default == written


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@settings(max_examples=50)
@given(json_values, st.sampled_from([None, 0, "\t"]), st.booleans())
def test_any_json_is_read_exactly(value, indent, escaped):
    text = json.dumps(value, indent=indent, ensure_ascii=escaped)
    assert json.dumps(read_document("f", text).value) == json.dumps(value)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_problems_in_json_have_lines(line_end):
    text = json.dumps(AS_JSON, indent=2).replace('"timeout"', '"name": "a", "name": "b", "timeot"')
    line = text[: text.index("timeot")].count("\n") + 1
    found = problems_of(text.replace("\n", line_end))
    assert [each.line for each in found] == [line, line]
    assert "duplicate key 'name'" in found[0].message


@pytest.mark.parametrize(
    ("name", "text", "line", "cause"),
    [
        ("f", '// mine\n{"id": "a"}', 1, "JSON has no comments"),
        ("f", '{\n // mine\n "id": "a",\n "name": "b"\n}', 2, "JSON has no comments"),
        ("f", '{\n "id": "http://a//b",\n "x": 1 /* mine */\n}', 3, "JSON has no comments"),
        ("f.json", '{\n "id": [1,],\n "x": 1 // mine\n}', 3, "JSON has no comments"),
        ("f.json", '{\n "id": "a"\n "name": "b"\n}', 3, "expecting ',' delimiter"),
        ("f.json", '{\n "id": "a,\n "name": "b"\n}', 2, "invalid control character"),
    ],
)
def test_a_slip_in_json_has_its_own_line_and_cause(name, text, line, cause):
    [problem] = problems_of(FlowText(name, text))
    assert str(problem).startswith(f"{name}:{line}: ") and cause in problem.message


def test_yaml_that_opens_like_json_is_still_yaml():
    assert read_document("f", '{"b": [1,], a: 7 // 2, # why\n}').value == {"a": "7 // 2", "b": [1]}


@pytest.mark.parametrize("encoding", ["utf-16", "gb18030"])
def test_another_encoding_is_named_as_the_cause(tmp_path, encoding):
    (tmp_path / "flow.yaml").write_text(TEXT, encoding=encoding)
    assert [str(each) for each in problems_of(tmp_path)] == [
        f"{tmp_path}/flow.yaml:1: this is not UTF-8 text; save the file as UTF-8"
    ]


def test_a_folder_gives_its_own_flow_files_only(tmp_path):
    assert "has no *.yaml" in problems_of(tmp_path)[0].message
    (tmp_path / "below.yaml").mkdir()
    for name in ("below.yaml/other.yaml", "._flow.yaml", "flow.yaml~", "notes.txt"):
        (tmp_path / name).write_text("{")
    (tmp_path / "flow.yaml").write_text(TEXT)
    assert load(tmp_path, tmp_path / "flow.yaml").id == "审批"
    (tmp_path / "copy.json").write_text(json.dumps(AS_JSON))
    [problem] = problems_of(tmp_path)
    assert f"duplicate flow id '审批', also in {tmp_path}/copy.json" in problem.message


def test_a_broken_neighbour_is_reported_when_it_may_hold_the_called_flow(tmp_path):
    (tmp_path / "flow.yaml").write_text(around("type: SUBPROCESS, config: {flow: child, input: {order: 1}}"))
    (tmp_path / "other.yaml").write_text(CHILD.text + "]")
    files = [each.file for each in problems_of(tmp_path / "flow.yaml")]
    assert files == [f"{tmp_path}/flow.yaml", f"{tmp_path}/other.yaml"]


@pytest.mark.parametrize(
    ("written", "expected"),
    [(1.5, 1.5), ("90", 90), ("250ms", 0.25), ("5M", 300), (" 2 h", 7200), ("3d", 259_200), ("1h 30m", 5400)],
)
def test_durations(written, expected):
    assert seconds(written) == expected


def built(**middle):
    return FlowDefinition(
        id="main",
        activities=(
            ActivityDefinition(id="start", type="START"),
            ActivityDefinition(
                **{"id": "a", "type": "task", "config": ActivityConfig(skill="work")} | middle
            ),
            ActivityDefinition(id="end", type="END"),
        ),
        routes=[Route(source="start", target="a"), Route(source="a", target="end")],
    )


def test_structs_give_the_same_flow_as_a_file():
    text = around("type: TASK, config: {skill: work}").replace("variables:", "# variables:")
    assert load(built()) == load(FlowText("main.yaml", text))


def nested(depth):
    return [nested(depth - 1)] if depth else []


@pytest.mark.parametrize(
    ("middle", "message"),
    [
        (
            {"config": ActivityConfig(skill="wrok")},
            "activities[a].config.skill: unknown skill 'wrok'; did you",
        ),
        ({"config": {"skil": "work"}}, "did you mean 'skill'?"),
        ({"max_backward": -1}, "this must be >= 0"),
        ({"timeout": math.inf}, "JSON cannot hold 'Infinity'"),
        ({"name": object()}, "JSON cannot hold this"),
        ({"name": "\ud800"}, "surrogate"),
        ({"name": "x" * 2**20}, "larger than the limit"),
        ({"config": ActivityConfig(skill="work", input={"x": nested(40)})}, "nested deeper than the limit"),
    ],
)
def test_structs_meet_the_same_checks_and_limits(middle, message):
    [problem] = problems_of(built(**middle))
    assert (problem.file, problem.line) == ("flow 'main'", None)
    assert message in problem.message
