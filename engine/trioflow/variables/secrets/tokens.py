"""What stands for a secret in a stored text: `⟦TAG:KIND:BODY⟧`.

TAG is random, belongs to the family and is never shown, so nobody can type a token: an imitation is just
text. A signed link becomes a token too, and is signed afresh when it is read.
"""

import re
from collections.abc import Callable

from trioflow.variables.secrets.spelling import Span
from trioflow.variables.secrets.vault import Vault

HIDDEN = ("text", "number", "whole")
"""A `whole` token hides all of the text that it is in."""
QUOTED = ("quote", "quotednumber")
LINKS = ("link", "signature")

_TOKEN = re.compile(rf"⟦([0-9a-f]{{24}}):({'|'.join(HIDDEN + QUOTED + LINKS)}):([A-Za-z0-9_=-]+)⟧")
_BLANK = "\uffff"


class Tokens:
    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self.tag = ""
        """Empty until the family needs one."""

    def write(self, kind: str, body: str) -> str:
        return f"⟦{self.tag}:{kind}:{body}⟧"

    def encrypt(self, kind: str, text: str) -> str:
        content = text.encode(errors="surrogatepass")
        return self.write(kind, self._vault.encrypt(content, self.tag.encode(), repeatable=True))

    def open(self, kind: str, body: str) -> str:
        if kind == "link":
            return self._vault.link(body)
        if kind == "signature":
            return self._vault.signature(body)
        return self._vault.decrypt(body, self.tag.encode()).decode(errors="surrogatepass")

    def replace(self, text: str, replace: Callable[[str, str], str]) -> str:
        """`replace` gets each token's kind and body."""
        if not self.tag or self.tag not in text:
            return text
        return _TOKEN.sub(
            lambda token: replace(token[2], token[3]) if token[1] == self.tag else token[0], text
        )

    def blanked(self, text: str) -> str:
        """Nothing can be found in its tokens, and positions stay as they are."""
        return self.replace(text, lambda kind, body: _BLANK * len(self.write(kind, body)))

    def spans_between(self, text: str) -> list[Span]:
        return [part.span() for part in re.finditer(f"[^{_BLANK}]+", self.blanked(text))]

    def is_token(self, text: str, kind: str) -> bool:
        return text.startswith(f"⟦{self.tag}:{kind}:") and _TOKEN.fullmatch(text) is not None

    def hides_any(self, text: str) -> bool:
        return any(token[2] in HIDDEN for token in _TOKEN.finditer(text))

    def hides_whole(self, text: str) -> bool:
        return bool(self.tag) and f"⟦{self.tag}:whole:" in text


def splice(text: str, replacements: list[tuple[Span, str]]) -> str:
    if not replacements:
        return text
    parts: list[str] = []
    position = 0
    for (start, end), replacement in replacements:
        parts += (text[position:start], replacement)
        position = end
    return "".join(parts) + text[position:]
