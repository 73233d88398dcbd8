"""Checking a value against a JSON Schema that a flow gives, and checking the schema itself.

jsonschema is slow to import, so this module is imported only where a schema is met.
"""

from collections.abc import Collection, Iterator
from fractions import Fraction
from graphlib import CycleError, TopologicalSorter
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from jsonschema_specifications import REGISTRY as _METASCHEMAS
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from trioflow.errors import FieldError, InvalidInput

Path = tuple[str | int, ...]

# These apply a schema to the same value, so a circle of them never ends.
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")


def _multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Iterator[ValidationError]:
    """By the digits as written. In binary fractions, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(repr(value)) % Fraction(repr(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


_Validator = validators.extend(Draft202012Validator, {"multipleOf": _multiple_of})  # type: ignore[no-untyped-call]


def _errors(schema: dict[str, Any], value: Any) -> list[ValidationError]:
    # A `$ref` back to a root that has `$schema` would switch to that draft's stock validator.
    root = {key: part for key, part in schema.items() if key != "$schema"}
    # With no registry of its own, the validator would fetch any URL that a `$ref` names.
    return list(_Validator(root, registry=Registry()).iter_errors(value))


def argument_errors(
    schema: dict[str, Any], arguments: dict[str, Any], names: Collection[str]
) -> list[FieldError]:
    """What is wrong with these of a tool's arguments. No message quotes a value, which may be a password."""
    if faults_of(schema):
        return []  # An MCP server's schema need not be sound, and then only that server can judge.
    errors = {}
    for error in _errors(schema, arguments):
        if error.path and (name := str(error.path[0])) in names:
            code = "required" if arguments[name] is None else "invalid"
            rule, bound = str(error.validator), f"{error.validator_value!s:.200}"
            errors[name] = FieldError(name, code, f"it must fit {rule}: {bound}", rule, bound)
        elif not error.path and error.validator == "additionalProperties":
            for name in names:
                if name not in schema.get("properties", ()):
                    errors[name] = FieldError(name, "invalid", "the tool has no such argument")
    return list(errors.values())


def mismatch(schema: dict[str, Any], value: Any) -> str | None:
    """Why the value does not fit, or None if it does."""
    try:
        error = best_match(_errors(schema, value))
    except Unresolvable as dead:
        # Loading refuses such a schema, but an instance stays on the version that it started with.
        raise InvalidInput(f"The outputSchema's $ref to {dead.ref!r} leads to no schema") from None
    return None if error is None else f"at {error.json_path}, {error.message}"


def faults_of(schema: dict[str, Any]) -> list[tuple[Path, str]]:
    """What would keep the schema from judging a value, each with its place."""
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        return [(tuple(error.path), f"not JSON Schema: {error.message:.200}")]
    places = dict(_places(schema, ()))
    faults: list[tuple[Path, str]] = []
    follows: dict[int, list[int]] = {}
    checked = {id(schema)}
    pending = [(schema, _METASCHEMAS.resolver_with_root(DRAFT202012.create_resource(schema)))]
    while pending:
        part, resolver = pending.pop()
        if id(part) in follows or id(part) not in places:
            continue
        follows[id(part)] = [id(each) for key in _IN_PLACE for each in _as_list(part.get(key))]
        for inner in DRAFT202012.subresources_of(part):
            if isinstance(inner, dict):
                pending.append((inner, resolver.in_subresource(DRAFT202012.create_resource(inner))))
        for key in part.keys() & {"$ref", "$dynamicRef"}:
            try:
                target = resolver.lookup(part[key])
                if id(target.contents) not in checked:
                    Draft202012Validator.check_schema(target.contents)
                    checked.add(id(target.contents))
            except (Unresolvable, SchemaError, ValueError, TypeError):
                message = f"{part[key]!r} leads to no schema. It must be in this one, as in '#/$defs/name'."
                faults.append(((*places[id(part)], key), message))
            else:
                follows[id(part)].append(id(target.contents))
                pending.append((target.contents, target.resolver))
    return faults or _circle(follows, places)


def _circle(follows: dict[int, list[int]], places: dict[int, Path]) -> list[tuple[Path, str]]:
    try:
        TopologicalSorter(follows).prepare()
    except CycleError as error:
        return [(places[error.args[1][0]], "its references lead round in a circle, and never to a schema")]
    return []


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _places(value: Any, path: Path) -> Iterator[tuple[int, Path]]:
    """Where each object is, by its identity."""
    if isinstance(value, dict):
        yield id(value), path
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _places(inner, (*path, key))
