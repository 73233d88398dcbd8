"""One request to a webhook's URL, in the form and with the signature of Standard Webhooks."""

import base64
import os
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec
import trio

from trioflow.activities.http.client import HttpClient
from trioflow.activities.http.request import HttpError, HttpRequest
from trioflow.errors import InvalidInput
from trioflow.events.encoding import head
from trioflow.runtime.settings import WebhookSettings
from trioflow.store.interface import OutboxRow

_SECRET_PREFIX = "whsec_"
_SECRET_BYTES = range(24, 65)
_GONE = 410
_OVERLOADED = (429, 502, 503, 504)


class Failure(NamedTuple):
    reason: str
    """It quotes neither the URL nor the reply, since either may hold a credential."""
    is_general: bool = False
    """The receiver is down or overloaded, and would fail other events too."""
    is_final: bool = False
    retry_after_seconds: float = 0


class Receiver:
    def __init__(self, settings: WebhookSettings) -> None:
        """Raises `InvalidInput` unless the environment holds a usable secret."""
        from standardwebhooks import Webhook

        self.settings = settings
        self._signers = [Webhook(key) for key in _read_keys(settings)]
        self._http = HttpClient()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def post(self, row: OutboxRow, now_ms: int) -> Failure | None:
        body, seconds = _payload(row), now_ms // 1000
        signed_at = datetime.fromtimestamp(seconds, UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": row.id,
            "webhook-timestamp": str(seconds),
            "webhook-signature": " ".join(
                each.sign(row.id, signed_at, body.decode()) for each in self._signers
            ),
        }
        try:
            with trio.fail_after(self.settings.timeout_seconds):
                reply = await self._http.status_of(HttpRequest("POST", self.settings.url, headers, body))
        except trio.TooSlowError:
            return Failure(f"no reply within {self.settings.timeout_seconds:g} s", is_general=True)
        except HttpError as error:
            return Failure(str(error), is_general=True)
        if 200 <= (status := reply.status) < 300:
            return None
        reason = f"status {status}" + (", a redirect that is not followed" if 300 <= status < 400 else "")
        return Failure(reason, status in _OVERLOADED, status == _GONE, reply.retry_after_seconds)


def _payload(row: OutboxRow) -> bytes:
    happened = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=row.at_ms)
    return msgspec.json.encode(
        {"type": head(row.event)[0].decode(), "timestamp": happened, "data": msgspec.Raw(row.event)}
    )


def _read_keys(settings: WebhookSettings) -> list[bytes]:
    """Several secrets each sign every request, so that a receiver can change over from one to another."""
    place = f"The secret of the webhook {settings.key}, in the environment variable {settings.secret_env},"
    advice = f'To make one: echo "{_SECRET_PREFIX}$(openssl rand -base64 32)"'
    if not (secrets := os.environ.get(settings.secret_env, "").replace(",", " ").split()):
        raise InvalidInput(f"{place} is not set. {advice}")
    keys = []
    for secret in secrets:
        text = secret.removeprefix(_SECRET_PREFIX)
        try:
            keys.append(key := base64.b64decode(text + "=" * (-len(text) % 4), validate=True))
        except ValueError:
            raise InvalidInput(f"{place} is not {_SECRET_PREFIX} followed by base64. {advice}") from None
        if len(key) not in _SECRET_BYTES:
            raise InvalidInput(f"{place} has {len(key)} bytes, and must have 24 to 64. {advice}")
    return keys
