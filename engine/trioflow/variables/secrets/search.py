"""The secrets that a family knows, and where a text holds them."""

from collections.abc import Iterable

from trioflow.variables.secrets.spelling import Span, Spellings, in_base64, in_quotes, merged, unwrapped
from trioflow.variables.values import VariableError

MIN_SOUGHT_LENGTH = 6
"""A shorter password is in much text by chance, and a mask in its place would give it away."""
MAX_SECRETS = 20_000
MIN_FRAGMENT_LENGTH = 10

_FEW_LANDMARKS = 200
_ENDING_LENGTH = 6


def is_short(secret: str) -> bool:
    return len(secret) < MIN_SOUGHT_LENGTH


class Secrets:
    def __init__(self) -> None:
        self.short: set[str] = set()
        self.long: list[str] = []
        self._forms: dict[str, list[Spellings]] = {}
        self._by_landmark: dict[str, list[str]] = {}
        self._by_ending: dict[str, list[str]] = {}
        self._ending_lengths: set[int] = set()

    @property
    def count(self) -> int:
        return len(self._forms)

    def __contains__(self, text: str) -> bool:
        return text in self._forms

    def add(self, secret: str) -> None:
        if len(self._forms) >= MAX_SECRETS:
            raise VariableError(f"an instance and its children can hold {MAX_SECRETS:,} secrets at most")
        (self.short.add if is_short(secret) else self.long.append)(secret)
        self._forms[secret] = [Spellings(secret), *in_base64(secret), *in_quotes(secret)]
        for landmark in dict.fromkeys(form.landmark for form in self._forms[secret]):
            if landmark not in self._by_landmark:
                self._by_ending.setdefault(ending := landmark[-_ENDING_LENGTH:], []).append(landmark)
                self._ending_lengths.add(len(ending))
            self._by_landmark.setdefault(landmark, []).append(secret)

    def suspects(self, text: str) -> list[str]:
        """Those that the text might hold. Among many, the time follows the text and not their number."""
        text += unwrapped(text)
        landmarks: Iterable[str] = self._by_landmark
        if len(self._by_landmark) > _FEW_LANDMARKS:
            parts = {text[at : at + size] for size in self._ending_lengths for at in range(len(text) + 1)}
            landmarks = [
                each for part in sorted(parts & self._by_ending.keys()) for each in self._by_ending[part]
            ]
        if not any(map(text.__contains__, landmarks)):
            return []
        return list(
            {secret: None for each in landmarks if each in text for secret in self._by_landmark[each]}
        )

    def spans(self, secret: str, text: str, *, encoded: bool = True) -> list[Span]:
        """With `encoded`, also where the text has it in base64, or with its quotation marks doubled."""
        forms = self._forms[secret] if encoded else self._forms[secret][:1]
        return [span for form in forms for span in form.spans(text)]

    def within(self, text: str) -> list[str]:
        return [secret for secret in self.suspects(text) if secret == text or self.spans(secret, text)]

    def unfinished_from(self, secrets: Iterable[str], text: str) -> int:
        """Where the text's end starts to look like one of these. Its length, if it does not."""
        return min(
            [len(text), *[form.unfinished_from(text) for each in secrets for form in self._forms[each]]]
        )


def fragments(secrets: Iterable[str], text: str) -> list[Span]:
    """Where a short text holds a part of one of the secrets."""
    size = MIN_FRAGMENT_LENGTH
    parts = {secret[at : at + size] for secret in secrets for at in range(len(secret) - size + 1)}
    return merged(
        [(at, at + size) for at in range(len(text)) if text[at : at + size] in parts] if parts else []
    )
