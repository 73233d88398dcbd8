"""Skills: Python functions that flows and models may call, with arguments checked against annotations."""

import inspect
from collections.abc import Callable
from functools import cached_property, partial, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, get_type_hints, overload

import msgspec

from trioflow.activities.context import Context, ThreadContext
from trioflow.errors import InvalidInput
from trioflow.models.interface import ToolSchema

P = ParamSpec("P")
R = TypeVar("R")

declared: dict[str, dict[str, "Skill[..., Any]"]] = {}
"""Every skill of this process, by its name and then by its module."""


class Skill(Generic[P, R]):
    """It can still be called as the function that it was made from."""

    def __init__(self, function: Callable[P, R], name: str | None = None, idempotent: bool = True) -> None:
        self.function = function
        self.name = name or function.__name__
        self.idempotent = idempotent
        self.is_async = inspect.iscoroutinefunction(function)
        if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
            raise TypeError(f"The skill {self.name} is a generator. Stream with `await ctx.token(text)`.")
        every = inspect.signature(function).parameters
        if any(each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in every.values()):
            raise TypeError(f"The skill {self.name} is called by keyword, so each parameter needs a name.")
        named = [each for each in every.values() if each.kind != each.VAR_KEYWORD]
        self.context_parameter = next((each.name for each in named if _is_context(each)), None)
        self._inputs = {each.name: each for each in named if each.name != self.context_parameter}
        self.parameters = frozenset(self._inputs) if len(named) == len(every) else None
        self.required = frozenset(name for name, each in self._inputs.items() if each.default is each.empty)
        update_wrapper(self, function)

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        return self.function(*arguments, **keywords)

    @cached_property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @cached_property
    def _arguments(self) -> type[msgspec.Struct]:
        fields: list[Any] = [
            (name, self.hints.get(name, Any), *(() if name in self.required else (msgspec.UNSET,)))
            for name in self._inputs
        ]
        closed = self.parameters is not None
        return msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=closed)

    @cached_property
    def tool_schema(self) -> ToolSchema:
        try:
            schema = msgspec.json.schema(self._arguments)
        except (TypeError, NameError) as error:
            message = (
                f"The skill {self.name} cannot be a tool, since an annotation has no JSON Schema: {error}"
            )
            raise InvalidInput(message) from None
        definitions = schema["$defs"]
        parameters = definitions.pop("Arguments")
        del parameters["title"]
        description = inspect.getdoc(self.function) or ""
        return ToolSchema(
            self.name, description, parameters | ({"$defs": definitions} if definitions else {})
        )

    def checked(self, given: dict[str, Any]) -> dict[str, Any]:
        """The arguments, converted to the annotated types. The skill may change them as it likes."""
        if not given and not self.required:
            return {}
        given = msgspec.json.decode(msgspec.json.encode(given))
        try:
            converted = msgspec.convert(given, self._arguments)
        except msgspec.ValidationError as error:
            raise InvalidInput(f"The arguments do not fit the skill {self.name}: {error}") from None
        given.pop(self.context_parameter or "", None)
        return {name: getattr(converted, name) if name in self._inputs else given[name] for name in given}


def _is_context(parameter: inspect.Parameter) -> bool:
    return parameter.name == "ctx" or parameter.annotation in (Context, ThreadContext)


@overload
def skill(function: Callable[P, R], /) -> Skill[P, R]: ...
@overload
def skill(*, name: str | None = None, idempotent: bool = True) -> Callable[[Callable[P, R]], Skill[P, R]]: ...
def skill(function: Any = None, /, *, name: str | None = None, idempotent: bool = True) -> Any:
    """Declare a skill. One that must not run twice for the same idempotency key says `idempotent=False`."""
    if function is None:
        return partial(skill, name=name, idempotent=idempotent)
    made = Skill(function, name, idempotent)
    declared.setdefault(made.name, {})[function.__module__] = made
    return made
