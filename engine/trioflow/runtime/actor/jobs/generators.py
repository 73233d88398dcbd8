"""Closing an async generator that a job has dropped while the generator held a nursery.

trio closes a dropped generator in a task of its own. The nursery then wakes the task that opened it instead
of that one, which ends the whole trio run. Such a generator is only safe to close in the task that began it,
or once that task has ended.
"""

import sys
import traceback
from collections.abc import AsyncGenerator, Callable
from contextvars import ContextVar
from typing import Any

import trio
from trio.lowlevel import Task

Generator = AsyncGenerator[Any, Any]


class Generators:
    """Those of one worker, and of the tasks that its jobs start."""

    __slots__ = ("dropped", "ids", "is_over")

    def __init__(self) -> None:
        self.ids: set[int] = set()
        self.dropped: list[tuple[Task, Generator]] = []
        self.is_over = False
        _CURRENT.set(self)

    async def close_dropped(self, task: Task) -> None:
        """Those of the current task, innermost first. It raises what their own tasks have raised."""
        if task.child_nurseries and (error := sys.exception()) is not None:
            traceback.clear_frames(error.__traceback__)  # A local variable may still hold a generator.
        while own := [each for each in self.dropped if each[0] is task]:
            self.dropped.remove(own[-1])
            try:
                await own[-1][1].aclose()
            except* GeneratorExit:
                pass  # A nursery wraps it in a group, which `aclose` does not recognise.

    def release(self) -> None:
        """The worker's task is ending, so trio can close the rest."""
        self.is_over = True
        if self.ids:
            hooks = _HOOKS.get()
            for each in self.ids:
                if (begun := hooks.begun.get(each)) is not None and begun[0] is self:
                    del hooks.begun[each]
            while self.dropped:
                hooks.trios_finalizer(self.dropped.pop()[1])


class _Hooks:
    def __init__(self) -> None:
        firstiter, finalizer = sys.get_asyncgen_hooks()
        assert firstiter is not None
        assert finalizer is not None
        self._trios_firstiter: Callable[[Generator], None] = firstiter
        self.trios_finalizer: Callable[[Generator], None] = finalizer
        self.begun: dict[int, tuple[Generators, Task, int]] = {}
        """With how many nurseries were open. By id, since weak references die before the finalizer runs."""

    def firstiter(self, generator: Generator) -> None:
        self._trios_firstiter(generator)
        if (owner := _CURRENT.get(None)) is None or owner.is_over or not trio.lowlevel.in_trio_task():
            self.begun.pop(id(generator), None)
        else:
            task = trio.lowlevel.current_task()
            self.begun[id(generator)] = owner, task, len(task.child_nurseries)
            owner.ids.add(id(generator))

    def finalizer(self, generator: Generator) -> None:
        if (begun := self.begun.pop(id(generator), None)) is not None:
            owner, task, nurseries = begun
            if len(task.child_nurseries) > nurseries:
                owner.dropped.append((task, generator))
                return
        self.trios_finalizer(generator)


_CURRENT: ContextVar[Generators] = ContextVar("generators")
_HOOKS: trio.lowlevel.RunVar[_Hooks] = trio.lowlevel.RunVar("generator hooks")


def watch_generators() -> None:
    """For the rest of this trio run, whose end restores the hooks. Other generators go straight to trio."""
    try:
        _HOOKS.get()
    except LookupError:
        _HOOKS.set(hooks := _Hooks())
        sys.set_asyncgen_hooks(hooks.firstiter, hooks.finalizer)
