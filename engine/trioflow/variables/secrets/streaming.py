"""Masking text that arrives in pieces."""

from trioflow.variables.secrets.authors import Author
from trioflow.variables.secrets.sealing import MASK, Sealer


class StreamMasker:
    """It holds back only an ending that may turn out to be a secret.

    A short password hides all the text around it. What is sent cannot be taken back, so the rest is dropped.
    """

    def __init__(self, secrets: Sealer, author: Author | None = None) -> None:
        self._secrets = secrets
        self._author = author or Author()
        self._held = ""
        self._from_start = True
        self._is_muted = False

    def feed(self, piece: str) -> str:
        """What can be passed on now, which may be nothing."""
        if not self._secrets.guarding:
            return piece
        if self._is_muted:
            return ""
        text = self._held + piece
        length = self._secrets.settled_length(text, self._author, from_start=self._from_start)
        self._held = text[length:]
        self._from_start = self._from_start and length == 0
        if self._secrets.holds_short(text[:length], self._author):
            self._is_muted, self._held = True, ""
            return MASK
        return self._secrets.redact_text(text[:length], False, self._author)

    def flush(self) -> str:
        """The rest, once the text has ended."""
        held, self._held = self._held, ""
        if self._secrets.holds_short(held, self._author):
            return MASK
        return self._secrets.redact_text(held, self._from_start, self._author)
