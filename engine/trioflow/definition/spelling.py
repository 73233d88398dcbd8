"""Messages about a name that is not known, with the nearest one that is."""

from collections.abc import Collection
from difflib import get_close_matches
from unicodedata import normalize

_MAX_LISTED = 12
_MAX_QUOTED_CHARS = 200
_MAX_COMPARED_CHARS = 60


def quoted(name: object) -> str:
    """Whole or not at all: it may be a password, and masking would not know what a cut left of one."""
    text = repr(name)
    return text if len(text) <= _MAX_QUOTED_CHARS else f"(over {_MAX_QUOTED_CHARS} characters long)"


def nearest(name: str, valid: Collection[str]) -> str | None:
    by_folded = {_fold(candidate): candidate for candidate in sorted(valid)}
    matches = get_close_matches(_fold(name), by_folded, n=1, cutoff=0.65)
    return by_folded[matches[0]] if matches else None


def unknown(kind: str, name: str, valid: Collection[str]) -> str:
    """Say that `name` is no `kind`, and what the writer may have meant."""
    message = f"unknown {kind} {quoted(name)}"
    if (guess := nearest(name, valid)) is not None:
        return f"{message}; did you mean {guess!r}?"
    if 0 < len(valid) <= _MAX_LISTED:
        return f"{message}; choose from {', '.join(sorted(valid))}"
    return message


def _fold(name: str) -> str:
    return normalize("NFKC", name[:_MAX_COMPARED_CHARS]).casefold().replace("_", "").replace("-", "")
