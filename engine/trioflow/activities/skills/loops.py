"""Which event loop a skill or a lifespan runs on, and what to say if its code was written for the other."""

import inspect
from collections.abc import Callable
from typing import Any, Literal, get_args

from trioflow.errors import InvalidInput
from trioflow.user_code import causes_of

Loop = Literal["trio", "asyncio"]
_SIGNS_OF_THE_OTHER: dict[Loop, tuple[str, ...]] = {
    "trio": (
        "no running event loop",
        "There is no current event loop",
        "trio.run received unrecognized yield",
    ),
    "asyncio": ("must be called from async context", "Task got bad yield"),
}


class WrongLoop(InvalidInput):
    """Another attempt would fail in the same way."""


def check_loop(function: Callable[..., Any], loop: Loop, title: str) -> None:
    if loop not in get_args(Loop):
        raise TypeError(f"{title} has `loop={loop!r}`. Choose 'trio' or 'asyncio'.")
    if loop == "asyncio" and not (
        inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    ):
        raise TypeError(f'{title} has `loop="asyncio"`, so it must be an `async def`.')


def blame_loop(error: BaseException, loop: Loop, kind: str, name: str) -> None:
    """Raises `WrongLoop` if the error, or one behind it, comes of calling the other loop's library."""
    for cause in causes_of(error):
        if cause.type in ("RuntimeError", "TypeError") and any(
            sign in cause.message for sign in _SIGNS_OF_THE_OTHER[loop]
        ):
            other = "asyncio" if loop == "trio" else "trio"
            mend = f'Declare it with `@trioflow.{kind}(loop="{other}")`.'
            raise WrongLoop(
                f"The {kind} {name} runs on {loop}, and called code that needs {other}. {mend}"
            ) from error
