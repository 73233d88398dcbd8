"""Who makes a text, and which secrets they know. That decides what is masked in it."""

from msgspec import Struct


class Author(Struct):
    """Whoever makes the text that is being sealed: a person, or one run of an activity."""

    person: str | None = None
    run: tuple[int, int] | None = None
    given: set[str] = set()
    """The secrets in what it has read."""
    quoted: set[str] = set()
    """Those that it has read as part of a person's own text, where they are shown."""
