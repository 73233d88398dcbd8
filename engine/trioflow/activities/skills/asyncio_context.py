"""The context of an asyncio skill."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from trioflow.activities.skills.asyncio_loop import Call
from trioflow.activities.skills.context import Context, Display

_TOKENS_AHEAD = 256


class AsyncioContext:
    """It has the members of a `Context`. What must be awaited is done on trio, and the rest in place."""

    def __init__(self, context: Context, call: Call) -> None:
        self._context = context
        self._call = call

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._context, name)
        return partial(self._on_trio, member) if inspect.iscoroutinefunction(member) else member

    async def _on_trio(
        self, member: Callable[..., Awaitable[Any]], /, *arguments: Any, **keywords: Any
    ) -> Any:
        return await asyncio.wrap_future(self._call.ask(partial(member, *arguments, **keywords)))

    async def token(self, text: str, *, meta: Display = None) -> None:
        """Waiting for the other thread at each token would hold a stream to a few hundred a second."""
        if meta or self._call.is_over or len(self._call.requests) >= _TOKENS_AHEAD:
            await self._on_trio(self._context.token, text, meta=meta)
        else:
            self._call.tell(partial(self._context.token, str(text)))
            await asyncio.sleep(0)
