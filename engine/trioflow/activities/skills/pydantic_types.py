"""Annotations that pydantic checks. This module is imported only when a skill has one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, Literal

import msgspec
import pydantic
from pydantic.fields import FieldInfo

from trioflow.activities.skills.annotations import Survey

_EMPTY_KINDS = (str, bytes, int, float, bool, Decimal, list, tuple, set, frozenset, dict, time, timedelta)
_SAMPLES: dict[str, Any] = {kind.__name__.lower(): kind() for kind in _EMPTY_KINDS} | {
    "date": date.min,
    "datetime": datetime.min,
    "typed-dict": {},
}
"""A value for each type of pydantic's core schemas."""


class PydanticType:
    """One value's annotation, as the only field of a model, so that a `Field` has its full meaning."""

    def __init__(
        self, name: str, hint: Any, survey: Survey, mode: Literal["validation", "serialization"]
    ) -> None:
        self._name = name
        self._has_only_models = not survey.has_pydantic_parts
        field = FieldInfo.from_annotation(hint)
        if field.alias or field.validation_alias:
            raise TypeError("a parameter is given by its own name, so it can have no alias")
        self.has_default = not field.is_required()
        # As with msgspec, `true` is no amount. A validator function expects lax conversion, though.
        # Each model inside the annotation keeps its own configuration.
        is_strict = mode == "validation" and not survey.has_validators
        config = pydantic.ConfigDict(strict=is_strict, revalidate_instances="always")
        if not survey.has_encoders:
            # As with msgspec, so that bytes can pass from one skill to another.
            config.update({"val_json_bytes": "base64", "ser_json_bytes": "base64"})
        try:
            self._model = pydantic.create_model("Value", __config__=config, value=hint)
            whole = self._model.model_json_schema(mode=mode)
        except pydantic.PydanticSchemaGenerationError as error:
            raise TypeError(error.message.partition(". ")[0]) from None
        except pydantic.PydanticUserError as error:
            raise TypeError(error.message) from None
        _check_constraints(self._model.__pydantic_core_schema__)
        self.definitions: dict[str, Any] = whole.get("$defs", {})
        self.schema: dict[str, Any] = whole["properties"].get("value", {})
        if not field.title:
            self.schema.pop("title", None)

    def read(self, given: Mapping[str, Any]) -> Any:
        """In JSON mode, where text can be a date and a list a tuple."""
        fields = {"value": given[self._name]} if self._name in given else {}
        with self._explaining():
            return vars(self._model.model_validate_json(msgspec.json.encode(fields)))["value"]

    def write(self, value: Any) -> Any:
        with self._explaining():
            checked = self._model(value=value)
        if self._has_only_models:
            # Written by the annotation, an instance of a subclass would lose its own fields.
            return vars(checked)["value"]
        return checked.model_dump(mode="json", by_alias=True)["value"]

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """pydantic's own message quotes part of the value, and part of a password cannot be masked."""
        try:
            yield
        except pydantic.ValidationError as error:
            problems = [
                f"{each['msg']} - at `{'.'.join(map(str, ('$', self._name, *each['loc'][1:])))}`"
                for each in error.errors()[:10]
            ]
            raise ValueError("; ".join(problems)) from None


def _check_constraints(schema: Any) -> None:
    """pydantic accepts a constraint that cannot apply, such as `le` on text, and then fails each value."""
    if isinstance(schema, dict):
        if check := _added_check(schema):
            samples = _samples(schema["schema"])
            if samples and not any(_applies(check, sample) for sample in samples):
                raise _unsuitable(next(iter(check.keywords)), samples)
        elif schema.get("type") == "chain":
            first, *others = schema["steps"]
            samples = _samples(first)
            has_pattern = any("pattern" in step.get("schema", ()) for step in others)
            if has_pattern and samples and not any(isinstance(each, str | bytes) for each in samples):
                raise _unsuitable("pattern", samples)
        schema = [part for key, part in schema.items() if key != "default" or schema.get("type") != "default"]
    for part in schema if isinstance(schema, list | tuple) else ():
        _check_constraints(part)


def _added_check(schema: dict[str, Any]) -> "partial[Any] | None":
    """The function that pydantic adds for a constraint which the type's own schema has no place for."""
    check = schema["function"]["function"] if schema.get("type") == "function-after" else None
    if isinstance(check, partial) and check.keywords and check.func.__module__.startswith("pydantic."):
        return check
    return None


def _samples(schema: dict[str, Any]) -> list[Any]:
    """A value of each type that the schema can give, null aside. Empty if one of those types is not known."""
    kind = schema["type"]
    if kind in ("nullable", "default") or _added_check(schema):
        return _samples(schema["schema"])
    if kind == "union":
        choices = [_samples(each[0] if isinstance(each, tuple) else each) for each in schema["choices"]]
        return [sample for choice in choices for sample in choice] if all(choices) else []
    if kind == "literal":
        return list(schema["expected"])
    return [_SAMPLES[kind]] if kind in _SAMPLES else []


def _applies(check: "partial[Any]", sample: Any) -> bool:
    try:
        with suppress(ValueError, ArithmeticError):
            check(sample)
    except TypeError:
        return False
    return True


def _unsuitable(constraint: str, samples: list[Any]) -> TypeError:
    return TypeError(f"the constraint `{constraint}` cannot apply to the type {type(samples[0]).__name__}")
