"""What a skill's annotation is made of, and so which library can honour it.

msgspec and pydantic each pass over the other's constraints in silence. So each annotation goes whole to one
of them, and one that needs both is refused.
"""

import dataclasses
import sys
from collections.abc import Mapping
from types import UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    Never,
    NoReturn,
    NotRequired,
    Required,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec
import msgspec.inspect

_JSON_CLASSES = (str, int, float, dict, list, tuple, set, frozenset)
_WRAPPERS = (Union, UnionType, Required, NotRequired)


class Survey:
    """Raises `TypeError` if no library can honour the annotation, and `NameError` for an unknown name."""

    def __init__(self, hint: Any) -> None:
        self.needs_pydantic = False
        self.has_pydantic_parts = False
        """Whether it needs pydantic for more than models, which know how to write themselves."""
        self.has_constraints = False
        self.has_validators = False
        self.has_encoders = False
        """Whether a part decodes its own text, as `pydantic.Base64Bytes` does."""
        self.not_json: str | None = None
        """A part that msgspec cannot write as JSON."""
        self._needs_msgspec = False
        self._seen: list[Any] = []
        self._visit(hint, in_model=False)
        if self.needs_pydantic and self._needs_msgspec:
            raise TypeError("it mixes pydantic's types or constraints with msgspec's; use those of one")

    def _visit(self, hint: Any, *, in_model: bool) -> None:
        origin, arguments = get_origin(hint), get_args(hint)
        parts: list[Any] = list(arguments)
        if origin in (Literal, ClassVar) or hint in (Any, ClassVar, Never, NoReturn):
            return
        if origin is Annotated:
            parts = [arguments[0]]
            # `pydantic.conint` and its like put None for each option that is not given.
            for mark in (each for each in arguments[1:] if each is not None):
                self._visit_mark(mark, in_model=in_model)
        elif origin not in _WRAPPERS and (named := origin or hint) not in self._seen:
            self._seen.append(named)
            in_model = in_model or is_pydantic_model(named)
            parts += self._parts_of(named, in_model=in_model)
        if (
            isinstance(origin, type)
            and issubclass(origin, Mapping)
            and arguments
            and _is_compound(arguments[0])
        ):
            self.not_json = f"a key of type {_name(arguments[0])}"
        for part in parts:
            self._visit(part, in_model=in_model)

    def _need_pydantic(self, *, in_model: bool) -> None:
        self.needs_pydantic = True
        self.has_pydantic_parts = self.has_pydantic_parts or not in_model

    def _visit_mark(self, mark: Any, *, in_model: bool) -> None:
        if isinstance(mark, msgspec.Meta):
            self._needs_msgspec = self.has_constraints = True
        elif _is_for_pydantic(mark):
            self._need_pydantic(in_model=in_model)
            self.has_constraints = True
            self.has_encoders = self.has_encoders or hasattr(mark, "encoder")
            self.has_validators = self.has_validators or (hasattr(mark, "func") and not in_model)
        # Libraries put marks of their own on the fields of the models that they publish.
        elif description_in(mark) is None and not in_model:
            raise TypeError(f"neither msgspec nor pydantic would check {mark!r:.100}")

    def _parts_of(self, named: Any, *, in_model: bool) -> list[Any]:
        """The annotations behind a name: the fields of a class, or what an alias stands for."""
        if isinstance(named, TypeVar):
            return [named.__bound__, *named.__constraints__]
        if not isinstance(named, type):
            return [getattr(named, key) for key in ("__supertype__", "__value__") if hasattr(named, key)]
        if is_pydantic_model(named):
            self.needs_pydantic = True
            model: Any = named
            if model.model_fields:
                model.model_rebuild()
            return [field.rebuild_annotation() for field in model.model_fields.values()]
        if any(
            hasattr(named, f"__{key}__")
            for key in ("get_pydantic_core_schema", "pydantic_config", "pydantic_fields")
        ):
            self._need_pydantic(in_model=in_model)
        self._needs_msgspec = self._needs_msgspec or issubclass(named, msgspec.Struct)
        if not _is_record(named):
            if not _may_be_json(named):
                self.not_json = f"the type {named.__name__}"
            return []
        for field in dataclasses.fields(named) if dataclasses.is_dataclass(named) else ():
            if is_pydantic_field(field.default):
                self._visit_mark(field.default, in_model=in_model)
        if issubclass(named, msgspec.Struct) and any(map(is_pydantic_field, named.__struct_defaults__)):
            self.needs_pydantic = True
        return list(get_type_hints(named, localns={named.__name__: named}, include_extras=True).values())


def description_in(mark: Any) -> str | None:
    """Plain text in `Annotated`, or a `typing_extensions.Doc`."""
    return mark if isinstance(mark, str) else getattr(mark, "documentation", None)


def is_pydantic_model(kind: Any) -> bool:
    main = sys.modules.get("pydantic.main")
    return main is not None and isinstance(kind, type) and issubclass(kind, main.BaseModel)


def is_pydantic_field(value: Any) -> bool:
    fields = sys.modules.get("pydantic.fields")
    return fields is not None and isinstance(value, fields.FieldInfo)


def _is_for_pydantic(mark: Any) -> bool:
    packages = {kind.__module__.partition(".")[0] for kind in type(mark).__mro__}
    return bool(packages & {"pydantic", "annotated_types"}) or any(
        hasattr(mark, f"__get_pydantic_{part}_schema__") for part in ("core", "json")
    )


def _is_record(kind: type) -> bool:
    """A struct, a dataclass, a TypedDict, a NamedTuple or an attrs class."""
    marks = (
        "__struct_fields__",
        "__dataclass_fields__",
        "__required_keys__",
        "_field_defaults",
        "__attrs_attrs__",
    )
    return any(hasattr(kind, mark) for mark in marks)


def _is_compound(hint: Any) -> bool:
    kind = get_origin(hint) or hint
    return isinstance(kind, type) and (_is_record(kind) or issubclass(kind, tuple | frozenset))


def _may_be_json(kind: type) -> bool:
    """An abstract class may stand for a value that JSON holds, and so may the base class of a record."""
    if issubclass(kind, _JSON_CLASSES) or getattr(kind, "_is_protocol", False):
        return True
    if any(issubclass(each, kind) for each in _JSON_CLASSES) or any(
        map(_is_record, type.__subclasses__(kind))
    ):
        return True
    return not isinstance(msgspec.inspect.type_info(kind), msgspec.inspect.CustomType)


def _name(hint: Any) -> str:
    return hint.__name__ if isinstance(hint, type) else str(hint)
