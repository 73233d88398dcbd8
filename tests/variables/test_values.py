"""Declaring and supplying: what fits a type, and which source of a value wins."""

import math

import pytest

from tests.variables.support import create, declare, restarted
from trioflow.errors import TooLarge
from trioflow.variables import VariableError, check_default, check_timezone, system_values

NUMBERS = {"type": "array", "items": "number"}


@pytest.mark.parametrize(
    ("declared", "given", "expected"),
    [
        ("string", " text ", " text "),
        ("string", 123, "123"),
        ("string", True, "true"),
        ("string", {"a": [1, "二"]}, '{"a":[1,"二"]}'),
        ("string", [1, 2], "[1,2]"),
        ("number", 2.5, 2.5),
        ("number", "3.14", 3.14),
        ("number", " 7 ", 7),
        ("number", "1e3", 1000),
        ("number", "-0012", -12),
        ("number", "-12345678901234567891", -12345678901234567891),
        ("number", "", None),
        ("boolean", False, False),
        ("boolean", "TRUE", True),
        ("boolean", "False", False),
        ("boolean", 0, False),
        ("boolean", 1, True),
        ("object", {"a": 1}, {"a": 1}),
        ("object", ' {"a": 1}', {"a": 1}),
        ("array", [1, "a"], [1, "a"]),
        ("array", '[1, "a"]', [1, "a"]),
        ("array", "one", ["one"]),
        ("array", {"a": 1}, [{"a": 1}]),
        (NUMBERS, ["1", 2], [1, 2]),
        (NUMBERS, "3", [3]),
        ("any", "007", "007"),
        ("any", (1, {"a": (2,)}), [1, {"a": [2]}]),
    ],
)
def test_a_value_that_fits_is_converted(declared, given, expected):
    state = create(declare(x=declared), {"x": given})
    assert repr(state.get("x")) == repr(state.get_store_value("x")) == repr(expected)


@pytest.mark.parametrize(
    ("declared", "given"),
    [
        *(
            ("number", bad)
            for bad in ["abc", "12px", "1,5", "1_000", "0x10", "NaN", "Infinity", "1e999", "١"]
        ),
        *(("number", bad) for bad in [math.nan, math.inf, -math.inf, True, [1], {}]),
        *(("boolean", bad) for bad in ["yes", "", "1", 2, 0.5, [], {}]),
        *(("object", bad) for bad in ["text", "{broken", "[1]", [1], 3, True]),
        (NUMBERS, [1, "two"]),
        (NUMBERS, [1, None]),
        ("any", {"deep": [math.nan]}),
        ("any", object()),
        ("string", "\ud800"),
    ],
)
def test_a_value_that_does_not_fit_is_refused_by_name(declared, given):
    with pytest.raises(VariableError, match="variable 'amount'"):
        create(declare(amount=declared), {"amount": given})


@pytest.mark.parametrize(
    "kind", ["string", "number", "boolean", "object", "array", "any", "file", "password"]
)
def test_null_fits_unless_the_variable_is_required(kind):
    assert create(declare(x=kind), {"x": None}).get("x") is None
    for inputs in ({"x": None}, {}):
        with pytest.raises(VariableError, match="'x': it is required"):
            create(declare(x={"type": kind, "required": True}), inputs)


def test_a_refusal_never_quotes_the_value():
    with pytest.raises(VariableError) as refusal:
        create(declare(amount="number"), {"amount": "typed-in-the-wrong-field"})
    assert "wrong-field" not in str(refusal.value)


def test_an_undeclared_input_is_refused_with_the_nearest_name():
    with pytest.raises(VariableError, match=r"'amuont' is not declared; did you mean 'amount'\?"):
        create(declare(amount="number"), {"amuont": 1})


def test_a_value_is_bounded_in_size_and_depth():
    assert create(declare(x="string"), {"x": "a" * 98}, max_value_bytes=100).get("x") == "a" * 98
    with pytest.raises(TooLarge, match="101 bytes of JSON is over the limit of 100"):
        create(declare(x="string"), {"x": "a" * 99}, max_value_bytes=100)
    endless = []
    endless.append(endless)
    for deep in (endless, "[" * 200 + "]" * 200):
        with pytest.raises(VariableError, match="nested more than 100"):
            create(declare(x="array"), {"x": deep})


def test_an_input_is_given_by_label_or_by_key():
    declarations = declare(city={"label": "城市"}, a={"label": "Same"}, b={"label": "Same"})
    assert create(declarations, {"城市": "Wuhan"}).get("city") == "Wuhan"
    assert create(declarations, {"城市": "Wuhan", "city": "Wuhan"}).get("city") == "Wuhan"
    with pytest.raises(VariableError, match="two different values"):
        create(declarations, {"城市": "Wuhan", "city": "Oslo"})
    with pytest.raises(VariableError, match="label of a and b"):
        create(declarations, {"Same": 1})


@pytest.mark.parametrize("strongest", ["default", "input", "external", "system", "runtime_only"])
def test_the_strongest_source_wins_and_only_the_first_two_are_stored(strongest):
    order = ["default", "input", "external", "system", "runtime_only"]
    sources = {name: {"chatId": f"from {name}"} for name in order[1 : order.index(strongest) + 1]}
    state = create(declare(chatId={"default": "from default"}), sources.pop("input", {}), **sources)
    assert state.get("chatId") == state.to_runtime_record()["chatId"] == f"from {strongest}"
    assert state.to_store_record() == ({} if sources else {"chatId": f"from {strongest}"})
    assert state.get_store_value("chatId") == (None if sources else f"from {strongest}")


def test_an_external_value_is_converted_and_meets_a_requirement():
    state = create(declare(limit={"type": "number", "required": True}), external={"limit": "5", "other": [1]})
    assert state.to_runtime_record() == {"limit": 5, "other": [1]}


def test_a_value_that_is_no_longer_provided_is_an_error_and_not_a_silent_default():
    state = restarted(create(declare(limit={"default": 1}), external={"limit": 5}))
    state.context.external = {}
    with pytest.raises(VariableError, match=r"'limit'.*no longer"):
        state.get("limit")


def test_an_internal_variable_ignores_external_values_and_takes_input_from_a_parent_only():
    declarations = declare(stage={"internal": True, "default": "draft"})
    assert create(declarations, external={"stage": "paid"}).get("stage") == "draft"
    with pytest.raises(VariableError, match="'stage' is internal"):
        create(declarations, {"stage": "paid"})
    assert create(declarations, {"stage": "paid"}, parent=create({})).get("stage") == "paid"


def system(flow_id="flow", timezone=None):
    return system_values(
        user="ann",
        flow_id=flow_id,
        chat_id="chat",
        response_id="reply",
        histories=[{"role": "user", "content": "hi"}],
        started_at_ms=1_800_000_000_999,
        timezone=timezone,
    )


def test_system_values():
    assert create({}, system=system(timezone="Asia/Shanghai")).to_runtime_record() == {
        "userId": "ann",
        "appId": "flow",
        "chatId": "chat",
        "responseChatItemId": "reply",
        "histories": [{"role": "user", "content": "hi"}],
        "cTime": "2027-01-15 16:00:00",
    }
    assert system()["cTime"] == "2027-01-15 08:00:00"
    assert "appId" not in system(flow_id=None)


@pytest.mark.parametrize("name", ["userId", "cTime", "region", "token"])
def test_provided_values_are_read_only(name):
    state = create({}, system=system(), external={"region": "eu"}, runtime_only={"token": "t"})
    with pytest.raises(VariableError, match=f"'{name}' is read-only"):
        state.set(name, "mine")


@pytest.mark.parametrize("name", ["Mars/Olympus", "", "Asia", "../UTC", "a\0b"])
def test_an_unknown_timezone_is_refused(name):
    with pytest.raises(VariableError, match="unknown timezone"):
        check_timezone(name)


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ({"type": "number", "default": "many"}, "expected a number"),
        ({"type": "password", "default": "hunter22"}, "cannot have a default"),
        ({"type": "file", "default": [{"key": "abc"}]}, "unknown upload key"),
        ({"type": "array", "items": "password"}, "`items` cannot be password"),
    ],
)
def test_a_default_is_checked_when_the_flow_loads(declared, cause):
    with pytest.raises(VariableError, match=cause):
        check_default("x", declare(x=declared)["x"])


def test_a_clone_is_isolated():
    original = create(declare(order="object", notes="array"), {"order": {"lines": [1]}, "notes": ["a"]})
    clone = original.clone()
    clone.get("order")["lines"].append(2)
    clone.set("notes", ["b"])
    original.set("order", None)
    assert original.to_store_record() == {"order": None, "notes": ["a"]}
    assert clone.to_store_record() == {"order": {"lines": [1, 2]}, "notes": ["b"]}


def test_a_state_shares_nothing_with_its_inputs_or_defaults():
    declarations, given = declare(notes={"default": []}, order="object"), {"lines": [1]}
    state = create(declarations, {"order": given})
    given["lines"].append(2)
    state.get("notes").append("a")
    assert state.get("order") == {"lines": [1]}
    assert create(declarations).get("notes") == []


def test_reading_a_plain_value_copies_nothing():
    state = create(declare(rows="array"), {"rows": [{"a": 1}]})
    assert state.get("rows") is state.get_store_value("rows")


def test_a_child_has_variables_of_its_own():
    parent = create(declare(total="number", hidden="string"), {"total": 1, "hidden": "parent's"})
    child = create(declare(total="number"), {"total": 2}, parent=parent)
    child.set("total", 3)
    assert child.source_variable_state is parent
    assert child.to_runtime_record() == {"total": 3}
    assert parent.get("total") == 1
