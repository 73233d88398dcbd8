"""Handling what users' code raises. It can be any `BaseException`, and even reading one can raise another."""

import signal
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType

from msgspec import Struct

MAX_CAUSES = 50
MAX_FRAMES = 30
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Cause(Struct, frozen=True):
    """One exception of a chain or a group. Its message may hold a password."""

    relation: str
    """To an earlier one: `cause`, `context` or `member`. The first is `raised`."""
    type: str
    message: str
    frames: list[str]
    """Outermost first."""


def is_shutdown(error: BaseException) -> bool:
    """Whether a signal's handler raised it, as at Ctrl+C. That lands in whatever code happens to run."""
    if issubclass(type(error), Exception):
        return False
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in STOP_SIGNALS]
    try:
        return any(
            frame.f_code in handlers
            for _, each in _chain(error)
            for frame, _ in traceback.walk_tb(each.__traceback__)
        )
    except BaseException:
        return False


def text_of(error: BaseException) -> str:
    try:
        return str.encode(str(error), errors="replace").decode()
    except BaseException:
        return "(its message cannot be read)"


def causes_of(error: BaseException) -> list[Cause]:
    """The exception, and then all that led to it. Frames have no source text, which may hold a key."""
    try:
        return [
            Cause(
                relation,
                type(each).__name__,
                text_of(each),
                users_frames(traceback.walk_tb(each.__traceback__)),
            )
            for relation, each in _chain(error)
        ]
    except BaseException:
        return []


def _chain(error: BaseException) -> Iterator[tuple[str, BaseException]]:
    unvisited, seen = [("raised", error)], set[int]()
    while unvisited and len(seen) < MAX_CAUSES:
        relation, each = unvisited.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        yield relation, each
        if each.__cause__ is not None:
            unvisited.append(("cause", each.__cause__))
        elif each.__context__ is not None and not each.__suppress_context__:
            unvisited.append(("context", each.__context__))
        if isinstance(each, BaseExceptionGroup):
            unvisited += [("member", member) for member in reversed(each.exceptions)]


def users_frames(frames: Iterable[tuple[FrameType, int]]) -> list[str]:
    """The innermost of those that are not the engine's or trio's."""
    return [
        f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}".encode(errors="replace").decode()
        for frame, line in frames
        if not frame.f_globals.get("__name__", "").startswith(("trioflow.", "trio.", "outcome."))
    ][-MAX_FRAMES:]
