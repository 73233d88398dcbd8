"""Conditions and templates, compiled once into functions of the names that they read.

Most of what flows contain is literal text, a name or a dotted path. Those are handled here with plain
look-ups. Everything else goes to the Jinja sandbox, which is imported only then.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Protocol

from trioflow.definition.expressions.values import (
    ExpressionError,
    Missing,
    as_text,
    as_url_part,
    look_up,
    plain,
    require_text_fits,
)

__all__ = [
    "KEYWORDS",
    "SYSTEM_NAMES",
    "ExpressionError",
    "Mentions",
    "Names",
    "compile_condition",
    "compile_template",
    "compile_url",
    "constants_in",
    "is_template",
    "mentions_in",
    "names_in",
    "strings_in",
]

KEYWORDS = frozenset(
    {"true", "false", "none", "null", "True", "False", "None", "self", "loop"}
    | {"and", "or", "not", "in", "is", "if", "else"}
)
"""Words that Jinja gives a meaning, so that no variable can have them as its name."""
SYSTEM_NAMES = ("userId", "appId", "chatId", "responseChatItemId", "histories", "cTime")

_PATH = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_INSERTED_PATH = re.compile(rf"(?<!\{{)\{{\{{\s*({_PATH})\s*\}}\}}")
_MARKUP = re.compile(r"\{[{%#]")
_DOT_SEGMENT = re.compile(r"[^?#]*/\.\.?(?:[/?#]|$)")
_MAX_QUOTED_CHARS = 120

Form = Literal["condition", "template", "url"]
KeyPath = tuple[str, ...]


class Names(Protocol):
    def __getitem__(self, name: str, /) -> Any:
        """Give a name's value, or raise KeyError."""


class Mentions(NamedTuple):
    """What an expression refers to, as far as its text tells."""

    paths: tuple[KeyPath, ...] = ()
    """Each name that it reads, with the literal keys that follow: `("outputs", "score", "risk")`."""
    constants: tuple[Any, ...] = ()
    comparisons: tuple[tuple[KeyPath, Any], ...] = ()
    """Each path that is tested for being equal, or not equal, to a constant."""


Evaluate = Callable[[Names], Any]


def compile_condition(text: str) -> Callable[[Names], bool]:
    return _compile(text, "condition")[0]


def compile_template(value: Any) -> Evaluate:
    """Compile a JSON value whose strings are templates. The result may share containers with its input."""
    if not is_template(value):
        return lambda names: value
    if isinstance(value, str):
        return _compile(value, "template")[0]
    if isinstance(value, dict):
        members = [(key, compile_template(member)) for key, member in value.items()]
        return lambda names: {key: evaluate(names) for key, evaluate in members}
    elements = [compile_template(element) for element in value]
    return lambda names: [evaluate(names) for evaluate in elements]


def compile_url(text: str) -> Callable[[Names], str]:
    """Compile a template that percent-encodes each value, except one at the very start: that is the base."""
    return _compile(text, "url")[0]


def is_template(value: Any) -> bool:
    """Whether evaluating `value` could give anything but `value`."""
    if isinstance(value, str):
        return _MARKUP.search(value) is not None
    if isinstance(value, dict):
        return any(map(is_template, value.values()))
    return isinstance(value, tuple) or (isinstance(value, list) and any(map(is_template, value)))


def mentions_in(text: str, form: Form = "template") -> Mentions:
    return _compile(text, form)[1]


def names_in(value: Any, form: Form = "template") -> frozenset[str]:
    """The names that a condition, or the templates in a JSON value, read."""
    return frozenset(path[0] for _, text in strings_in(value) for path in mentions_in(text, form).paths)


def constants_in(value: Any, form: Form = "template") -> tuple[Any, ...]:
    return tuple(found for _, text in strings_in(value) for found in mentions_in(text, form).constants)


def strings_in(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list | tuple):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from strings_in(member, (*path, key))


@lru_cache(maxsize=8192)
def _compile(text: str, form: Form) -> tuple[Evaluate, Mentions]:
    try:
        evaluate, mentions = _compile_simple(text, form) or _compile_jinja(text, form)
    except ExpressionError as error:
        raise _blame(text, error) from None
    finish: Callable[[Any], Any] = bool if form == "condition" else _whole_url if form == "url" else plain

    def evaluate_or_explain(names: Names) -> Any:
        try:
            return finish(evaluate(names))
        # Filters are ordinary Python and fail in ordinary ways, each of which is the expression's failure.
        except Exception as error:
            raise _blame(text, error) from None

    return evaluate_or_explain, mentions


def _compile_jinja(text: str, form: Form) -> tuple[Evaluate, Mentions]:
    from trioflow.definition.expressions.sandbox import compile_jinja

    evaluate, *mentions = compile_jinja(text, form)
    return evaluate, Mentions(*mentions)


def _compile_simple(text: str, form: Form) -> tuple[Evaluate, Mentions] | None:
    """Compile literal text with dotted paths in it, or give None for anything richer."""
    pieces = _INSERTED_PATH.split("{{" + text + "}}" if form == "condition" else text)
    literals = pieces[::2]
    paths = tuple(tuple(path.split(".")) for path in pieces[1::2])
    if any(map(_MARKUP.search, literals)) or any(path[0] in KEYWORDS for path in paths):
        return None
    readers = [_path_reader(path[0], path[1:]) for path in paths]
    if literals == ["", ""]:
        return readers[0], Mentions(paths)
    if form == "condition":
        return None
    writers = [as_url_part if form == "url" else as_text for _ in paths]
    if paths and not literals[0]:
        writers[0] = as_text
    insertions = list(zip(readers, writers, literals[1:], strict=True))

    def render(names: Names) -> str:
        parts, size_chars = [literals[0]], 0
        for read, write, literal in insertions:
            inserted = write(read(names))
            size_chars += len(inserted)
            require_text_fits(size_chars)
            parts += inserted, literal
        return "".join(parts)

    return render, Mentions(paths)


def _path_reader(name: str, keys: KeyPath) -> Evaluate:
    def read(names: Names) -> Any:
        try:
            value = names[name]
        except KeyError:
            return Missing(name)
        for key in keys:
            value = look_up(value, key)
        return value

    return read


def _whole_url(value: Any) -> str:
    url = as_text(value)
    # Percent-encoding leaves dots alone, and clients resolve them, so `..` would reach another resource.
    if _DOT_SEGMENT.match(url):
        raise ExpressionError("a URL's path cannot have '.' or '..' as a segment")
    return url


def _blame(text: str, error: Exception) -> ExpressionError:
    quoted = " ".join(text[:_MAX_QUOTED_CHARS].split()) + ("…" if len(text) > _MAX_QUOTED_CHARS else "")
    return ExpressionError(f"in `{quoted}`: {error}")
