"""Skills that take and return pydantic models, dataclasses, structs and TypedDicts."""

import dataclasses
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NoReturn,
    NotRequired,
    TypedDict,
    TypeVar,
)

import annotated_types
import msgspec
import pydantic
import pytest
import typing_extensions
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

import trioflow
from tests.activities.flows import agent, chain, result_of, task, until
from tests.activities.support import agent_lab, calls, script, tool_results
from tests.sim.support import command, saved
from trioflow.activities.skills.loading import load_skills
from trioflow.activities.skills.skill import Skill, declared
from trioflow.errors import InvalidInput
from trioflow.testing import check_chaos, open_lab

T = TypeVar("T")
ByField = Annotated[float, Field(le=500, description="In euros")]
ByMeta = Annotated[float, msgspec.Meta(le=500, description="In euros")]


class Model(BaseModel):
    amount: float = Field(le=500, description="In euros")


class Struct(msgspec.Struct):
    amount: ByMeta


@dataclasses.dataclass
class WithMeta:
    amount: ByMeta


@dataclasses.dataclass
class WithField:
    amount: float = Field(le=500, description="In euros")


@pydantic.dataclasses.dataclass
class PydanticDataclass:
    amount: ByField


class DictWithMeta(TypedDict):
    amount: ByMeta
    note: NotRequired[str]


class DictWithField(typing_extensions.TypedDict):
    amount: ByField


RECORDS = [Model, Struct, WithMeta, WithField, PydanticDataclass, DictWithMeta, DictWithField]


def taking(hint, returning=Any):
    async def pay(value):
        return value

    pay.__annotations__ = {"value": hint, "return": returning}
    return pay


def loaded(function):
    return load_skills([function], ())[function.__name__]


@pytest.mark.parametrize(
    "hint",
    [
        ByField,
        ByMeta,
        ByField | None,
        Annotated[pydantic.confloat(le=500), "In euros"],
        NewType("Euros", ByField),
        typing_extensions.TypeAliasType("Euros", ByField),
        Annotated[float, annotated_types.Le(500), "In euros"],
    ],
)
async def test_a_bound_is_offered_to_the_model_and_enforced(nursery, hint):
    asked = calls(*[("pay", {"value": value}) for value in (99999, True, 500)])
    flow, turns = chain(agent(tools=[{"skill": "pay"}])), script(asked, {"text": "Done."})
    async with agent_lab(nursery, flow, turns, skills=[taking(hint)]) as (lab, model):
        await result_of(await lab.start("main"))
    offered = msgspec.json.encode(model.requests[0].tools[0].parameters)
    assert b'"maximum":500' in offered and b"In euros" in offered
    too_much, no_number, paid = tool_results(model.requests[1])
    assert "do not fit" in too_much and "500" in too_much and "do not fit" in no_number and float(paid) == 500


@pytest.mark.parametrize("record", RECORDS)
async def test_a_record_is_taken_and_returned_with_its_constraints(record):
    kinds = []

    async def pay(orders: list[record]) -> dict[str, record]:
        kinds.append(type(orders[0]))
        return {"first": orders[0]}

    schema = loaded(pay).tool_schema.parameters
    assert [Draft202012Validator(schema).is_valid({"orders": [{"amount": n}]}) for n in (5, 501)] == [
        True,
        False,
    ]
    assert "In euros" in str(schema)
    flow = chain(task("pay", orders=[{"amount": "{{ n }}"}]), variables={"n": {"type": "number"}})
    async with open_lab(flow, skills=[pay]) as lab:
        assert await result_of(await lab.start("main", {"n": 5})) == {"first": {"amount": 5}}
        [escalation] = await until(await lab.start("main", {"n": 501}), "guard_escalation")
    assert kinds == [dict if issubclass(record, dict) else record]
    assert "do not fit" in escalation.message and "amount" in escalation.message


@pytest.mark.parametrize("record", RECORDS)
async def test_a_result_that_breaks_its_constraints_fails(record):
    flow = chain(task("pay", value={"amount": 501}))
    async with open_lab(flow, skills=[Skill(taking(Any, record), idempotent=False)]) as lab:
        [escalation] = await until(await lab.start("main"), "guard_escalation")
    assert "result of the skill pay does not fit" in escalation.message
    assert escalation.reason_code == "outcome_unknown"


class Invoice(BaseModel):
    due_on: date = Field(alias="dueOn")
    total: Decimal
    parts: "list[Invoice]" = []


class Reminder(Invoice):
    level: int = 2


@pytest.mark.parametrize("returning", [Any, list[Invoice], list[BaseModel]])
async def test_a_model_is_stored_whole_and_can_be_passed_on(returning):
    def issue() -> returning:
        return [Reminder(dueOn=date(2030, 1, 2), total=Decimal("19.99"))]

    def read(invoice: Invoice) -> list[str]:
        return [repr(invoice.due_on), repr(invoice.total)]

    flow = chain(task("issue"), task("read", invoice="{{ outputs.issue[0] }}"))
    async with open_lab(flow, skills=[issue, read]) as lab:
        run = await lab.start("main")
        assert await result_of(run) == ["datetime.date(2030, 1, 2)", "Decimal('19.99')"]
        stored = (await run.state()).outputs["issue"]
    assert stored == [{"dueOn": "2030-01-02", "total": "19.99", "parts": [], "level": 2}]


def test_a_field_can_be_the_default_and_other_keywords_are_checked():
    def pay(amount: float = Field(le=500), tip: float = Field(1, ge=0), note: ByField = 7, **more: int): ...

    skill = loaded(pay)
    assert skill.required == {"amount"} and skill.tool_schema.parameters["required"] == ["amount"]
    assert skill.tool_schema.parameters["additionalProperties"] == {"type": "integer"}
    assert skill.checked({"amount": 5, "more": 2}) == {"amount": 5, "tip": 1, "more": 2}
    for wrong in ({}, {"amount": 501}, {"amount": 5, "tip": -1}, {"amount": 5, "other": "text"}):
        with pytest.raises(InvalidInput, match="do not fit"):
            skill.checked(wrong)


def test_classes_of_one_name_keep_their_own_schemas():
    def pay(a: msgspec.defstruct("Model", [("code", str)]), b: Model): ...

    validator = Draft202012Validator(loaded(pay).tool_schema.parameters)
    assert validator.is_valid({"a": {"code": "x"}, "b": {"amount": 5}})
    assert not validator.is_valid({"a": {"amount": 5}, "b": {"amount": 5}})


def test_a_refusal_quotes_no_part_of_the_value():
    with pytest.raises(InvalidInput, match="at most 5 characters") as refusal:
        loaded(taking(Annotated[str, Field(max_length=5)])).checked({"value": "hunter22" * 20})
    assert "hunter" not in str(refusal.value)


class Opaque: ...


class ModelWithMeta(BaseModel):
    amount: ByMeta


class ModelWithOpaque(BaseModel, arbitrary_types_allowed=True):
    thing: Opaque


class StructWithField(msgspec.Struct):
    amount: ByField


@dataclasses.dataclass
class WithPath:
    paths: list[Path]


@pytest.mark.parametrize(
    ("hint", "cause"),
    [
        (Opaque, "Opaque cannot be made from JSON"),
        (WithPath, "Path cannot be made from JSON"),
        (ModelWithOpaque, "Opaque"),
        (ModelWithMeta, "mixes"),
        (StructWithField, "mixes"),
        (Annotated[float, range(500)], r"would check range\(0, 500\)"),
        (Annotated[str, msgspec.Meta(le=5)], "`le`"),
        (Annotated[str, Field(le=5)], "`le` cannot apply to the type str"),
        (Annotated[str | None, Field(max_length=9, gt=5)], "`gt` cannot apply"),
        (Annotated[list[int], annotated_types.Ge(0)], "`ge` cannot apply to the type list"),
        (list[Annotated[int | float, Field(max_length=5)]], "`max_length` cannot apply"),
        (Annotated[int, Field(pattern="[0-9]+")], "`pattern` cannot apply to the type int"),
        (pydantic.create_model("Order", code=(str, Field(multiple_of=2))), "`multiple_of` cannot apply"),
        (Annotated[float, Field(alias="sum")], "no alias"),
        (Struct | WithMeta, "union"),
        ("Absent", "'Absent' is not defined"),
    ],
)
def test_an_annotation_that_cannot_be_honoured_is_refused_on_loading(hint, cause):
    with pytest.raises(InvalidInput, match=rf"test_skill_types.py:\d+: .*'pay'.*'value': .*{cause}"):
        loaded(taking(hint))


@pytest.mark.parametrize(
    "hint",
    [
        Opaque,
        Path | None,
        list[WithPath],
        ModelWithOpaque,
        dict[tuple[int, int], str],
        Iterator[int],
        Callable[[], int],
    ],
)
def test_a_result_that_could_not_be_stored_is_refused_on_loading(hint):
    with pytest.raises(InvalidInput, match="annotation on the result"):
        loaded(taking(Any, hint))


class Point(NamedTuple):
    x: int


@dataclasses.dataclass
class Tree(Generic[T]):
    value: T
    children: "list[Tree[T]]"


Colour = Enum("Colour", ["red"])
USUAL = [
    None,
    object,
    bytes,
    date,
    Decimal,
    Colour,
    Point,
    Tree[int],
    Literal["a"],
    dict,
    Mapping[str, Sequence[int]],
]


@pytest.mark.parametrize(
    "hint",
    [
        *USUAL,
        tuple[int, ...],
        dict[int, set[str]],
        pydantic.HttpUrl,
        pydantic.UUID4,
        pydantic.constr(max_length=5),
        pydantic.conlist(int),
        pydantic.FilePath,
        Annotated[int | float, Field(gt=5)],
        Annotated[str, Field(ge="A")],
        Annotated[str, pydantic.AfterValidator(int), Field(le=5)],
        Annotated[str | list[str], Field(min_length=1)],
    ],
)
def test_usual_annotations_load(hint):
    Draft202012Validator.check_schema(loaded(taking(hint, hint)).tool_schema.parameters)


@pytest.mark.parametrize("hint", [NoReturn, Tree[int] | Point | dict])
def test_a_result_need_only_be_writable(hint):
    assert loaded(taking(Any, hint)).checked_result({"a": 1}) == {"a": 1}


async def test_a_declared_skill_is_refused_only_by_a_flow_that_names_it(monkeypatch):
    monkeypatch.setitem(declared, "unusable", {})
    trioflow.skill(name="unusable")(taking(Opaque))
    async with open_lab(chain(agent())):
        pass
    for activity in (task("unusable", value=1), agent(tools=[{"skill": "unusable"}])):
        with pytest.raises(trioflow.DefinitionError, match="unusable annotation"):
            async with open_lab(chain(activity)):
                pass


SKILLS = """
from __future__ import annotations
import pydantic, trioflow

@trioflow.skill
def pay(context: trioflow.Context, order: Order) -> Order: ...

class Order(pydantic.BaseModel):
    amount: float = pydantic.Field(ge=100, le=101)
"""


def test_the_check_and_the_simulator_read_the_types(tmp_path, capsys):
    flow = chain(task("pay", order="{{ order }}"), variables={"order": {"type": "object", "required": True}})
    path = saved(tmp_path, "main.json", flow.text)
    saved(tmp_path, "skills.py", SKILLS)
    scenario = {"maxFaults": 0, "expect": ["100 <= result.amount <= 101 and not escalations"]}
    assert check_chaos(path, scenario, seeds=2)["outcomes"].keys() == {"completed"}
    saved(tmp_path, "skills.py", SKILLS.replace("-> Order", "-> complex"))
    status, out, err = command(capsys, "check", path)
    assert status != 0 and "skills.py:5" in out + err and "JSON cannot hold the type complex" in out + err


def test_pydantic_is_imported_only_for_a_skill_that_uses_it():
    program = (
        "import sys; from trioflow.activities.skills.loading import load_skills\n"
        "def double(n: int) -> list[int]: ...\n"
        "load_skills([double], ()); sys.exit('pydantic' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("hint", [bytes, pydantic.conbytes(max_length=3), pydantic.Base64Bytes])
def test_bytes_are_base64_whichever_library_checks_them(hint):
    skill = loaded(taking(hint, hint))
    assert skill.checked({"value": "YWJj"}) == {"value": b"abc"}
    if hint is not pydantic.Base64Bytes:
        assert msgspec.json.encode(skill.checked_result(b"abc")) == b'"YWJj"'


@pytest.mark.parametrize("member", [ByMeta, ByField])
def test_keys_that_are_numbers_are_read_from_text(member):
    skill = loaded(taking(dict[int, member], dict[int, member]))
    assert skill.checked({"value": {"7": 1.5}}) == {"value": {7: 1.5}}
    assert msgspec.json.encode(skill.checked_result({7: 1.5})) == b'{"7":1.5}'
