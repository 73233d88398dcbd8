"""Finding the secret keys, and making sure that they are the ones a store was written with.

Keys come from TRIOFLOW_SECRET_KEY or else from `secret.key` in the data folder, newest first. The store
records a fingerprint of each key that has encrypted for it. An engine that lacks one of them refuses to
start, before it could fail a run or mix two keys' data.
"""

import base64
import hmac
import os
import re
import secrets
from collections.abc import Sequence
from pathlib import Path

from trioflow.errors import InvalidInput, NotFound
from trioflow.store.blobs import finish_copy, unfinished_copy
from trioflow.store.interface import Store
from trioflow.variables import KEY_BYTES

KEY_VARIABLE = "TRIOFLOW_SECRET_KEY"
KEY_FILE_NAME = "secret.key"

_RECORDS = "secret-key"
_KEY_TEXT = re.compile(r"[A-Za-z0-9_-]{43}=?")


class SecretKeyError(InvalidInput):
    code = "secret_key"


def new_key_text() -> str:
    return base64.urlsafe_b64encode(secrets.token_bytes(KEY_BYTES)).decode()


def fingerprint(key: bytes) -> str:
    return hmac.digest(key, b"fingerprint", "sha256")[:6].hex()


async def load_keys(store: Store, data_folder: Path | None) -> list[bytes]:
    """The keys for a durable store, newest first."""
    keys = await find_keys(store, data_folder)
    await record_newest_key(store, keys)
    return keys


async def find_keys(store: Store, data_folder: Path | None) -> list[bytes]:
    """This leaves the store as it is. A key file is made only for a store that never had one."""
    keys, source = _given_keys(data_folder)
    used = await store.records(_RECORDS)
    if missing := sorted(used.keys() - map(fingerprint, keys)):
        problem = f"{source} does not hold it" if keys else f"{source} is missing"
        raise SecretKeyError(
            f"This store was written with the secret key whose fingerprint is {missing[0]}, but {problem}. "
            f"Restore the key, or set {KEY_VARIABLE} to it. Nothing was changed. If it is lost for good, "
            f"`trioflow key forget {missing[0]}` gives up the instances with passwords or files under it."
        )
    if not keys:
        if data_folder is None:
            raise SecretKeyError(
                f"Set {KEY_VARIABLE}, to the same value on every node. `trioflow key new` prints a key."
            )
        keys = _put_new_key_first(data_folder, [])
    return keys


async def record_newest_key(store: Store, keys: Sequence[bytes]) -> None:
    if await store.record(_RECORDS, fingerprint(keys[0])) is None:
        await store.put_record(_RECORDS, fingerprint(keys[0]), b"")


def rotate_key_file(data_folder: Path) -> list[bytes]:
    """Put a new key first in the key file. An engine takes it up when it next starts."""
    if KEY_VARIABLE in os.environ:
        raise SecretKeyError(
            f"The keys come from {KEY_VARIABLE}, which a command cannot change. Put a key from "
            "`trioflow key new` and a comma in front of its value, then restart."
        )
    keys, source = _given_keys(data_folder)
    if not keys:
        raise NotFound(f"There is no key to rotate: {source} is missing.")
    return _put_new_key_first(data_folder, keys)


async def forget_key(store: Store, key_fingerprint: str) -> None:
    used = await store.records(_RECORDS)
    if key_fingerprint not in used:
        known = ", ".join(sorted(used)) or "none"
        raise NotFound(f"This store has used no key with that fingerprint. It has used: {known}.")
    await store.delete_record(_RECORDS, key_fingerprint)


def _given_keys(data_folder: Path | None) -> tuple[list[bytes], str]:
    """The keys, and where they were looked for."""
    if KEY_VARIABLE in os.environ:
        return _parse(os.environ[KEY_VARIABLE], KEY_VARIABLE), KEY_VARIABLE
    if data_folder is None:
        return [], KEY_VARIABLE
    path = data_folder / KEY_FILE_NAME
    try:
        return _parse(path.read_text(encoding="utf-8-sig", errors="replace"), str(path)), str(path)
    except FileNotFoundError:
        return [], str(path)
    except OSError as error:
        raise SecretKeyError(f"Cannot read {path}: {error.strerror}.") from None


def _parse(text: str, source: str) -> list[bytes]:
    words = text.replace(",", " ").split()
    if not words or not all(map(_KEY_TEXT.fullmatch, words)):
        raise SecretKeyError(
            f"{source} must hold keys of {KEY_BYTES} bytes in URL-safe base64 (44 characters), newest first, "
            "parted by commas or lines. `trioflow key new` prints one."
        )
    return [base64.urlsafe_b64decode(word.rstrip("=") + "=") for word in words]


def _put_new_key_first(data_folder: Path, older: list[bytes]) -> list[bytes]:
    keys = [secrets.token_bytes(KEY_BYTES), *older]
    path = data_folder / KEY_FILE_NAME
    try:
        with unfinished_copy(path) as file:
            file.writelines(base64.urlsafe_b64encode(key) + b"\n" for key in keys)
            finish_copy(file, path)
    except OSError as error:
        raise SecretKeyError(f"Cannot write {path}: {error.strerror}.") from None
    return keys
