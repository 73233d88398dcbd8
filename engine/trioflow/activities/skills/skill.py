"""Skills: Python functions that flows and models may call, with arguments checked against annotations."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, overload

from trioflow.activities.skills.checking import AnnotationError, Arguments, Result, resolved
from trioflow.activities.skills.context import Context, ThreadContext
from trioflow.activities.skills.loops import Loop, check_loop
from trioflow.errors import NotCalled
from trioflow.models.interface import ToolSchema
from trioflow.user_code import text_of

P = ParamSpec("P")
R = TypeVar("R")

declared: dict[str, dict[str, "Skill[..., Any]"]] = {}
"""Every skill of this process, by its name and then by its module."""


class Skill(Generic[P, R]):
    """It can still be called as the function that it was made from."""

    def __init__(
        self,
        function: Callable[P, R],
        name: str | None = None,
        idempotent: bool = True,
        effect: bool | None = None,
        loop: Loop = "trio",
    ) -> None:
        self.function = function
        self.name = name or function.__name__
        self.idempotent = idempotent
        self.effect = effect
        self.loop = loop
        check_loop(function, loop, f"The skill {self.name}")
        if effect is False and not idempotent:
            raise TypeError(f"The skill {self.name} is not idempotent, so it cannot have `effect=False`.")
        self.is_async = inspect.iscoroutinefunction(function)
        if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
            raise TypeError(f"The skill {self.name} is a generator. Stream with `await ctx.token(text)`.")
        every = inspect.signature(function).parameters
        if any(each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in every.values()):
            raise TypeError(f"The skill {self.name} is called by keyword, so each parameter needs a name.")
        named = [each for each in every.values() if each.kind != each.VAR_KEYWORD]
        self.context_parameter = next((each.name for each in named if _is_context(function, each)), None)
        # Judged now, since the file may have changed by the time that it is needed.
        self.reads_key = self.context_parameter is not None and _reads_key(function, self.context_parameter)
        self._inputs = [each for each in every.values() if each.name != self.context_parameter]
        self.parameters = frozenset(each.name for each in self._inputs) if len(named) == len(every) else None
        update_wrapper(self, function)

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        return self.function(*arguments, **keywords)

    # Annotations are read on first use, since they may name a class that is defined after the skill.
    @cached_property
    def _arguments(self) -> Arguments:
        return Arguments(self.function, self._inputs)

    @cached_property
    def _result(self) -> Result:
        return Result(self.function, inspect.signature(self.function).return_annotation)

    @cached_property
    def problem(self) -> str | None:
        """Why it cannot be used, if one of its annotations cannot be honoured."""
        try:
            _ = self._arguments, self._result
        except AnnotationError as error:
            return f"the skill {self.name!r} has an unusable annotation on {error}"
        return None

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset() if self.problem else self._arguments.required

    @cached_property
    def tool_schema(self) -> ToolSchema:
        return ToolSchema(self.name, inspect.getdoc(self.function) or "", self._arguments.schema())

    @cached_property
    def result_schema(self) -> dict[str, Any]:
        return self._result.schema()

    def checked(self, given: dict[str, Any]) -> dict[str, Any]:
        """The arguments, converted to the annotated types. The skill may change them as it likes."""
        if not given and self._arguments.is_needless:
            return {}
        try:
            arguments = self._arguments.read(given)
        except Exception as error:
            # A validator is the user's code, and can raise anything.
            raise NotCalled(f"The arguments do not fit the skill {self.name}: {error}") from None
        arguments.pop(self.context_parameter or "", None)
        return arguments

    def refusal_of(self, name: str, value: Any) -> str | None:
        """Why a call would refuse this one argument."""
        try:
            self._arguments.read_one(name, value)
        except Exception as error:
            # pydantic puts these around a validator's own words.
            return text_of(error).removeprefix("Value error, ").removesuffix(f" - at `$.{name}`")
        return None

    def checked_result(self, value: Any) -> Any:
        try:
            return self._result.write(value)
        except Exception as error:
            raise InvalidOutput(
                f"The result of the skill {self.name} does not fit its annotation: {error}"
            ) from None


class InvalidOutput(Exception):
    """The skill has done its work, so unlike `InvalidInput` this does not say that nothing happened."""


def _is_context(function: Callable[..., Any], parameter: inspect.Parameter) -> bool:
    annotation = parameter.annotation
    if isinstance(annotation, str) and annotation.endswith("Context"):
        with suppress(NameError, AttributeError):
            annotation = resolved(function, annotation)
    return parameter.name == "ctx" or annotation in (Context, ThreadContext)


def _reads_key(function: Callable[..., Any], context: str) -> bool:
    """It is taken to, unless no decorator wraps it and its source uses its context only for other members."""
    if hasattr(function, "__wrapped__"):
        return True
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    except (OSError, TypeError, SyntaxError):
        return True
    harmless = {
        each.value for each in nodes if isinstance(each, ast.Attribute) and each.attr != "idempotency_key"
    }
    return any(isinstance(each, ast.Name) and each.id == context and each not in harmless for each in nodes)


@overload
def skill(function: Callable[P, R], /) -> Skill[P, R]: ...
@overload
def skill(
    *, name: str | None = None, idempotent: bool = True, effect: bool | None = None, loop: Loop = "trio"
) -> Callable[[Callable[P, R]], Skill[P, R]]: ...
def skill(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    idempotent: bool = True,
    effect: bool | None = None,
    loop: Loop = "trio",
) -> Any:
    """Declare a skill. One that must not run twice for the same idempotency key says `idempotent=False`.

    `effect` says whether it changes the world. Left out, it does if it is not idempotent or reads its key.
    One that uses asyncio's libraries says `loop="asyncio"`.
    """
    if function is None:
        return partial(skill, name=name, idempotent=idempotent, effect=effect, loop=loop)
    made = Skill(function, name, idempotent, effect, loop)
    declared.setdefault(made.name, {})[function.__module__] = made
    return made
