"""What a skill can learn about its call, and how it emits events."""

import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property, partial
from pathlib import PurePosixPath
from typing import Any

import msgspec
import trio

from trioflow.activities.work import TokenStream, Work
from trioflow.core.queries.history import ENGINE_KEYS
from trioflow.definition.graph import scene_event_name
from trioflow.definition.structs import Meta
from trioflow.errors import InvalidInput, NotFound
from trioflow.events.contract import FileChange, FileProgress, FlowArtifact, Progress, SkillStep, scene_event
from trioflow.variables import key_in_link, plain

Display = Meta | Mapping[str, str] | None
MAX_PATH_CHARS = 1024
_PREVIEW_CHARS = 100
_PAGE_TYPES = ("cls", "page")


def _text(value: object) -> str:
    return str(plain(str(value)))


def own_path(path: str) -> str:
    """The one spelling of a path among an instance's own files."""
    parsed = PurePosixPath(_text(path))
    escapes = parsed.is_absolute() or ".." in parsed.parts or "\\" in str(parsed)
    if escapes or not parsed.parts or not str(parsed).isprintable() or len(str(parsed)) > MAX_PATH_CHARS:
        raise InvalidInput(
            f"A file's path must be relative, with `/` between its parts and no `..`, and have at most "
            f"{MAX_PATH_CHARS:,} characters."
        )
    return str(parsed)


class Context:
    """A skill gets one through a parameter named `ctx`. `meta` says how a page should show an event."""

    def __init__(self, work: Work, resources: Mapping[str, Any]) -> None:
        self._work = work
        self._resources = resources
        self._tokens: TokenStream | None = None
        self._is_over = False
        self._loop, self._loop_thread = trio.lowlevel.current_trio_token(), threading.get_ident()

    @cached_property
    def idempotency_key(self) -> str:
        """The same over retries and restarts, and after rework if the input is unchanged.

        Reading it makes the skill an effect.
        """
        work = self._work
        key = work.hand_out_key()
        if work.job.effect is None:
            if threading.get_ident() == self._loop_thread:
                work.report_key_read()
            else:  # An asyncio skill, or a thread to which a skill has passed its context.
                self._loop.run_sync_soon(work.report_key_read)
        return key

    @property
    def resources(self) -> Mapping[str, Any]:
        """What the lifespans have yielded."""
        return self._resources

    @property
    def attempt(self) -> int:
        return self._work.job.attempt

    @property
    def process_inst_id(self) -> str:
        return self._work.instance_id

    @property
    def activity_id(self) -> str:
        return self._work.node.id

    @property
    def user(self) -> str:
        """Whoever started the root instance."""
        return self._work.user

    @property
    def chat_id(self) -> str | None:
        return self._work.chat_id

    def _meta(self, given: Display) -> Meta | None:
        return None if given is None else msgspec.convert(self._work.shown(plain(given)), Meta)

    def _open_tokens(self) -> TokenStream:
        # A tool's text has a turn of its own, below zero, so that its retry replaces no other text.
        job = self._work.job
        turn = -int(self._work.key[:7], 16) - 1 if job.part else 1
        self._tokens = TokenStream(self._work, turn)
        return self._tokens

    def token(self, text: str, *, meta: Display = None) -> Awaitable[None]:
        return (self._tokens or self._open_tokens()).text(str(text), self._meta(meta) if meta else None)

    async def thinking(self, text: str, *, meta: Display = None) -> None:
        await (self._tokens or self._open_tokens()).thinking(str(text), self._meta(meta))

    async def progress(self, percent: float, message: str = "", *, meta: Display = None) -> None:
        if not 0 <= percent <= 100:
            raise InvalidInput("`percent` must be from 0 to 100.")
        await self._work.emit(Progress(percent=plain(percent), message=_text(message), meta=self._meta(meta)))

    async def step(self, name: str, *, meta: Display = None) -> None:
        await self._work.emit(SkillStep(name=_text(name), meta=self._meta(meta)))

    async def artifact(self, type: str, path: str, action: str = "created", *, meta: Display = None) -> None:
        artifact = {"type": _text(type), "path": own_path(path), "action": _text(action)}
        event = FlowArtifact(artifact=artifact, meta=self._meta(meta))
        event.tool_name = "page_ready" if type in _PAGE_TYPES else None
        await self._work.emit(event)

    async def scene(self, step: str, data: Mapping[str, Any] = {}, *, meta: Display = None) -> None:
        """Emit one of the `sceneEvents` that the group around this activity declares."""
        group = self._work.node.group
        while group is not None:
            name = scene_event_name(group, step)
            if any(scene_event_name(group, each) == name for each in group.config.scene_events):
                part = name.removeprefix(scene_event_name(group, ""))
                event = scene_event(name)(crud_event_type=part, data=plain(dict(data)), meta=self._meta(meta))
                await self._work.emit(event)
                return
            group = group.group
        raise InvalidInput(f"No group around {self.activity_id!r} lists {step!r} under `sceneEvents`.")

    async def signal(self, payload: Any = None, *, key: str | int | None = None) -> bool:
        """From a `source`: deliver to its WAIT or LISTEN, and return once that is committed.

        False if the filter passed the payload over, or the activity has already taken one with this key.
        """
        if self._work.job.kind != "source":
            raise InvalidInput("Only the `source` of a WAIT or a LISTEN can signal. Elsewhere use an EMIT.")
        payload = plain(payload, self._work.limits.value_bytes)
        return await self._work.deliver(payload, None if key is None else _text(key))

    async def note(self, **fields: Any) -> None:
        """Add keys, such as `summary`, to this run's history."""
        if taken := sorted(ENGINE_KEYS.intersection(fields)):
            raise InvalidInput(f"The engine itself writes {', '.join(taken)} in history.")
        await self._work.note(plain(fields, self._work.limits.value_bytes))

    async def file_progress(
        self, path: str, current_line: int, total_lines: int, *, meta: Display = None
    ) -> None:
        current_line, total_lines = int(current_line), int(total_lines)
        if not 0 <= current_line <= total_lines:
            raise InvalidInput("`current_line` must be from 0 to `total_lines`.")
        event = FileProgress(
            file_path=own_path(path),
            total_lines=total_lines,
            current_line=current_line,
            percent=round(100 * current_line / total_lines, 1) if total_lines else 100,
            meta=self._meta(meta),
        )
        await self._work.emit(event)

    async def write_file(self, path: str, content: str | bytes, *, meta: Display = None) -> None:
        """Write one of the instance's own files, which lasts as long as the instance."""
        work, path = self._work, own_path(path)
        secrets = work.secrets
        if self._work.shown(path) != path:
            raise InvalidInput("A file's path cannot hold a password.")
        text = content if isinstance(content, str) else content.decode(errors="surrogateescape")
        operation = "modified" if work.file(path) else "created"
        with secrets.written_by(work.author()):
            sealed = secrets.seal(text)
        await work.write_file(path, sealed.encode(errors="surrogateescape"))
        preview = secrets.mask(sealed)[:_PREVIEW_CHARS] if isinstance(content, str) else ""
        await work.emit(
            FileChange(file_path=path, operation=operation, content=_text(preview), meta=self._meta(meta))
        )

    async def read_file(self, link_or_path: str) -> bytes:
        """An upload by its link, or one of the instance's own files by its path. No network is used."""
        work, secrets = self._work, self._work.secrets
        if "://" in link_or_path:
            return await work.read_upload(self._upload(link_or_path)["key"])
        if (key := work.file(own_path(link_or_path))) is None:
            raise NotFound(f"This instance has no file {link_or_path!r}.")
        text: str = secrets.unseal((await work.read_upload(key)).decode(errors="surrogateescape"))
        return text.encode(errors="surrogateescape")

    def file_name(self, link: str) -> str:
        """The name under which the file behind a link was uploaded."""
        return str(self._upload(link)["name"])

    def list_files(self) -> list[str]:
        return sorted(self._work.files())

    def _upload(self, link: str) -> Mapping[str, Any]:
        if (file := self._work.secrets.file(key_in_link(link) or "")) is None:
            raise NotFound("That link is not to one of this instance's uploads. Fetch other links yourself.")
        return file

    async def _end(self) -> None:
        if self._tokens is not None:
            await self._tokens.end()


class _Abandoned(BaseException):
    """Ends a thread whose attempt was cancelled or timed out. `except Exception` lets it through."""


class ThreadContext:
    """The context of a plain `def` skill. It has the same members, for any thread, and needs no `await`."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._token = trio.lowlevel.current_trio_token()

    def __getattr__(self, name: str) -> Any:
        member = getattr(Context, name)
        return partial(self._call, member) if inspect.isfunction(member) else self._call(getattr, name)

    def _call(self, member: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        async def on_the_loop() -> Any:
            if self._context._is_over:
                raise _Abandoned
            result = member(self._context, *arguments, **keywords)
            return await result if inspect.isawaitable(result) else result

        return trio.from_thread.run(on_the_loop, trio_token=self._token)
