"""The manual's tables say what the code's tables say, and its links lead somewhere."""

import inspect
import re
from typing import Literal, get_args, get_origin

import msgspec
import pytest

from tests.docs.pages import FENCE, PAGES, ROOT, code_in, read, rows_under
from trioflow.cli import COMMANDS
from trioflow.cli.check import check
from trioflow.cli.run import run
from trioflow.definition import structs
from trioflow.definition.expressions import vocabulary
from trioflow.definition.kinds import KINDS
from trioflow.events.contract import EVENT_TYPES, ActivityEvent, SceneEvent, Status


def test_events():
    page, common = read("events.md"), ActivityEvent.__struct_encode_fields__
    assert {name for row in rows_under(page, "Field") for name in code_in(row[0])} == {"eventType", *common}
    rows = {code_in(row[0])[0]: row for row in rows_under(page, "Event")}
    kinds = EVENT_TYPES | {"flow_{scene}_{step}": SceneEvent}
    assert rows.keys() == kinds.keys()
    about_an_activity = page.partition("## About an activity")[2]
    for name, kind in kinds.items():
        fields = [field for field in msgspec.structs.fields(kind) if field.encode_name not in common]
        assert code_in(rows[name][1]) == [field.encode_name + "?" * (not field.required) for field in fields]
        assert (f"| `{name}` |" in about_an_activity) == issubclass(kind, ActivityEvent)
        for field in fields:
            values = get_args(field.type) if get_origin(field.type) is Literal else ()
            if len(values) > 1 and field.type != Status and field.name != "reason_code":
                assert set(values) <= set(code_in(rows[name][2]))


def test_kinds_of_activity():
    page = read("flows.md")
    task_keys = code_in(re.search("The task keys are .*", page)[0])
    shown = {
        sub_mode or kind: (
            set(code_in(needs)),
            {*code_in(can_have), *(task_keys if "task keys" in can_have else ())},
            tuple(code_in(output)) or None,
        )
        for kind, sub_mode, needs, can_have, _, output in rows_under(page, "Type")
    }
    assert shown == {
        name: (set(each.required), set(each.optional), each.output_keys) for name, each in KINDS.items()
    }


@pytest.mark.parametrize(
    "shape",
    [structs.FlowDefinition, structs.ActivityDefinition, structs.Route, structs.Retry, structs.Guards],
)
def test_keys_of_a_flow(shape):
    assert set(shape.__struct_encode_fields__) <= set(code_in(FENCE.sub("", read("flows.md"))))


@pytest.mark.parametrize("kind", ["Filters", "Tests", "Methods", "Functions"])
def test_vocabulary_of_expressions(kind):
    rows = [row for row in rows_under(read("flows.md"), "Kind") if row[0].startswith(kind)]
    names = {name for name in getattr(vocabulary, kind.upper()) if name.isidentifier()}
    assert {name for row in rows for name in code_in(row[1])} == names


def test_commands_and_options():
    page = read("cli.md")
    assert [code_in(row[0])[0] for row in rows_under(page, "Command")] == list(COMMANDS)
    for command in (check, run):
        section = page.partition(f"\n## {command.__name__}\n")[2].partition("\n## ")[0]
        shown = {option.split()[0] for row in rows_under(section, "Option") for option in code_in(row[0])}
        parameters = inspect.signature(command).parameters.values()
        assert shown == {f"--{each.name}" for each in parameters if each.kind == each.KEYWORD_ONLY}


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links(page):
    prose = FENCE.sub("", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
