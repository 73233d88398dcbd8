import pytest

from tests.variables.support import create, declare, update
from trioflow.errors import TooLarge
from trioflow.variables import VariableError


@pytest.mark.parametrize(
    ("declared", "before", "op", "value", "after"),
    [
        ("number", 1, "assign", "5", 5),
        ("number", 1, "add", "2.5", 3.5),
        ("number", 1, "subtract", 3, -2),
        ("number", 4, "multiply", 2.5, 10),
        ("number", 10, "divide", 2, 5),
        ("number", 1, "divide", 4, 0.25),
        ("number", 2**60, "add", 1, 2**60 + 1),
        ("number", 3, "negate", None, -3),
        ("boolean", True, "negate", None, False),
        ("array", [1], "append", 2, [1, 2]),
        ("array", [1], "append", [2], [1, [2]]),
        ("array", None, "append", 2, [2]),
        ({"type": "array", "items": "string"}, ["a"], "append", [1, "c"], ["a", "1", "c"]),
        ("any", [1], "append", 2, [1, 2]),
        ("string", "a", "append", 1, "a1"),
        ("string", None, "append", "a", "a"),
        ("array", [1], "clear", None, []),
        ("string", "a", "clear", None, ""),
        ("object", {"a": 1}, "clear", None, {}),
        ("number", 1, "clear", None, None),
        ("password", "hunter22", "clear", None, None),
        ("file", ["https://a.example/b.pdf"], "clear", None, []),
    ],
)
def test_each_operator(declared, before, op, value, after):
    state = create(declare(x=declared), {"x": before})
    update(state, ("x", op, value))
    assert repr(state.get("x")) == repr(after)


@pytest.mark.parametrize(
    ("failing", "cause"),
    [
        (("count", "divide", 0), "'count': cannot divide by zero"),
        (("count", "divide", "0.0"), "'count': cannot divide by zero"),
        (("count", "add", "many"), "expected a number"),
        (("count", "add", ""), "needs a number"),
        (("count", "multiply", 1e308), "must be finite"),
        (("count", "append", 1), "works on a list or text"),
        (("count", "clear", None), "it is required"),
        (("unset", "add", 1), "the current value is null"),
        (("notes", "append", "two"), "element 1"),
        (("nothing", "assign", 1), "'nothing' is not declared"),
    ],
)
def test_updates_apply_all_or_none(failing, cause):
    declarations = declare(
        count={"type": "number", "required": True}, unset="number", notes={"type": "array", "items": "number"}
    )
    state = create(declarations, {"count": 6, "notes": [1]})
    with pytest.raises(VariableError, match=cause):
        update(state, ("notes", "append", 2), ("count", "add", 1), failing)
    assert state.to_store_record() == {"count": 6, "unset": None, "notes": [1]}


def test_updates_apply_in_order():
    state = create(declare(count="number", notes="array"), {"count": 1, "notes": ["a"]})
    update(
        state,
        *[("count", "add", 2), ("count", "multiply", 10)],
        *[("notes", "append", "b"), ("notes", "clear"), ("notes", "append", "c"), ("notes", "append", "d")],
    )
    assert state.to_store_record() == {"count": 30, "notes": ["c", "d"]}


def test_an_append_is_recorded_as_only_the_new_elements():
    state = create(declare(notes="array"), {"notes": ["a"]})
    earlier = state.to_store_record()
    draft = update(state, ("notes", "append", "b"), ("notes", "append", "c"))
    assert (draft.assigned, draft.appended) == ({}, {"notes": ["b", "c"]})
    assert state.get("notes") == ["a", "b", "c"]
    assert earlier == {"notes": ["a"]}


def test_a_list_cannot_grow_past_the_limit():
    state = create(declare(notes="array"), {"notes": []}, max_value_bytes=41)
    for _ in range(5):
        update(state, ("notes", "append", "12345"))
    with pytest.raises(TooLarge, match="49 bytes"):
        update(state, ("notes", "append", "12345"))
    assert len(state.get("notes")) == 5
