"""A skill's annotations at work: they check its arguments and its result, and give their JSON Schemas."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from trioflow.activities.skills.annotations import Survey, description_in, is_pydantic_field
from trioflow.variables import plain

if TYPE_CHECKING:
    from trioflow.activities.skills.pydantic_types import PydanticType


class AnnotationError(Exception):
    pass


def resolved(function: Callable[..., Any], annotation: Any) -> Any:
    """Each by itself, since the annotation of `ctx` may name what is imported only for type checkers."""
    if annotation is inspect.Parameter.empty:
        return Any
    function = inspect.unwrap(function)
    while isinstance(function, partial):
        function = inspect.unwrap(function.func)
    names = getattr(function, "__globals__", None) or getattr(inspect.getmodule(function), "__dict__", {})
    generics = {each.__name__: each for each in getattr(function, "__type_params__", ())}
    holder = SimpleNamespace(__annotations__={"value": annotation})
    return get_type_hints(holder, names, generics, include_extras=True)["value"]


class Arguments:
    """`parameters` are those that a flow or a model can give, and may end with `**keywords`."""

    def __init__(self, function: Callable[..., Any], parameters: Iterable[inspect.Parameter]) -> None:
        self._keywords: str | None = None
        self._by_pydantic: dict[str, PydanticType] = {}
        self._filled_in: set[str] = set()
        """The parameters whose default is in a pydantic `Field`, where Python would not find it."""
        self._descriptions: dict[str, str] = {}
        self._names: set[str] = set()
        fields = []
        for parameter in parameters:
            with _blaming(f"the parameter {parameter.name!r}"):
                fields.append(self._field(function, parameter))
        self.required = frozenset(field[0] for field in fields if len(field) == 2)
        self._struct = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        self.is_needless = not self.required and not self._filled_in
        """Whether a call with no arguments needs no check."""

    def _field(self, function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
        name, hint = parameter.name, resolved(function, parameter.annotation)
        is_optional = parameter.default is not parameter.empty
        if parameter.kind == parameter.VAR_KEYWORD:
            self._keywords, hint, is_optional = name, dict[str, hint], True  # type: ignore[valid-type]
        else:
            self._names.add(name)
        if is_pydantic_field(parameter.default):
            hint, is_optional = Annotated[hint, parameter.default], False
        for mark in get_args(hint)[1:] if get_origin(hint) is Annotated else ():
            if description := description_in(mark):
                self._descriptions[name] = description
        if (survey := Survey(hint)).needs_pydantic:
            checker = self._by_pydantic[name] = _pydantic_type(name, hint, survey, "validation")
            if checker.has_default and not is_optional:
                self._filled_in.add(name)
            hint, is_optional = Any, is_optional or checker.has_default
        elif hint is not Any:
            msgspec.json.Decoder(hint)
            msgspec.json.schema(hint, schema_hook=_schema_of_custom)
        return (name, hint, msgspec.UNSET) if is_optional else (name, hint)

    def read(self, given: dict[str, Any]) -> dict[str, Any]:
        """A copy, converted to the annotated types."""
        given = msgspec.json.decode(msgspec.json.encode(given))
        if self._keywords is not None:
            others = {name: given.pop(name) for name in list(given) if name not in self._names}
            given[self._keywords] = others
        converted = msgspec.convert(given, self._struct, str_keys=True)
        arguments = {name: getattr(converted, name) for name in given}
        for name, checker in self._by_pydantic.items():
            if name in given or name in self._filled_in:
                arguments[name] = checker.read(given)
        if self._keywords is not None:
            arguments.update(arguments.pop(self._keywords))
        return arguments

    def read_one(self, name: str, value: Any) -> None:
        """Raises what `read` would for this argument."""
        if self._keywords is not None and name not in self._names:
            name, value = self._keywords, {name: value}
        if name in self._by_pydantic:
            self._by_pydantic[name].read({name: value})
        else:
            hint = self._struct.__annotations__.get(name, Any)
            msgspec.convert(msgspec.json.decode(msgspec.json.encode(value)), hint, str_keys=True)

    def schema(self) -> dict[str, Any]:
        whole = msgspec.json.schema(self._struct, schema_hook=_schema_of_custom)
        schema: dict[str, Any] = whole["$defs"].pop(whole["$ref"].rpartition("/")[2])
        definitions, properties = whole["$defs"], schema["properties"]
        for name, checker in self._by_pydantic.items():
            # Two classes may share a name, and one class has a different schema in each library.
            clashes = any(definitions.get(key, each) != each for key, each in checker.definitions.items())
            prefix = f"{name}." if clashes else ""
            properties[name] = _prefixed(checker.schema, prefix)
            definitions |= {
                prefix + key: _prefixed(each, prefix) for key, each in checker.definitions.items()
            }
        for name, description in self._descriptions.items():
            properties[name].setdefault("description", description)
        if self._keywords is not None:
            schema["additionalProperties"] = (
                properties.pop(self._keywords).get("additionalProperties") or True
            )
        del schema["title"]
        return schema | ({"$defs": definitions} if definitions else {})


class Result:
    """An annotation checks the result only if it has constraints or pydantic's types."""

    def __init__(self, function: Callable[..., Any], annotation: Any) -> None:
        self._by_pydantic = None
        with _blaming("the result"):
            self._hint = resolved(function, annotation)
            survey = Survey(self._hint)
            self._is_checked = survey.has_constraints
            if survey.needs_pydantic:
                self._by_pydantic = _pydantic_type("result", self._hint, survey, "serialization")
            elif survey.not_json:
                raise TypeError(f"JSON cannot hold {survey.not_json}, so it could not be stored")
            elif survey.has_constraints:
                msgspec.json.Decoder(self._hint)

    def write(self, value: Any) -> Any:
        if self._by_pydantic is not None:
            return self._by_pydantic.write(value)
        if self._is_checked:
            # A struct is not checked when it is made. The size of a value is limited when it is stored.
            msgspec.convert(plain(value, sys.maxsize), self._hint, str_keys=True)
        return value

    def schema(self) -> dict[str, Any]:
        """Empty for a type that can be written but not described, such as a union of dataclasses."""
        if self._by_pydantic is not None:
            return self._by_pydantic.schema | {"$defs": self._by_pydantic.definitions}
        with suppress(TypeError):
            return msgspec.json.schema(self._hint)
        return {}


@contextmanager
def _blaming(part: str) -> Iterator[None]:
    """An annotation can run any code, so any error may come of it."""
    try:
        yield
    except Exception as error:
        raise AnnotationError(f"{part}: {error}") from None


def _pydantic_type(
    name: str, hint: Any, survey: Survey, mode: Literal["validation", "serialization"]
) -> "PydanticType":
    from trioflow.activities.skills.pydantic_types import PydanticType

    return PydanticType(name, hint, survey, mode)


def _schema_of_custom(kind: type) -> dict[str, Any]:
    if kind is not object:
        raise TypeError(f"the type {getattr(kind, '__name__', kind)} cannot be made from JSON")
    return {"description": "Any value"}


def _prefixed(schema: Any, prefix: str) -> Any:
    """A copy whose references lead to definitions with that prefix."""
    encoded = msgspec.json.encode(schema)
    return msgspec.json.decode(encoded.replace(b'"#/$defs/', b'"#/$defs/' + prefix.encode()))
