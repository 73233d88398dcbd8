"""Finding a secret in text, however an encoder on the way has spelt it.

Encoders leave ASCII letters and digits alone and disagree about all the rest, so each other character is
matched in any of its escapes: JSON's, Python's, a URL's and HTML's, also one inside another. The patterns
run on RE2, because a backtracking matcher would take exponential time on a password of backslashes.
"""

import base64
import math
import re
import string
from functools import cached_property
from itertools import chain
from typing import Any

Span = tuple[int, int]

_PERCENT = "%(?:25)*"
_BACKSLASH = rf"(?:\\|{_PERCENT}5[Cc])"
_ESCAPE_OPENERS = frozenset("\\%&+")
_UNFINISHED_ESCAPE = r"(?:[\\%&][\\%#0-9A-Za-z]*)?$"
_LETTER_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f"}
_LINE_BREAK = r"(?:(?:[\r\n]|\\+[rn])+[ \t]*)?"
_QUOTE_ESCAPES = (('"', '""'), ("'", "''"), ("'", "'\"'\"'"), ("'", "'\\''"))
_LONGEST_ESCAPE = 32
_PIECE_LENGTH = 1024
_SHORTEST_BASE64 = 4
_BASE64_DIGITS = frozenset(string.ascii_letters + string.digits + "+/-_")


class Spellings:
    def __init__(self, text: str, margins: Span = (0, 0), *, wraps: bool = False) -> None:
        """`margins` count the characters before and after the text that hold some bits of the secret too."""
        self._margins = margins
        self._wraps = wraps
        self._between = _LINE_BREAK if wraps else ""
        # A long secret is sought in pieces, which keeps each pattern small. The last one overlaps.
        last_start = max(len(text) - _PIECE_LENGTH, 0)
        starts = [*range(0, last_start, _PIECE_LENGTH // 2), last_start]
        self._pieces = [text[start : start + _PIECE_LENGTH] for start in starts]
        self.landmark: str = max(re.findall("[A-Za-z0-9]*", text), key=len)
        """Every spelling contains this once it is unwrapped, so most text is cleared without a pattern."""

    @cached_property
    def _whole(self) -> list[Any]:
        return [_compile(self._pattern(piece)) for piece in self._pieces]

    @cached_property
    def _up_to_last_ending(self) -> Any:
        return _compile("(?s:.*)" + self._pattern(self._pieces[-1]))

    def _pattern(self, piece: str) -> str:
        return self._between.join(map(_any_spelling, piece))

    @cached_property
    def _unfinished(self) -> list[Any]:
        return [
            _compile(
                self._between.join(f"(?:{_any_spelling(char)}|{_UNFINISHED_ESCAPE})" for char in piece) + "$"
            )
            for piece in self._pieces
        ]

    def spans(self, text: str) -> list[Span]:
        if self.landmark not in text and not (self._wraps and self.landmark in unwrapped(text)):
            return []
        text = _encodable(text)
        *found, endings = ([match.span() for match in pattern.finditer(text)] for pattern in self._whole)
        if found:
            # Matches do not overlap. If the secret repeats itself, an early one hides the last.
            endings = [
                (start, start + self._up_to_last_ending.match(text[start : 2 * end - start]).end())
                for start, end in endings
            ]
        before, after = self._margins
        return [
            (
                start - _base64_digits(text[start - before : start]),
                end + _base64_digits(text[end : end + after]),
            )
            for start, end in chain(*found, endings)
        ]

    def unfinished_from(self, text: str) -> int:
        """Where the text's end starts to look like the secret. Its length, if it does not."""
        if _ESCAPE_OPENERS.isdisjoint(text) and not (self._wraps and ("\n" in text or "\r" in text)):
            return self._begun_at(text)
        earliest = max(len(text) - _LONGEST_ESCAPE * len(self._pieces[0]), 0)
        ending = _encodable(text[earliest:])
        return earliest + min(int(pattern.search(ending).start()) for pattern in self._unfinished)

    def _begun_at(self, text: str) -> int:
        """The same for text with no escapes, as most tokens are, which needs no pattern."""
        earliest = len(text)
        for piece in self._pieces:
            at = text.find(piece[0], -len(piece))
            while 0 <= at < earliest and not piece.startswith(text[at:]):
                at = text.find(piece[0], at + 1)
            if 0 <= at < earliest:
                earliest = at
        return earliest


def in_base64(secret: str) -> list[Spellings]:
    """Inside longer data, such as a Basic header, a secret can start at any of a group's three bytes."""
    content, forms = secret.encode(errors="replace"), {}
    for offset in range(3):
        first_bit, last_bit = 8 * offset, 8 * (offset + len(content))
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            own_digits = encode(bytes(offset) + content).decode()[math.ceil(first_bit / 6) : last_bit // 6]
            forms[own_digits] = (int(first_bit % 6 > 0), int(last_bit % 6 > 0))
    return [
        Spellings(text, margins, wraps=True)
        for text, margins in forms.items()
        if len(text) >= _SHORTEST_BASE64
    ]


def in_quotes(secret: str) -> list[Spellings]:
    """As CSV, SQL and a shell write a quotation mark inside quotes."""
    return [Spellings(secret.replace(mark, escape)) for mark, escape in _QUOTE_ESCAPES if mark in secret]


def unwrapped(text: str) -> str:
    """For finding the landmarks of base64 that MIME or PEM has cut into lines. Empty if there is one line."""
    if "\n" not in text and "\\n" not in text:
        return ""
    if "\\" in text:
        text = text.replace("\\r", "").replace("\\n", "\n").replace("\\", "")
    return "".join([line.strip() for line in text.split("\n")])


def _base64_digits(text: str) -> int:
    return sum(char in _BASE64_DIGITS for char in text)


def merged(spans: list[Span]) -> list[Span]:
    """In order, with overlapping ones joined, so that no part of either secret is left showing."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start < result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]))
        else:
            result.append((start, end))
    return result


def _encodable(text: str) -> str:
    """RE2 reads UTF-8, which has no lone surrogates. Positions stay as they are."""
    return text.encode(errors="replace").decode()


def _compile(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.longest_match = True
    options.log_errors = False  # Its messages quote the pattern.
    return re2.compile(pattern, options)


def _any_spelling(char: str) -> str:
    if char.isascii() and char.isalnum():
        return char
    code = ord(char)
    utf8 = char.encode(errors="replace").hex(" ").split()
    utf16 = char.encode("utf-16-be", errors="replace").hex(" ", 2).split()
    bare = rf"(?:\x{{{code:x}}}|{''.join(f'{_PERCENT}(?i:{byte})' for byte in utf8)})"
    escapes = [
        "".join(f"{_BACKSLASH}+u(?i:{unit})" for unit in utf16),
        "".join(f"{_BACKSLASH}+x(?i:{byte})" for byte in utf8),
        f"{_BACKSLASH}+(?i:x{code:02x}|U{code:08x})",
        f"{_BACKSLASH}*{bare}" if char in "\"'/\\" else bare,
    ]
    if char in _LETTER_ESCAPES:
        escapes.append(f"{_BACKSLASH}+{_LETTER_ESCAPES[char]}")
    elif char in "&<>\"'":
        escapes.append("&#?[0-9A-Za-z]+;")
    elif char == " ":
        escapes.append(rf"\+|{_PERCENT}2[Bb]")
    return f"(?:{'|'.join(escapes)})"
