"""Access tokens. The store holds only their hashes, so every node honours a revocation at once."""

import hashlib
import secrets
from collections.abc import Sequence
from pathlib import Path

import msgspec

from trioflow.core.state.callers import ADMIN, Caller
from trioflow.errors import InvalidInput, NotFound, Unavailable
from trioflow.runtime.seams import wall_clock_ms
from trioflow.runtime.services.lookup import store_needed
from trioflow.store.blobs import finish_copy, unfinished_copy
from trioflow.store.interface import Store, StoreError
from trioflow_server.http.problems import Unauthenticated

ADMIN_TOKEN_FILE_NAME = "admin.token"
MAX_NAME_CHARS = 200
_TOKENS = "token"
_ID_CHARS = 12


class Token(msgspec.Struct):
    digest: str
    user: str
    roles: tuple[str, ...]
    created_at_ms: int
    expires_at_ms: int | None = None
    revoked: bool = False

    @property
    def id(self) -> str:
        return self.digest[:_ID_CHARS]

    @property
    def caller(self) -> Caller:
        return Caller(self.user, self.roles)

    @property
    def state(self) -> str:
        if self.revoked:
            return "revoked"
        expired = self.expires_at_ms is not None and self.expires_at_ms <= wall_clock_ms()
        return "expired" if expired else "active"


_decoder = msgspec.json.Decoder(Token)


def _read(digest: str, record: bytes) -> Token:
    """One whose record is damaged counts as revoked, and troubles no other."""
    try:
        return _decoder.decode(record)
    except (msgspec.DecodeError, UnicodeError):
        return Token(digest, "(damaged record)", (), 0, revoked=True)


def named_caller(user: str, roles: Sequence[str]) -> Caller:
    """Roles may also be given with commas between them."""
    split = tuple(filter(None, (role.strip() for each in roles for role in each.split(","))))
    for name in (user.strip(), *split):
        if not 0 < len(name) <= MAX_NAME_CHARS or not name.isprintable() or name.startswith("role:"):
            raise InvalidInput(
                f"{name!r:.100} cannot name a user or a role. A name has 1 to {MAX_NAME_CHARS} printable "
                "characters, and does not start with `role:`."
            )
    return Caller(user.strip(), split)


def _new_secret() -> str:
    return f"tf_{secrets.token_urlsafe(32)}"


def _digest(secret: str) -> str:
    # A secret is 256 random bits, so a fast hash with no salt gives nothing away.
    return hashlib.sha256(secret.encode()).hexdigest()


class Tokens:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def create(self, caller: Caller, lifetime_ms: int | None = None) -> str:
        """Returns the secret, which cannot be had again."""
        secret, now_ms = _new_secret(), wall_clock_ms()
        expires_at_ms = None if lifetime_ms is None else now_ms + lifetime_ms
        await self._put(Token(_digest(secret), caller.user, caller.roles, now_ms, expires_at_ms))
        return secret

    async def create_first(self, path: Path) -> bool:
        """Write an admin's token to `path`, unless the store has ever had a token."""
        if await self.all():
            return False
        secret = _new_secret()
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The file comes first, so that a crash cannot leave a token that nobody knows.
            with unfinished_copy(path) as file:
                file.write(f"{secret}\n".encode())
                finish_copy(file, path)
        except OSError as error:
            raise InvalidInput(f"Cannot write the first admin token to {path}: {error.strerror}.") from None
        await self._put(Token(_digest(secret), ADMIN.user, ADMIN.roles, wall_clock_ms()))
        return True

    async def check(self, secret: str) -> Token:
        return await self.check_again(_digest(secret.strip()))

    async def check_again(self, digest: str) -> Token:
        try:
            record = await self._store.record(_TOKENS, digest)
        except StoreError:
            # The store's own words can name its address, and this caller is not yet known.
            raise Unavailable("The store does not answer, so the token cannot be checked.") from None
        if record is None:
            raise Unauthenticated("This token is not known here.", code="invalid_token")
        if (token := _read(digest, record)).state != "active":
            raise Unauthenticated(f"This token is {token.state}.", code="invalid_token")
        return token

    async def all(self) -> list[Token]:
        with store_needed():
            records = await self._store.records(_TOKENS)
        return sorted(map(_read, records, records.values()), key=lambda token: token.created_at_ms)

    async def revoke(self, id_or_secret: str) -> Token:
        for token in await self.all():
            if token.id == id_or_secret or token.digest == _digest(id_or_secret):
                token.revoked = True
                await self._put(token)
                return token
        raise NotFound("There is no such token. `trioflow token list` shows their ids.")

    async def _put(self, token: Token) -> None:
        with store_needed():
            await self._store.put_record(_TOKENS, token.digest, msgspec.json.encode(token))
