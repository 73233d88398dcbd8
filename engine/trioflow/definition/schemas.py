"""JSON Schemas: of a flow file, and of the values that declared variables take."""

from collections.abc import Mapping
from typing import Any

import msgspec

from trioflow.definition.structs import FlowDefinition, VariableDefinition, VariableType


def flow_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(FlowDefinition)}


def variables_schema(declarations: Mapping[str, VariableDefinition]) -> dict[str, Any]:
    properties = {
        key: _schema(each.type, each.items) | ({"description": each.label} if each.label else {})
        for key, each in declarations.items()
    }
    required = [key for key, each in declarations.items() if each.required and each.default is None]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _schema(kind: VariableType | None, items: VariableType | None = None) -> dict[str, Any]:
    if kind is None or kind == "any":
        return {}
    if kind in ("array", "file"):
        return {"type": "array", "items": _schema("string" if kind == "file" else items)}
    return {"type": "string" if kind == "password" else kind}
