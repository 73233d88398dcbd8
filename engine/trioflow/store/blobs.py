"""Where the bytes of files live. The store's records say which exist and whose they are."""

import os
import tempfile
from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Protocol

import trio

from trioflow.store.interface import StoreError


class Blobs(Protocol):
    """A key is 32 hexadecimal digits. Every method raises `StoreError` when the storage fails."""

    async def put(self, key: str, chunks: AsyncIterable[bytes]) -> None:
        """Store the bytes durably, a chunk at a time, replacing any under that key.

        If `chunks` raises or the call is cancelled, the key is left as it was.
        """

    async def read(self, key: str, offset: int, max_bytes: int) -> bytes | None:
        """Fewer than `max_bytes` only at the end. None if there is no such key."""

    async def delete(self, key: str) -> None:
        """Also removes what a `put` left when its process died. A missing key is no error."""


class MemoryBlobs:
    def __init__(self) -> None:
        self._contents: dict[str, bytes] = {}

    async def put(self, key: str, chunks: AsyncIterable[bytes]) -> None:
        self._contents[key] = b"".join([chunk async for chunk in chunks])

    async def read(self, key: str, offset: int, max_bytes: int) -> bytes | None:
        content = self._contents.get(key)
        return None if content is None else content[offset : offset + max_bytes]

    async def delete(self, key: str) -> None:
        self._contents.pop(key, None)


class FolderBlobs:
    """One file for each key, in `files/` of the data folder, spread over 256 sub-folders."""

    def __init__(self, data_folder: Path) -> None:
        self._root = data_folder / "files"

    def _path(self, key: str) -> Path:
        name = bytes.fromhex(key).hex()  # Nothing but hexadecimal digits can reach the file system.
        return self._root / name[:2] / name

    def paths(self) -> list[Path]:
        """Of every whole file. Each is named by its key."""
        return sorted(self._root.glob(f"??/{'[0-9a-f]' * 32}"))

    async def put(self, key: str, chunks: AsyncIterable[bytes]) -> None:
        path = self._path(key)
        with _as_store_error():
            for folder in (self._root, path.parent):
                if not folder.is_dir():
                    folder.mkdir(mode=0o700, exist_ok=True)
                    await trio.to_thread.run_sync(_sync_folder, folder.parent)
            with unfinished_copy(path) as file:
                async for chunk in chunks:
                    await trio.to_thread.run_sync(file.write, chunk)
                await trio.to_thread.run_sync(finish_copy, file, path)

    async def read(self, key: str, offset: int, max_bytes: int) -> bytes | None:
        def read() -> bytes | None:
            try:
                with self._path(key).open("rb") as file:
                    file.seek(offset)
                    return file.read(max_bytes)
            except FileNotFoundError:
                return None

        with _as_store_error():
            return await trio.to_thread.run_sync(read)

    async def delete(self, key: str) -> None:
        def delete(path: Path) -> None:
            for found in path.parent.glob(f"{path.name}*"):
                found.unlink(missing_ok=True)

        with _as_store_error():
            await trio.to_thread.run_sync(delete, self._path(key))


@contextmanager
def unfinished_copy(path: Path) -> Iterator[IO[bytes]]:
    """A new file beside `path` that only its owner can read. It is deleted unless `finish_copy` is called."""
    descriptor, name = tempfile.mkstemp(".unfinished", f"{path.name}.", path.parent)
    os.close(descriptor)
    try:
        with open(name, "wb") as file:
            yield file
    finally:
        Path(name).unlink(missing_ok=True)


def finish_copy(file: IO[bytes], path: Path) -> None:
    """Put the file in place of `path`, so that a crash leaves the old content or the new one, whole."""
    file.flush()
    os.fsync(file.fileno())
    file.close()
    os.replace(file.name, path)
    _sync_folder(path.parent)


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _as_store_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"The data folder's files cannot be used: {error}") from error
