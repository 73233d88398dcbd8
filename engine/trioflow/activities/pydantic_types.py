"""Annotations that pydantic checks. This module is imported only when a skill has one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

import msgspec
import pydantic
from pydantic.fields import FieldInfo

from trioflow.activities.annotations import Survey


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
        try:
            self._model = pydantic.create_model("Value", __config__=config, value=hint)
            whole = self._model.model_json_schema(mode=mode)
        except pydantic.PydanticSchemaGenerationError as error:
            raise TypeError(error.message.partition(". ")[0]) from None
        except pydantic.PydanticUserError as error:
            raise TypeError(error.message) from None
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
