"""YAML 1.2 or JSON text as plain values that remember their lines."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

from trioflow.definition.problems import (
    DEFAULT_LIMITS,
    DefinitionError,
    DefinitionLimits,
    Problem,
    too_deep,
    unreadable,
)
from trioflow.definition.reading.syntax import QUOTING_ADVICE, Node, parse
from trioflow.definition.spelling import nearest, unknown

Place = tuple[str | int, ...]
"""The keys and positions that lead to a value."""

MAX_PROBLEMS = 1_000
# YAML 1.2 has no dates, and `=` and `<<` are ordinary text as values.
_TEXT_TAGS = ("str", "timestamp", "value", "merge")
_BOOLEANS = {"true": True, "false": False}
_MAX_NAMES_COMPARED = 10_000


class Document:
    """A file's content, and the problems found in it so far."""

    def __init__(self, name: str, value: Any = None) -> None:
        self.name = name
        self.value = value
        self.lines: dict[Place, int] = {}
        self.spellings: dict[Place, str] = {}
        """How each number, boolean and null was written, for where text is wanted: `007` is not `7`."""
        self.problems: list[Problem] = []
        self._faulty: set[Place] = set()
        self._names_compared = 0

    def report(self, place: Place, message: str) -> None:
        """Raises once there are more problems than anyone would read."""
        if len(self.problems) >= MAX_PROBLEMS:
            more = Problem(self.name, None, f"there are more problems than these {MAX_PROBLEMS:,}")
            raise DefinitionError([*self.problems, more])
        self._faulty.add(place)
        prefixes = (place[:length] for length in range(len(place), -1, -1))
        line = next((self.lines[prefix] for prefix in prefixes if prefix in self.lines), None)
        self.problems.append(
            Problem(self.name, line, f"{self._describe(place)}: {message}" if place else message)
        )

    def report_unknown(self, place: Place, kind: str, name: str, valid: Collection[str]) -> str | None:
        """Give the name that was probably meant, so that one slip need not cause further problems."""
        # Each suggestion compares every valid name, so a large file with many slips gets only so many.
        candidates = valid if self._names_compared < _MAX_NAMES_COMPARED else ()
        self._names_compared += len(candidates)
        guess = nearest(name, candidates)
        self.report(place, unknown(kind, name, candidates if guess is None else [guess]))
        return guess

    def is_faulty(self, place: Place) -> bool:
        return place in self._faulty

    def raise_problems(self) -> None:
        if self.problems:
            raise DefinitionError(self.problems)

    def _describe(self, place: Place) -> str:
        """Such as `activities[pay].config.skill`. An element with no id is counted from 1."""
        text, value = "", self.value
        for step in place:
            if isinstance(step, int):
                value = value[step] if isinstance(value, list) and step < len(value) else None
                label = value.get("id") if isinstance(value, dict) else None
                text += f"[{_shown(label) if isinstance(label, str) else step + 1}]"
            else:
                value = value.get(step) if isinstance(value, dict) else None
                text += f".{_shown(step)}"
        return text.removeprefix(".")


def _shown(name: str) -> str:
    return name[:60] if name.isprintable() else repr(name[:60])


def read_text(path: Path, limits: DefinitionLimits = DEFAULT_LIMITS) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(limits.size_bytes + 1)
        _require_size(str(path), len(content), limits)
        return content.decode("utf-8-sig")
    except OSError as error:
        raise unreadable(str(path), None, error.strerror or str(error)) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise unreadable(str(path), line, "this is not UTF-8 text; save the file as UTF-8") from None


def read_document(name: str, text: str, limits: DefinitionLimits = DEFAULT_LIMITS) -> Document:
    """Raises if the text cannot be read at all. Lesser faults, such as a duplicate key, are in `problems`."""
    _require_size(name, len(text.encode(errors="replace")), limits)
    root = parse(name, text.removeprefix("\ufeff"), limits)
    document = Document(name)
    document.lines[()] = root.line
    builder = _Builder(document, limits)
    document.value = builder.build(root, ())
    for place, message in builder.faults:
        document.report(place, message)
    return document


def _require_size(name: str, size_bytes: int, limits: DefinitionLimits) -> None:
    if size_bytes > limits.size_bytes:
        raise unreadable(name, None, f"this is larger than the limit of {limits.size_bytes:,} bytes")


class _Builder:
    """Turns the parser's nodes into values, within the limits: an alias can stand for a great deal."""

    def __init__(self, document: Document, limits: DefinitionLimits) -> None:
        self._document = document
        self._limits = limits
        self._size_chars = 0
        self.faults: list[tuple[Place, str]] = []

    def build(self, node: Node, place: Place) -> Any:
        self._count(node, len(place))
        if (node.shape, node.tag) == ("mapping", "map"):
            return {
                key: self._member(key_node, member, (*place, key))
                for key, (key_node, member) in self._entries(node, place, len(place)).items()
            }
        if (node.shape, node.tag) == ("sequence", "seq"):
            return [self._member(each, each, (*place, index)) for index, each in enumerate(node.value)]
        if node.shape == "scalar" and node.tag in _TEXT_TAGS:
            return self._text(node, place)
        if node.shape == "scalar" and node.tag in ("null", "bool", "int", "float"):
            self._document.spellings[place] = node.value
            return self._scalar(node, place)
        self.faults.append(
            (place, f"the tag {node.tag!r:.60} means nothing here; quote text that starts with !")
        )
        return None

    def _count(self, node: Node, depth: int) -> None:
        self._size_chars += max(len(node.value), 1) if node.shape == "scalar" else 2
        if depth > self._limits.nesting:
            message = too_deep(self._limits)
        elif self._size_chars > self._limits.size_bytes:
            message = (
                f"with its aliases written out, this passes the limit of {self._limits.size_bytes:,} bytes"
            )
        else:
            return
        raise unreadable(self._document.name, node.line, message)

    def _member(self, opening: Node, node: Node, place: Place) -> Any:
        self._document.lines[place] = opening.line
        return self.build(node, place)

    def _entries(self, node: Node, place: Place, depth: int) -> dict[str, tuple[Node, Node]]:
        own: dict[str, tuple[Node, Node]] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for key_node, member in node.value:
            self._count(key_node, depth)
            if key_node.shape != "scalar":
                self.faults.append((place, f"a key must be plain text; {QUOTING_ADVICE}"))
            elif key_node.tag == "merge":
                for other in reversed(member.value) if member.shape == "sequence" else [member]:
                    self._count(other, depth)
                    if other.shape == "mapping":
                        merged |= self._entries(other, place, depth + 1)
                    else:
                        self.faults.append((place, "<< takes a mapping, or a list of them"))
            else:
                key = self._text(key_node, place)
                if key in own:
                    message = f"duplicate key {key!r:.60}, first on line {own[key][0].line}"
                    self.faults.append(((*place, key), message))
                own[key] = key_node, member
        return merged | own

    def _text(self, node: Node, place: Place) -> str:
        try:
            # An emoji can be escaped as two halves, which the YAML parser leaves apart.
            return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            self.faults.append((place, "the text has half of a surrogate pair, which is not valid Unicode"))
            return ""

    def _scalar(self, node: Node, place: Place) -> Any:
        text: str = node.value
        if node.tag == "null":
            return None
        # The parser takes these for numbers, as YAML 1.1 did, and `2024_01` would lose its meaning.
        if "_" in text or "0b" in text[:3]:
            return text
        try:
            if node.tag == "bool":
                return _BOOLEANS[text.lower()]
            value = (
                float(text) if node.tag == "float" else int(text, 10 if text.lstrip("+-").isdigit() else 0)
            )
            if math.isfinite(value):
                return value
        except (ValueError, KeyError, OverflowError):
            pass
        wanted = "a boolean" if node.tag == "bool" else "a number"
        self.faults.append((place, f"JSON cannot hold {text[:60]!r} as {wanted}; quote it if it is text"))
        return None
