"""The engine's keys: they encrypt passwords and sign links to uploaded files.

The newest key encrypts and signs, and every key decrypts and verifies, so a rotation rewrites nothing.
"""

import base64
import hashlib
import hmac
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from trioflow.errors import Forbidden
from trioflow.variables.values import VariableError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM
    from itsdangerous import Signer

KEY_BYTES = 32
LINK_LIFETIME_MS = 3_600_000
FILES_PATH = "/v1/files/"
UPLOAD_KEY = r"[A-Za-z0-9_-]{1,128}"
SIGNATURE = r"[0-9]{1,12}\.[A-Za-z0-9_-]{43}"
"""The second at which the link expires, then an HMAC-SHA256 of the upload's key and that second."""

_NONCE_BYTES = 12


class Undecryptable(VariableError):
    """Its message quotes no data, so anyone may be shown it."""


class Vault:
    def __init__(
        self,
        keys: Sequence[bytes],
        *,
        public_url: str,
        now_ms: Callable[[], int],
        random_bytes: Callable[[int], bytes],
    ) -> None:
        self._keys = keys
        self.now_ms = now_ms
        self.public_url = public_url
        """It may be set later, since a server on port 0 learns its address only once it listens."""
        self.random_bytes = random_bytes

    @cached_property
    def _ciphers(self) -> "list[AESGCM]":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return [AESGCM(hmac.digest(key, b"encryption", "sha256")) for key in self._keys]

    @cached_property
    def _signer(self) -> "Signer":
        from itsdangerous import Signer

        oldest_first = list(reversed(self._keys))
        return Signer(oldest_first, salt="links", key_derivation="hmac", digest_method=hashlib.sha256)

    def encrypt(self, content: bytes, binding: bytes, *, repeatable: bool = False) -> str:
        """AES-GCM, as URL-safe text that decrypts only with the same `binding`.

        With `repeatable` the nonce comes from the content, so equal values stay equal when encrypted.
        """
        if repeatable:
            nonce_key = hmac.digest(self._keys[0], b"nonce" + binding, "sha256")
            nonce = hmac.digest(nonce_key, content, "sha256")[:_NONCE_BYTES]
        else:
            nonce = self.random_bytes(_NONCE_BYTES)
        return base64.urlsafe_b64encode(nonce + self._ciphers[0].encrypt(nonce, content, binding)).decode()

    def decrypt(self, ciphertext: str, binding: bytes) -> bytes:
        from cryptography.exceptions import InvalidTag

        for cipher in self._ciphers:
            try:
                raw = base64.urlsafe_b64decode(ciphertext)
                # The decoder forgives stray characters, which would let an altered text pass.
                if base64.urlsafe_b64encode(raw).decode() == ciphertext:
                    return cipher.decrypt(raw[:_NONCE_BYTES], raw[_NONCE_BYTES:], binding)
            except (InvalidTag, ValueError):
                continue
        raise Undecryptable(
            "the secret cannot be decrypted: it was altered, belongs elsewhere, or needs another secret key"
        )

    @property
    def files_url(self) -> str:
        return self.public_url.rstrip("/") + FILES_PATH

    def signature(self, upload_key: str) -> str:
        expires_at_s = (self.now_ms() + LINK_LIFETIME_MS) // 1000
        return self._signer.sign(f"{upload_key}.{expires_at_s}").decode().removeprefix(f"{upload_key}.")

    def link(self, upload_key: str) -> str:
        return f"{self.files_url}{upload_key}?signature={self.signature(upload_key)}"

    def check_signature(self, upload_key: str, signature: str) -> None:
        well_formed = re.fullmatch(UPLOAD_KEY, upload_key) and re.fullmatch(SIGNATURE, signature)
        if not well_formed or not self._signer.validate(f"{upload_key}.{signature}"):
            raise Forbidden("This link's signature is missing or wrong.", code="bad_signature")
        if int(signature.partition(".")[0]) * 1000 < self.now_ms():
            raise Forbidden(
                "This link has expired. Read the instance again for a fresh one.", code="link_expired"
            )
