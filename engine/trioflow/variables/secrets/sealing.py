"""One family's passwords and uploads, and the three forms of any value that may contain them.

    runtime   "Bearer hunter22"                    what an activity sees           `unseal`
    stored    "Bearer ⟦TAG:text:CIPHERTEXT⟧"       what the log holds              `seal`
    shown     "Bearer ********"                    what events and replies carry   `mask`

`tokens` has the stored form. The sealer writes what it learns as encrypted notes, which the family stores,
so it forgets nothing over a restart.

What is hidden also depends on a text's `Author`:

    "signed with 4821", by work that was given the short password 4821       hidden whole
    "is it hunter22?", by a person who did not give the password hunter22    stored encrypted, shown as it is

A mask in the second text would tell its author that the guess was right.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from trioflow.variables.files import UploadedFile
from trioflow.variables.secrets.authors import Author
from trioflow.variables.secrets.readings import Readings
from trioflow.variables.secrets.search import MIN_FRAGMENT_LENGTH, Secrets, fragments, is_short
from trioflow.variables.secrets.spelling import Span, merged
from trioflow.variables.secrets.tokens import HIDDEN, LINKS, QUOTED, Tokens, splice
from trioflow.variables.secrets.vault import FILES_PATH, SIGNATURE, UPLOAD_KEY, Vault

MASK = "********"

_NOTES = b"notes"
_SIGNED = re.compile(rf"files(?:\\?/|%2[Ff])({UPLOAD_KEY})(?:\?|%3[Ff])signature(?:=|%3[Dd])({SIGNATURE})")
_LAST_WORD = re.compile(r"[!-~]*")
_LONGEST_LINK = 1024
_ANYONE = ""
"""The giver of a password from format 1, which did not record one."""
_STORED, _SHOWN, _RUNTIME = None, 0, 1


class Sealer:
    def __init__(self, vault: Vault, known: Sequence[str] = ()) -> None:
        self.vault = vault
        self.guarding = False
        """Whether it knows a secret or a file. Until then every value is the same in all three forms."""
        self.author: Author | None = None
        """Set while a command is decided. With none, every secret of full length is hidden."""
        self._tokens = Tokens(vault)
        self._secrets = Secrets()
        self._givers: dict[str, set[str | None]] = {}
        """Of each secret that has a note. None stands for the flow or the embedding program."""
        self._files: dict[str, UploadedFile] = {}
        self._readings = Readings()
        self._new_notes: list[str] = []
        self._new_uploads: list[str] = []
        self.read_notes(known)

    def read_notes(self, notes: Sequence[str]) -> None:
        for note in notes:
            self._tokens.tag, content = msgspec.json.decode(self.vault.decrypt(note, _NOTES))
            self.guarding = True
            if type(content) is dict:
                self._files[content["key"]] = content  # type: ignore[assignment]
            elif content is not None:
                secret, giver = (content, _ANYONE) if type(content) is str else content
                self.watch(secret)
                self._givers.setdefault(secret, set()).add(giver)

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

    @contextmanager
    def written_by(self, author: Author | None) -> Iterator[None]:
        """The block must not await, since a family's jobs share its sealer."""
        earlier, self.author = self.author, author
        try:
            yield
        finally:
            self.author = earlier

    def evaluate_for(self, run: tuple[int, int]) -> None:
        """Make this run the author. It keeps what it has read if it already is."""
        if self.author is None or self.author.run != run:
            self.author = Author(run=run)

    def watch(self, value: Any) -> None:
        """Treat all text in the value as secret. It is stored, encrypted, only once something contains it."""
        for text in _texts_in(value):
            if text and text not in self._secrets:
                self._secrets.add(text)
                self.guarding = True

    def hand_out(self, value: Any) -> Any:
        """Note that the author reads this value, whose texts may be secrets that come from no token."""
        if self.author is not None and self.guarding:
            self.author.given.update(text for text in _texts_in(value) if text in self._secrets)
        return value

    def keep_password(self, text: str, *, is_new: bool = False) -> None:
        """The author reads or, if it `is_new`, gives this password."""
        if text:
            self.watch(text)
            self._remember(self.hand_out(text), self.author.person if is_new and self.author else None)

    def _remember(self, secret: str, giver: str | None = None) -> None:
        givers = self._givers.setdefault(secret, set())
        if not givers or (giver is not None and giver not in givers):
            givers.add(giver)
            self._note([secret, giver])

    def keep_file(self, file: UploadedFile) -> None:
        if file["key"] not in self._files:
            self._files[file["key"]] = file.copy()
            self._new_uploads.append(file["key"])
            self._note(file)

    def file(self, key: str) -> UploadedFile | None:
        return self._files.get(key)

    def upload_keys(self) -> list[str]:
        return list(self._files)

    def adopt(self, value: Any, source: "Sealer") -> Any:
        """Another family's stored value, as this family's. It learns the secrets and files that are in it."""

        def own_token(kind: str, body: str) -> str:
            if kind in LINKS:
                self.keep_file(source._files[body])
                return self._tokens.write(kind, body)
            text = source._tokens.open(kind, body)
            for secret in source._secrets.within(text):
                self.adopt_secret(secret, source)
            return self._encrypt(kind, text)

        def adopt(each: str | float, whole: bool) -> Any:
            return source._tokens.replace(each, own_token) if isinstance(each, str) else each

        return source._walk(value, adopt, _RUNTIME)

    def adopt_secret(self, secret: str, source: "Sealer") -> None:
        if secret:
            self.watch(secret)
            for giver in sorted(source._givers.get(secret) or {None}, key=str):
                self._remember(secret, giver)

    def _note(self, content: list[str | None] | UploadedFile | None) -> None:
        self.guarding = True
        self._tokens.tag = self._tokens.tag or self.vault.random_bytes(12).hex()
        self._new_notes.append(self.vault.encrypt(msgspec.json.encode([self._tokens.tag, content]), _NOTES))

    def pair(self, shown: Any, runtime: Any) -> dict[str, Any]:
        """The stored form of a form's file or password: `mask` gives `shown`, and `unseal` `runtime`."""
        if not self._tokens.tag:
            self._note(None)
        return {self._tokens.tag: [shown, self.seal(runtime)]}

    def seal(self, value: Any) -> Any:
        """Sealing twice is the same as sealing once."""
        if not self.guarding or self._is_clear(value, _STORED):
            return value
        return self._walk(value, self._seal_scalar, _STORED)

    def unseal(self, value: Any) -> Any:
        return self._walk(value, self._unseal_scalar, _RUNTIME) if self._tokens.tag else value

    def read(self, stored: Any) -> Any:
        """As `unseal`, at no cost the next time. Neither value may change, but a stored list may grow."""
        if not self._tokens.tag:
            return stored
        second = self.vault.now_ms() // 1000 if self._files else 0
        return self._readings.read(stored, self.author, second, self._unseal_for)

    def _unseal_for(self, reader: Author | None, stored: Any) -> Any:
        with self.written_by(reader):
            return self.unseal(stored)

    def unseal_without_signatures(self, value: Any) -> Any:
        """For comparing. Equal values stay equal, whenever and under whichever key they were sealed."""
        return self.unseal(self._walk(value, self._unsign_scalar, _RUNTIME) if self._files else value)

    def _unsign_scalar(self, value: str | float, whole: bool) -> Any:
        if not isinstance(value, str):
            return value
        return self._tokens.replace(
            value, lambda kind, body: body if kind in LINKS else self._tokens.write(kind, body)
        )

    def mask(self, value: Any, *, search: bool = True) -> Any:
        """Of the stored or the runtime form. A link is shown as its path, which no restart changes.

        Without `search`, only what was sealed is hidden, and not what has become a secret since.
        """
        if not self.guarding or self._is_clear(value, _SHOWN):
            return value
        return self._walk(value, lambda each, whole: self._show(each, whole, _path_of, search), _SHOWN)

    def mask_as_format_1(self, value: Any) -> Any:
        """What format 1 showed, and made idempotency keys from. It hides less, so it is only for a digest."""

        def show(stored: str | float, whole: bool) -> Any:
            value = self._unseal_scalar(stored, whole)
            text = self._seal_links(value) if isinstance(value, str) else repr(value)
            found = self._find(text, whole, encoded=False)
            if not isinstance(value, str):
                return MASK if found else value
            return self._tokens.replace(self._replace_secrets(text, found, None), _path_of)

        if not self.guarding:
            return value
        with self.written_by(None):
            return self._walk(value, show, _SHOWN)

    @property
    def preview_version(self) -> object:
        """While this stays equal, `preview` gives the same for the same value."""
        second = self.vault.now_ms() // 1000 if self._files else 0
        return self._tokens.tag, self._secrets.count, len(self._files), second

    def preview(self, value: Any) -> Any:
        """As `mask`, with fresh links and a `url` on each uploaded file. For a reply, never for the store."""
        if not self._files:
            return self.mask(value)
        return self._with_urls(
            self._walk(value, lambda each, whole: self._show(each, whole, self._tokens.open), _SHOWN)
        )

    def redact(self, value: Any, author: Author | None) -> Any:
        """Mask this author's secrets for good. The result is still a stored form, to be shown by `mask`."""

        def redact(each: str | float, whole: bool) -> Any:
            text = each if isinstance(each, str) else repr(each)
            redacted = self.redact_text(text, whole, author)
            return redacted if isinstance(each, str) or redacted == MASK else each

        return self._walk(value, redact, _SHOWN) if self.guarding else value

    def redact_text(self, text: str, whole: bool, author: Author | None) -> str:
        """`whole` is false for a part of a longer text."""
        if not self.guarding or self._is_clear(text, _SHOWN):
            return text
        hidden = self._hide(text, whole, author, for_good=True)
        if self._tokens.hides_whole(hidden):
            return MASK
        return self._tokens.replace(
            hidden,
            lambda kind, body: (
                self._tokens.write(kind, body) if kind in QUOTED else self._shown(kind, body, _path_of)
            ),
        )

    def abridge(self, text: str, max_chars: int) -> str:
        """A message, redacted and then cut.

        Python and many libraries shorten a value before they quote it, so parts of secrets are masked too.
        """
        if not self.guarding:
            return text if len(text) <= max_chars else text[:max_chars] + "…"
        shown = self._tokens.replace(self.redact_text(text, True, self.author), self._tokens.open)
        parts = fragments(self.author.given, shown[: max_chars + MIN_FRAGMENT_LENGTH]) if self.author else []
        cut = splice(shown[:max_chars], [(span, MASK) for span in parts if span[0] < max_chars])
        # Any secret that is left was a person's own text.
        cut = self._replace_secrets(cut, self._find(cut, True), "quote")
        return cut if len(shown) <= max_chars else cut + "…"

    def is_given(self, text: str) -> bool:
        """Whether the text holds a secret that the author has read."""
        return self.author is not None and not self.author.given.isdisjoint(self._secrets.within(text))

    def holds_short(self, text: str, author: Author | None) -> bool:
        """Whether the text holds a short password that its author knows."""
        if author is None or not self._secrets.short:
            return False
        visible = self._tokens.blanked(text)
        return any(
            is_short(secret) and self._knows(author, secret) and self._secrets.spans(secret, visible)
            for secret in self._secrets.suspects(visible)
        )

    def settled_length(self, text: str, author: Author, *, from_start: bool) -> int:
        """How much of an unfinished text can be masked now, whatever follows it."""
        secrets = self._secrets
        if from_start and any(secret.startswith(text) for secret in secrets.short):
            return 0
        short = author.given & secrets.short
        length = secrets.unfinished_from([*secrets.long, *short], text)
        if length == len(text) and not self._files:
            return length
        spans = _all_spans(self._find(text, False) | {each: secrets.spans(each, text) for each in short})
        if self._files:
            last_word = _LAST_WORD.match(text[: -_LONGEST_LINK - 1 : -1])
            length = min(length, len(text) - (last_word.end() if last_word else 0))
            spans = merged(spans + [match.span() for match in _SIGNED.finditer(text)])
        return next((start for start, end in spans if start < length < end), length)

    def _walk(self, value: Any, convert: Callable[[Any, bool], Any], side: int | None) -> Any:
        """Convert each key and scalar, and take that `side` of each pair. What is unchanged is not copied."""
        if isinstance(value, dict | list | tuple) and self._is_clear(value, side):
            return value
        if isinstance(value, dict):
            if self._tokens.tag and self._tokens.tag in value:
                return value if side is _STORED else self._walk(value[self._tokens.tag][side], convert, side)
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

    def _is_clear(self, value: Any, side: int | None) -> bool:
        """Most hold nothing to convert, and searching the JSON is far quicker than visiting each member."""
        if value is None or (type(value) in (dict, list) and not value):
            return True
        try:
            text = value if type(value) is str else msgspec.json.encode(value).decode()
        except (TypeError, ValueError):
            return False
        if self._tokens.tag and self._tokens.tag in text:
            return False
        return side == _RUNTIME or not ((self._files and "signature" in text) or self._secrets.suspects(text))

    def _seal_scalar(self, value: str | float, whole: bool) -> Any:
        text, author = value if isinstance(value, str) else repr(value), self.author
        sealed = self._hide(text, whole, author, for_good=False)
        if sealed != text:
            for secret in self._secrets.within(self._tokens.blanked(text)):
                if not is_short(secret) or secret == text or (author and self._knows(author, secret)):
                    self._remember(secret)
        if isinstance(value, str):
            return sealed
        if sealed == text:
            return value
        is_hidden = self._tokens.hides_any(sealed)
        return self._encrypt("number" if is_hidden else "quotednumber", text)

    def _show(
        self, value: str | float, whole: bool, show_link: Callable[[str, str], str], search: bool = True
    ) -> Any:
        if not isinstance(value, str):
            return MASK if search and self._find(repr(value), True) else value
        text = self._hide(value, whole, None, for_good=True) if search else value
        if self._tokens.hides_whole(text):
            return MASK
        shown = self._tokens.replace(text, lambda kind, body: self._shown(kind, body, show_link))
        return msgspec.json.decode(shown) if self._tokens.is_token(value, "quotednumber") else shown

    def _shown(self, kind: str, body: str, show_link: Callable[[str, str], str]) -> str:
        return MASK if kind in HIDDEN else (self._tokens.open if kind in QUOTED else show_link)(kind, body)

    def _unseal_scalar(self, value: str | float, whole: bool) -> Any:
        if not isinstance(value, str) or not self._tokens.tag or self._tokens.tag not in value:
            return value
        text = self._tokens.replace(value, self._read_token)
        is_number = self._tokens.is_token(value, "number") or self._tokens.is_token(value, "quotednumber")
        return msgspec.json.decode(text) if is_number else text

    def _read_token(self, kind: str, body: str) -> str:
        text = self._tokens.open(kind, body)
        if self.author is not None and kind not in LINKS:
            found = [text] if text in self._secrets else self._secrets.within(text)
            (self.author.quoted if kind in QUOTED else self.author.given).update(found)
        return text

    def _encrypt(self, kind: str, text: str) -> str:
        if not self._tokens.tag:
            self._note(None)
        return self._tokens.encrypt(kind, text)

    def _knows(self, author: Author, secret: str) -> bool:
        if secret in author.given:
            return True
        return author.person is not None and not self._givers.get(secret, set()).isdisjoint(
            (author.person, _ANYONE)
        )

    def _hide(self, text: str, whole: bool, author: Author | None, *, for_good: bool) -> str:
        """Each secret becomes a token, or `for_good` the mask. A person's own text always becomes a token."""
        text = self._seal_links(text)
        if not self._secrets.suspects(text):
            return text
        # An object's keys are its shape, so a short password that is merely inside one leaves it alone.
        if (whole or text in self._secrets) and self.holds_short(text, author):
            if for_good:
                return MASK
            parts = self._tokens.spans_between(text)
            return splice(
                text, [((start, end), self._encrypt("whole", text[start:end])) for start, end in parts]
            )
        found = self._find(text, whole)
        quoted = [
            secret
            for secret in found
            if author is not None
            and not self._knows(author, secret)
            and (author.person is not None or secret in author.quoted)
        ]
        text = self._replace_secrets(
            text, {each: found[each] for each in found if each not in quoted}, None if for_good else "text"
        )
        return self._replace_secrets(text, self._find(text, whole), "quote") if quoted else text

    def _replace_secrets(self, text: str, found: dict[str, list[Span]], kind: str | None) -> str:
        """With tokens of that `kind`, or else with the mask."""
        return splice(
            text,
            [(span, self._encrypt(kind, text[slice(*span)]) if kind else MASK) for span in _all_spans(found)],
        )

    def _seal_links(self, text: str) -> str:
        if not self._files or "signature" not in text:
            return text
        return splice(text, [(span, self._tokens.write(kind, key)) for span, kind, key in self._links(text)])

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

    def _find(self, text: str, whole: bool, *, encoded: bool = True) -> dict[str, list[Span]]:
        """Where the text spells each secret, outside its tokens. A short one must be the `whole` value."""
        found = {text: [(0, len(text))]} if whole and text in self._secrets.short else {}
        visible = self._tokens.blanked(text)
        for secret in self._secrets.suspects(visible):
            if not is_short(secret) and (spans := self._secrets.spans(secret, visible, encoded=encoded)):
                found[secret] = spans
        return found

    def _with_urls(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._with_urls(member) for member in value]
        if not isinstance(value, dict):
            return value
        if value.keys() >= {"key", "name", "type"} and str(value["key"]) in self._files:
            return {**value, "url": self.vault.link(value["key"])}
        return {key: self._with_urls(member) for key, member in value.items()}


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(member)
    elif isinstance(value, str):
        yield value


def _path_of(kind: str, upload_key: str) -> str:
    return FILES_PATH + upload_key if kind == "link" else ""


def _all_spans(found: dict[str, list[Span]]) -> list[Span]:
    return merged([span for spans in found.values() for span in spans])
