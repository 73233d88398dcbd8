"""One family's passwords and uploads, and the three forms of any value that may contain them.

    runtime   "Bearer hunter22"                    what an activity sees           `unseal`
    stored    "Bearer ⟦TAG:text:CIPHERTEXT⟧"       what the log holds              `seal`
    shown     "Bearer ********"                    what events and replies carry   `mask`

TAG is random, belongs to the family and is never shown, so nobody can type a token: an imitation is just
text. A signed link becomes a token too, and is signed afresh when it is read. The keeper writes what it
learns as encrypted notes, which the family stores, so it forgets nothing over a restart.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from trioflow.variables.files import UploadedFile
from trioflow.variables.spelling import Span, Spellings, merged
from trioflow.variables.values import VariableError
from trioflow.variables.vault import FILES_PATH, SIGNATURE, UPLOAD_KEY, Vault

MASK = "********"
MIN_SOUGHT_LENGTH = 6
"""Masking a shorter password inside other text would give it away."""
MAX_SECRETS = 20_000

_NOTES = b"notes"
_SIGNED = re.compile(rf"files(?:\\?/|%2[Ff])({UPLOAD_KEY})(?:\?|%3[Ff])signature(?:=|%3[Dd])({SIGNATURE})")
_TOKEN = re.compile(r"⟦([0-9a-f]{24}):(text|number|link|signature):([A-Za-z0-9_=-]+)⟧")
_LAST_WORD = re.compile(r"[!-~]*")
_LONGEST_LINK = 1024


class Keeper:
    def __init__(self, vault: Vault, known: Sequence[str] = ()) -> None:
        self.vault = vault
        self.guarding = False
        """Whether it knows a secret or a file. Until then every value is the same in all three forms."""
        self._tag = ""
        self._noted: set[str] = set()
        self._short: set[str] = set()
        self._sought: dict[str, Spellings] = {}
        self._files: dict[str, UploadedFile] = {}
        self._new_notes: list[str] = []
        self._new_uploads: list[str] = []
        for note in known:
            self._tag, content = msgspec.json.decode(vault.decrypt(note, _NOTES))
            self.guarding = True
            if type(content) is str:
                self.watch(content)
                self._noted.add(content)
            elif content is not None:
                self._files[content["key"]] = content

    def take_secrets(self) -> list[str]:
        """The notes written since the last call. Store them with whatever was sealed meanwhile."""
        notes, self._new_notes = self._new_notes, []
        return notes

    def unsaved_secrets(self) -> list[str]:
        return list(self._new_notes)

    def take_uploads(self) -> list[str]:
        """The keys of the uploads first referred to since the last call."""
        keys, self._new_uploads = self._new_uploads, []
        return keys

    def watch(self, value: Any) -> None:
        """Treat all text in the value as secret. It is stored, encrypted, only once something contains it."""
        if isinstance(value, dict | list | tuple):
            for member in value.values() if isinstance(value, dict) else value:
                self.watch(member)
        elif isinstance(value, str) and value and value not in self._sought and value not in self._short:
            if len(self._sought) + len(self._short) >= MAX_SECRETS:
                raise VariableError(f"an instance and its children can hold {MAX_SECRETS:,} secrets at most")
            self.guarding = True
            if len(value) < MIN_SOUGHT_LENGTH:
                self._short.add(value)
            else:
                self._sought[value] = Spellings(value)

    def keep_password(self, text: str) -> None:
        if text and text not in self._noted:
            self.watch(text)
            self._noted.add(text)
            self._note(text)

    def keep_file(self, file: UploadedFile) -> None:
        if file["key"] not in self._files:
            self._files[file["key"]] = file.copy()
            self._new_uploads.append(file["key"])
            self._note(file)

    def file(self, key: str) -> UploadedFile | None:
        return self._files.get(key)

    def _note(self, content: str | UploadedFile | None) -> None:
        self.guarding = True
        self._tag = self._tag or self.vault.random_bytes(12).hex()
        self._new_notes.append(self.vault.encrypt(msgspec.json.encode([self._tag, content]), _NOTES))

    def pair(self, shown: Any, runtime: Any) -> dict[str, Any]:
        """The stored form of a form's file or password: `mask` gives `shown`, and `unseal` `runtime`."""
        if not self._tag:
            self._note(None)
        return {self._tag: [shown, self.seal(runtime)]}

    def seal(self, value: Any) -> Any:
        """Sealing twice is the same as sealing once."""
        return self._walk(value, self._seal_scalar, None) if self.guarding else value

    def unseal(self, value: Any) -> Any:
        return self._walk(value, self._unseal_scalar, 1) if self._tag else value

    def mask(self, value: Any) -> Any:
        """Of the stored or the runtime form. A link is shown as its path, which no restart changes."""
        return self._walk(value, self._mask_scalar, 0) if self.guarding else value

    def preview(self, value: Any) -> Any:
        """As `mask`, with fresh links and a `url` on each uploaded file. For a reply, never for the store."""
        if not self._files:
            return self.mask(value)
        return self._with_urls(self._walk(value, self._preview_scalar, 0))

    def stream_masker(self) -> "StreamMasker":
        return StreamMasker(self)

    def _walk(self, value: Any, convert: Callable[[Any, bool], Any], side: int | None) -> Any:
        """Convert each key and scalar, and take that `side` of each pair. What is unchanged is not copied."""
        if isinstance(value, dict):
            if self._tag and self._tag in value:
                return value if side is None else self._walk(value[self._tag][side], convert, side)
            # A password that happens to be "secret" must not change the shape of its own store value.
            fixed_keys = value.keys() == {"value", "secret"}
            entries = {
                key if fixed_keys or type(key) is not str else convert(key, False): self._walk(
                    member, convert, side
                )
                for key, member in value.items()
            }
            unchanged = all(key in entries and entries[key] is member for key, member in value.items())
            return value if unchanged else entries
        if isinstance(value, list | tuple):
            members = [self._walk(member, convert, side) for member in value]
            return value if all(new is old for new, old in zip(members, value, strict=True)) else members
        return convert(value, True) if isinstance(value, str) or type(value) in (int, float) else value

    def _seal_scalar(self, value: str | float, whole: bool) -> Any:
        if isinstance(value, str):
            return self._hide(value, whole, self._seal_text, remember=True)
        return (
            self._seal_text(repr(value), "number") if self._spans(repr(value), True, remember=True) else value
        )

    def _mask_scalar(self, value: str | float, whole: bool) -> Any:
        return self._show(value, whole, lambda kind, key: FILES_PATH + key if kind == "link" else "")

    def _preview_scalar(self, value: str | float, whole: bool) -> Any:
        return self._show(value, whole, self._open)

    def _show(self, value: str | float, whole: bool, show_link: Callable[[str, str], str]) -> Any:
        if not isinstance(value, str):
            return MASK if self._spans(repr(value), True) else value
        sealed = self._hide(value, whole, lambda _: MASK)
        return self._replace_tokens(
            sealed, lambda kind, body: MASK if kind in ("text", "number") else show_link(kind, body)
        )

    def _unseal_scalar(self, value: str | float, whole: bool) -> Any:
        if not isinstance(value, str):
            return value
        text = self._replace_tokens(value, self._open)
        is_number = value.startswith(f"⟦{self._tag}:number:") and _TOKEN.fullmatch(value)
        return msgspec.json.decode(text) if is_number else text

    def _token(self, kind: str, body: str) -> str:
        return f"⟦{self._tag}:{kind}:{body}⟧"

    def _seal_text(self, text: str, kind: str = "text") -> str:
        return self._token(kind, self.vault.encrypt(text.encode(), self._tag.encode(), repeatable=True))

    def _open(self, kind: str, body: str) -> str:
        if kind == "link":
            return self.vault.link(body)
        if kind == "signature":
            return self.vault.signature(body)
        return self.vault.decrypt(body, self._tag.encode()).decode()

    def _replace_tokens(self, text: str, replace: Callable[[str, str], str]) -> str:
        if not self._tag or self._tag not in text:
            return text
        return _TOKEN.sub(
            lambda token: replace(token[2], token[3]) if token[1] == self._tag else token[0], text
        )

    def _hide(
        self, text: str, whole: bool, hide_secret: Callable[[str], str], *, remember: bool = False
    ) -> str:
        if self._files and "signature" in text:
            text = _splice(text, [(span, self._token(kind, key)) for span, kind, key in self._links(text)])
        spans = self._spans(text, whole, remember=remember)
        return _splice(text, [(span, hide_secret(text[span[0] : span[1]])) for span in spans])

    def _links(self, text: str) -> list[tuple[Span, str, str]]:
        """Each signed link to one of the family's files. Of an encoded link, only the signature."""
        links = []
        for match in _SIGNED.finditer(text):
            if match[1] not in self._files:
                continue
            link = f"{self.vault.files_url}{match[1]}?signature={match[2]}"
            if text.endswith(link, 0, match.end()):
                links.append(((match.end() - len(link), match.end()), "link", match[1]))
            else:
                links.append((match.span(2), "signature", match[1]))
        return links

    def _spans(self, text: str, whole: bool, *, remember: bool = False) -> list[Span]:
        """Where the text spells a secret, outside its tokens."""
        found = {text: [(0, len(text))]} if whole and text in self._short else {}
        if self._sought:
            visible = self._replace_tokens(text, lambda kind, body: "\uffff" * len(self._token(kind, body)))
            for secret, spellings in self._sought.items():
                if spellings.landmark in visible and (spans := spellings.spans(visible)):
                    found[secret] = spans
        if remember:
            for secret in found:
                self.keep_password(secret)
        return merged([span for spans in found.values() for span in spans]) if found else []

    def _with_urls(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._with_urls(member) for member in value]
        if not isinstance(value, dict):
            return value
        if value.keys() >= {"key", "name", "type"} and str(value["key"]) in self._files:
            return {**value, "url": self.vault.link(value["key"])}
        return {key: self._with_urls(member) for key, member in value.items()}

    def settled_length(self, text: str, *, from_start: bool) -> int:
        """How much of an unfinished text can be masked now, whatever follows it."""
        if from_start and any(secret.startswith(text) for secret in self._short):
            return 0
        length = min((each.unfinished_from(text) for each in self._sought.values()), default=len(text))
        spans = self._spans(text, False)
        if self._files:
            last_word = _LAST_WORD.match(text[: -_LONGEST_LINK - 1 : -1])
            length = min(length, len(text) - (last_word.end() if last_word else 0))
            spans = merged(spans + [match.span() for match in _SIGNED.finditer(text)])
        return next((start for start, end in spans if start < length < end), length)

    def mask_part(self, text: str) -> str:
        """Mask text that is part of a longer one."""
        return str(self._mask_scalar(text, False))


def _splice(text: str, replacements: list[tuple[Span, str]]) -> str:
    if not replacements:
        return text
    parts: list[str] = []
    position = 0
    for (start, end), replacement in replacements:
        parts += (text[position:start], replacement)
        position = end
    return "".join(parts) + text[position:]


class StreamMasker:
    """Masks text that arrives in pieces, holding back only an ending that may turn out to be a secret."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._held = ""
        self._from_start = True

    def feed(self, piece: str) -> str:
        """What can be shown now, which may be nothing."""
        if not self._keeper.guarding:
            return piece
        text = self._held + piece
        length = self._keeper.settled_length(text, from_start=self._from_start)
        self._held = text[length:]
        self._from_start = self._from_start and length == 0
        return self._keeper.mask_part(text[:length])

    def flush(self) -> str:
        """The rest, once the text has ended."""
        held, self._held = self._held, ""
        return str(self._keeper.mask(held)) if self._from_start else self._keeper.mask_part(held)
