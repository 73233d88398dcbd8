"""JSON Schemas in the forms that providers accept, which are narrower than the standard.

These copies only guide the model. Its answers and arguments are checked against the schemas as written.
"""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

Schema = dict[str, Any]

_COMBINATIONS = ("allOf", "anyOf", "oneOf")
_HOLD_SCHEMAS = (*_COMBINATIONS, "items", "prefixItems", "contains", "additionalProperties")
_HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
# What both OpenAI and Anthropic can enforce.
_STRICT_KEYWORDS = {"type", "properties", "required", "additionalProperties", "items", "enum", "anyOf"}
_STRICT_KEYWORDS |= {"title", "description"}


def tool_parameters(schema: Schema) -> Schema:
    """One plain object at the top, with `items` on every array and `properties` on every object."""
    schema = deepcopy(schema)
    _flatten(schema)
    for part in _parts(schema):
        if _is(part, "array"):
            _give_items(part)
        if _is(part, "object") and "properties" not in part:
            part["properties"] = {}
            # A server that turns the schema into a grammar would otherwise allow only `{}`.
            part.setdefault("additionalProperties", True)
    return schema


def strict_schema(schema: Schema) -> Schema | None:
    """The schema with its objects closed, if a provider can enforce that without ruling out a named field."""
    schema = deepcopy(schema)
    for part in _parts(schema):
        if not part.keys() <= _STRICT_KEYWORDS or not part.keys() & {"type", "anyOf"}:
            return None
        if _is(part, "array") and not isinstance(part.get("items"), dict):
            return None
        if _is(part, "object"):
            names = part.get("properties", {}).keys()
            if not names or names != set(part.get("required", ())):
                return None
            if part.setdefault("additionalProperties", False) is not False:
                return None
    return schema


def _flatten(schema: Schema) -> None:
    """Providers refuse a reference or a combination at the top, so its properties are lifted out."""
    properties = schema["properties"] = dict(schema.get("properties") or {})
    pending, seen = [(schema.copy(), True)], set()
    while pending:
        part, binding = pending.pop(0)
        if not isinstance(part, dict) or id(part) in seen:
            continue
        seen.add(id(part))
        for name, declared in (part.get("properties") or {}).items():
            if properties.setdefault(name, declared) != declared and not binding:
                properties[name] = {"anyOf": [properties[name], declared]}
        if binding and part.get("required"):
            schema["required"] = list(dict.fromkeys([*schema.get("required", ()), *part["required"]]))
        pending.append((_definition(schema, part.get("$ref")), binding))
        pending += [(each, binding and key == "allOf") for key in _COMBINATIONS for each in part.get(key, ())]
    for key in ("$ref", "enum", "not", *_COMBINATIONS):
        schema.pop(key, None)
    schema["type"] = "object"


def _definition(root: Schema, reference: Any) -> Any:
    match str(reference).split("/"):
        case ["#", "$defs" | "definitions" as section, name]:
            return root.get(section, {}).get(name)
    return None


def _give_items(array: Schema) -> None:
    """A tuple has `items: false` after its `prefixItems`, or in older drafts a list as `items`."""
    items = array.get("items")
    if isinstance(items, list):
        array["prefixItems"] = items
    if items is False:
        array.setdefault("maxItems", len(array.get("prefixItems", ())))
    if not isinstance(items, dict):
        array["items"] = {}


def _is(schema: Schema, kind: str) -> bool:
    declared = schema.get("type")
    return declared == kind or (isinstance(declared, list) and kind in declared)


def _parts(schema: Any) -> Iterator[Schema]:
    """The schema and all within it. Values such as a `default` are data, whatever they look like."""
    if isinstance(schema, list):
        for each in schema:
            yield from _parts(each)
    elif isinstance(schema, dict):
        yield schema
        for key in _HOLD_SCHEMAS:
            yield from _parts(schema.get(key))
        for key in _HOLD_NAMED_SCHEMAS:
            if isinstance(named := schema.get(key), dict):
                yield from _parts(list(named.values()))
