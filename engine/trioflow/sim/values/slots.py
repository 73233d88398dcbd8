"""A place for a value from outside, with its declared type and what the flow's expressions ask of it."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from trioflow.definition.structs import VariableDefinition

Schema = dict[str, Any]
Test = tuple[str, Any]
"""Jinja's name for a comparison, and the constant on its right."""
KINDS = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}
_MAX_SCHEMA_DEPTH = 8


class Slot:
    def __init__(
        self, name: str, schemas: list[Schema], numbers: Iterator[int], parent: "Slot | None" = None
    ) -> None:
        """`schemas` are alternatives. `numbers` is shared by a program's slots."""
        self.name = name
        self.schemas = schemas or [{}]
        self.parent = parent
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.numbers = numbers
        self.keys: dict[str, Slot] = {}
        self.item: Slot | None = None
        self.tests: dict[Test, None] = {}
        self.length_tests: dict[Test, None] = {}
        self.sought: dict[Any, None] = {}
        """What is looked for in it: a part of a text, an element or a key."""
        self.samples: list[Any] = []
        """Values to try besides those that its tests give."""
        self.guess: str | None = None
        """The kind that its uses suggest, which counts only if none is declared."""
        self.wanted: Schema = {}
        """The annotation of a parameter that it is passed to."""
        self.demands: list[Schema] = []
        """The rules of all the places that it goes to, also through arithmetic."""
        self.is_used = False
        """An expression does more with it than put it into text."""
        self.is_tested_for_truth = False
        self.is_tested_for_presence = False
        self.has_fallback = False
        """Some expression allows for its absence, which shows that an undeclared key can be absent."""
        self.is_iterated = False
        self.is_summarised = False
        """A list whose elements are weighed against each other, so that equal ones do not show all."""
        self.tidyings: set[str] = set()
        """What a filter evens out in a text: its `case`, or the `space` around it."""
        self.altered: dict[Any, None] = {}
        """Values that one of its filters would change."""
        self.is_compared_with_itself = False
        self.must_vary = False
        """It matters whether it equals another value, so one candidate is not enough."""
        self.is_in_call = False
        self.is_fixed = False
        """A variable that the flow keeps for itself, and that so starts at its default."""

    @cached_property
    def number(self) -> int:
        """Sets its usual value apart from those of all other slots."""
        return next(self.numbers)

    @property
    def takes_null_over_default(self) -> bool:
        return any(each.get("takesNull") for each in self.schemas)

    @property
    def altered_samples(self) -> list[Any]:
        """For a comparison such as `s | trim == s`, which no constant turns."""
        return list(self.altered) if self.is_compared_with_itself else []

    def key(self, name: str) -> "Slot":
        if name not in self.keys:
            members = (member_schema(each, name) for each in self.schemas if each.get("type") != "null")
            schemas = [option for member in members if member is not None for option in member]
            self.keys[name] = Slot(name, schemas, self.numbers, self)
        return self.keys[name]

    def element(self) -> "Slot":
        if self.item is None:
            schemas = [option for each in self.schemas for option in each.get("items", ())]
            self.item = Slot(self.name, schemas, self.numbers, self)
        return self.item

    def suggest(self, kind: str | None) -> None:
        self.guess = self.guess or kind

    def test(self, operator: str, constant: Any) -> None:
        if constant is None:
            self.is_tested_for_presence = True
        elif isinstance(constant, list | dict):
            self.suggest(KINDS[type(constant)])
            self.length_tests["gt", 0] = None
            if constant and constant not in self.samples:
                self.samples.append(constant)
        else:
            self.suggest(KINDS[type(constant)])
            self.tests[operator, constant] = None

    @property
    def kind(self) -> str:
        """For a union, the member that its uses suggest."""
        declared = [each["type"] for each in self.schemas if each.get("type", "null") != "null"]
        used = "object" if self.keys else "array" if self.item else self.guess or self.wanted.get("type")
        used = used or ("array" if self.length_tests else "boolean" if self.is_tested_for_truth else "string")
        return str(used if used in declared or not declared else declared[0])


class Constant(NamedTuple):
    value: Any


class Length(NamedTuple):
    slot: Slot


class Arithmetic(NamedTuple):
    sign: str
    left: "Term"
    right: "Term"


class Embedded(NamedTuple):
    """A text that the flow builds around one value."""

    before: str
    slot: Slot
    after: str


class Record:
    """An object that the flow builds, or one whose keys the engine fixes."""

    def __init__(self, members: Mapping[str, "list[Term]"]) -> None:
        self.members = members


class Series:
    """A list that the flow builds."""

    def __init__(self, elements: "list[Term]", lengths: "list[Term]") -> None:
        self.elements = elements
        self.lengths = lengths


Term = Slot | Constant | Length | Arithmetic | Embedded | Record | Series
"""One thing that an expression may come to."""


def member_schema(schema: Schema, name: str) -> list[Schema] | None:
    """None if an object of this schema has no such key. Listing some keys is taken to list them all."""
    if name in schema.get("properties", {}):
        return list(schema["properties"][name])
    others: list[Schema] | None = schema.get("additionalProperties")
    return [{}] if others is None and not schema.get("properties") else others or None


def options_of(schema: Any, root: Any = None, depth: int = 0) -> list[Schema]:
    """A JSON Schema as alternatives of one `type` each, with no references. Its parts are such lists too."""
    root = root or schema
    if not isinstance(schema, dict):
        return [{}] if schema else []
    if depth > _MAX_SCHEMA_DEPTH:
        return [{"type": "null"}]
    if "$ref" in schema:
        target = root
        for key in schema["$ref"].split("/")[1:]:
            target = target.get(key, {})
        return options_of(target | {k: v for k, v in schema.items() if k != "$ref"}, root, depth + 1)
    for word in ("anyOf", "oneOf", "allOf"):
        if word in schema:
            rest = {key: part for key, part in schema.items() if key != word}
            parts = [part for part in schema[word] if isinstance(part, dict)] or [{}]
            if word == "allOf":
                parts = [{key: value for part in parts for key, value in part.items()}]
            return [option for part in parts for option in options_of(rest | part, root, depth + 1)]
    flat = dict(schema)
    if "properties" in flat:
        flat["properties"] = {k: options_of(v, root, depth + 1) for k, v in flat["properties"].items()}
        flat.setdefault("type", "object")
    for word in ("items", "additionalProperties"):
        if word in flat:
            flat[word] = options_of(flat[word], root, depth + 1)
    if "prefixItems" in flat:
        flat["prefixItems"] = [options_of(each, root, depth + 1) for each in flat["prefixItems"]]
    if "const" in flat:
        flat["enum"] = [flat["const"]]
    kinds = flat.get("type")
    if "enum" in flat:
        kinds = kinds or list(dict.fromkeys(KINDS.get(type(each), "null") for each in flat["enum"]))
    if not isinstance(kinds, list):
        return [flat]
    return [flat | {"type": kind} for kind in kinds]


def declarations_schema(declarations: Mapping[str, VariableDefinition]) -> Schema:
    """Of a flow's input or a form. `file` and `password` stand as types of their own."""
    properties = {}
    for name, each in declarations.items():
        schema: Schema = {} if each.type == "any" else {"type": each.type}
        if each.items not in (None, "any"):
            schema["items"] = [{"type": each.items}]
        if each.type == "file":
            schema |= {"items": [{"type": "link"}], "maxItems": each.max_files}
        if each.required and each.type in ("string", "file"):
            schema["minLength" if each.type == "string" else "minItems"] = 1
        if each.default is not None:
            schema |= {"fallback": each.default, "takesNull": not each.required}
        properties[name] = [schema]
    required = [name for name, each in declarations.items() if each.required or each.default is not None]
    return {"type": "object", "properties": properties, "required": required, "absentIsNull": True}
