"""Uploads: taking them in, checking whose they are, reading them, and deleting those that nobody wants.

A file lives while a family keeps it or a hold covers it. A hold is a record that names the file and a time,
and it bridges the gap until the family's commit. Whoever means to use a file writes the hold before looking
at the file, and whoever deletes one looks at the holds last. So they need no lock, even on different nodes.
"""

import hashlib
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable, Mapping
from contextlib import aclosing
from typing import Any
from urllib.parse import parse_qs, urlsplit

import msgspec

from trioflow.core.limits import Limits
from trioflow.core.state.callers import Caller
from trioflow.definition.structs import VariableDefinition
from trioflow.errors import InvalidInput, NotFound, TooLarge
from trioflow.runtime.services.lookup import store_needed
from trioflow.store.blobs import Blobs
from trioflow.store.interface import Store
from trioflow.variables import (
    Sealer,
    UploadedFile,
    VariableError,
    Vault,
    describe_uploads,
    file_type,
    is_upload_key,
    key_in_link,
    plain,
    upload_keys,
)

UPLOAD_LIFETIME_MS = 3_600_000
COMMIT_GRACE_MS = 600_000
"""How long a command may take from its claim to its commit."""
MAX_NAME_LENGTH = 1024
CHUNK_BYTES = 256 * 1024

_UPLOADS = "upload"
_HOLDS = "upload-hold"
_RECEIPTS = "upload-receipt"


class StoredFile(msgspec.Struct, frozen=True):
    key: str
    name: str
    size_bytes: int
    owner: str
    expires_at_ms: int
    receipt: str | None = None
    impersonator: str | None = None

    @property
    def store_value(self) -> UploadedFile:
        return {"key": self.key, "name": self.name, "type": file_type(self.name)}


class Files:
    """Every method raises `Unavailable` when the store or the disk fails."""

    def __init__(
        self,
        store: Store,
        blobs: Blobs,
        vault: Vault,
        limits: Limits,
        now_ms: Callable[[], int],
        random_bytes: Callable[[int], bytes],
    ) -> None:
        self._store = store
        self._blobs = blobs
        self._vault = vault
        self._limits = limits
        self._now_ms = now_ms
        self._random_bytes = random_bytes

    async def upload(
        self,
        name: str,
        content: bytes | AsyncIterable[bytes],
        caller: Caller,
        *,
        idempotency_key: str | None = None,
    ) -> UploadedFile:
        """The name is only ever a label, so any text will do. A generator is its caller's to close."""
        if not 0 < len(plain(name)) <= MAX_NAME_LENGTH:
            raise InvalidInput(f"A file needs a name of 1 to {MAX_NAME_LENGTH:,} characters.")
        key, size_bytes, receipt = self._random_bytes(16).hex(), 0, None

        def counted(chunk: bytes) -> bytes:
            nonlocal size_bytes
            size_bytes += len(chunk)
            self.check_size(size_bytes)
            return chunk

        async def counted_chunks() -> AsyncGenerator[bytes]:
            if isinstance(content, bytes):
                yield counted(content)
            else:
                async for chunk in content:
                    yield counted(chunk)

        with store_needed():
            if idempotency_key is not None:
                receipt = hashlib.sha256(msgspec.json.encode([caller.user, idempotency_key])).hexdigest()
                if first := await self._store.record(_RECEIPTS, receipt):
                    return msgspec.json.decode(first, type=UploadedFile)
            # The first hold lets a sweep find whatever a crash leaves half written.
            await self._hold(key, self._now_ms() + UPLOAD_LIFETIME_MS)
            async with aclosing(counted_chunks()) as chunks:
                await self._blobs.put(key, chunks)
            file = StoredFile(
                key,
                name,
                size_bytes,
                caller.user,
                self._now_ms() + UPLOAD_LIFETIME_MS,
                receipt,
                caller.impersonator,
            )
            await self._hold(key, file.expires_at_ms)
            await self._store.put_record(_UPLOADS, key, msgspec.json.encode(file))
            if receipt is None:
                return file.store_value
            reply = msgspec.json.encode(file.store_value)
            first = await self._store.put_record(_RECEIPTS, receipt, reply, replace=False)
            return msgspec.json.decode(first, type=UploadedFile)

    def check_size(self, size_bytes: int) -> None:
        if size_bytes > self._limits.upload_bytes:
            raise TooLarge(
                f"The file is over the limit of {self._limits.upload_bytes:,} bytes (limits.upload_bytes)."
            )

    async def claim(
        self,
        declarations: Mapping[str, VariableDefinition],
        given: Any,
        caller: Caller,
        secrets: Sealer | None = None,
    ) -> Any:
        """A person's input, with each upload checked and its name and type filled in.

        The files that the family's `keeper` already has are not new, so anyone may name them again.
        """
        if not isinstance(given, Mapping) or all(each.type != "file" for each in declarations.values()):
            return given
        uploads = {}
        for key, input_name in upload_keys(declarations, given, self._vault.files_url).items():
            if secrets is not None and secrets.file(key):
                continue
            with store_needed():
                file = await self._find(key)
                # Someone else's key gets the same answer as a key that never was.
                if file is None or file.owner != caller.user or not await self._usable(file):
                    raise VariableError(
                        f"{input_name!r}: unknown upload key. An upload is its uploader's own, and expires "
                        "after an hour unless an instance refers to it."
                    )
            uploads[key] = file.store_value
        return describe_uploads(declarations, given, self._vault.files_url, uploads) if uploads else given

    async def _usable(self, file: StoredFile) -> bool:
        if self._now_ms() <= file.expires_at_ms:
            return True
        await self._hold(file.key, self._now_ms())
        return bool(await self._store.kept_uploads([file.key]))

    async def _hold(self, key: str, used_until_ms: int) -> None:
        await self._store.put_record(_HOLDS, f"{key}.{used_until_ms + COMMIT_GRACE_MS}", b"")

    async def release(self, keys: Iterable[str]) -> None:
        """Have a later sweep delete these files, unless a family still keeps them then."""
        with store_needed():
            for key in keys:
                await self._hold(key, self._now_ms())

    async def _find(self, key: str) -> StoredFile | None:
        record = await self._store.record(_UPLOADS, key) if is_upload_key(key) else None
        return None if record is None else msgspec.json.decode(record, type=StoredFile)

    async def find(self, key_or_link: str) -> StoredFile:
        """A link must be signed and fresh. A bare key is trusted, so it must not come from a user."""
        key = key_in_link(key_or_link)
        if key is not None:
            self._vault.check_signature(key, parse_qs(urlsplit(key_or_link).query).get("signature", [""])[0])
        with store_needed():
            file = await self._find(key or key_or_link)
        if file is None:
            raise NotFound(
                "There is no such file. It may have expired, or its instance may have been pruned."
            )
        return file

    async def read(self, key_or_link: str) -> bytes:
        file = await self.find(key_or_link)
        return await self._read(file, 0, file.size_bytes)

    async def chunks(self, file: StoredFile, start: int, stop: int) -> AsyncIterator[bytes]:
        for offset in range(start, stop, CHUNK_BYTES):
            yield await self._read(file, offset, min(CHUNK_BYTES, stop - offset))

    async def _read(self, file: StoredFile, offset: int, length: int) -> bytes:
        with store_needed():
            content = await self._blobs.read(file.key, offset, length)
        if content is None or len(content) < length:
            raise NotFound(f"The bytes of {file.name!r} are missing from the data folder, or cut short.")
        return content

    async def sweep(self, *, everything: bool = False) -> int:
        """Delete the files whose holds have run out and that no family keeps. Returns how many.

        With no recent upload this is one empty query. After a prune, ask for `everything`.
        """
        with store_needed():
            now_ms = self._now_ms()
            ended = [hold for hold in await self._holds() if hold[1] < now_ms]
            candidates = {key for key, _ in ended}
            if everything:
                candidates.update(await self._store.records(_UPLOADS))
            if not candidates:
                return 0
            candidates.difference_update(await self._store.kept_uploads(sorted(candidates)))
            candidates.difference_update(key for key, until_ms in await self._holds() if until_ms >= now_ms)
            for key in sorted(candidates):
                await self._delete(key)
            for key, until_ms in ended:
                await self._store.delete_record(_HOLDS, f"{key}.{until_ms}")
            return len(candidates)

    async def _holds(self) -> list[tuple[str, int]]:
        names = (name.partition(".") for name in await self._store.records(_HOLDS))
        return [(key, int(until_ms)) for key, _, until_ms in names]

    async def _delete(self, key: str) -> None:
        try:
            file = await self._find(key)
        except (msgspec.DecodeError, UnicodeError):
            file = None  # Nobody wants the file, and its damaged record must not stop every later sweep.
        if file is not None and file.receipt is not None:
            first = await self._store.record(_RECEIPTS, file.receipt)
            if first == msgspec.json.encode(file.store_value):
                await self._store.delete_record(_RECEIPTS, file.receipt)
        await self._blobs.delete(key)
        await self._store.delete_record(_UPLOADS, key)
