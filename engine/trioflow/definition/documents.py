"""YAML 1.2 or JSON text as plain values that remember their lines."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

from trioflow.definition.problems import DEFAULT_LIMITS, DefinitionError, DefinitionLimits, Problem
from trioflow.definition.spelling import nearest, unknown

Place = tuple[str | int, ...]
"""The keys and positions that lead to a value."""

_TAG_PREFIX = "tag:yaml.org,2002:"
# YAML 1.2 has no dates, and `=` and `<<` are ordinary text as values.
_TEXT_TAGS = ("str", "timestamp", "value", "merge")
_MAX_SUGGESTIONS = 100
_QUOTING_ADVICE = "put quotes around text that starts with {{ or contains ': '"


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

    def report(self, place: Place, message: str) -> None:
        self._faulty.add(place)
        prefixes = (place[:length] for length in range(len(place), -1, -1))
        line = next((self.lines[prefix] for prefix in prefixes if prefix in self.lines), None)
        self.problems.append(
            Problem(self.name, line, f"{self._describe(place)}: {message}" if place else message)
        )

    def report_unknown(self, place: Place, kind: str, name: str, valid: Collection[str]) -> str | None:
        """Give the name that was probably meant, so that one slip need not cause further problems."""
        # Each suggestion compares every valid name, so a file with thousands of slips gets only so many.
        candidates = valid if len(self.problems) < _MAX_SUGGESTIONS else ()
        self.report(place, unknown(kind, name, candidates))
        return nearest(name, candidates)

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
        raise _unreadable(str(path), None, error.strerror or str(error)) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _unreadable(str(path), line, "this is not UTF-8 text; save the file as UTF-8") from None


def read_document(name: str, text: str, limits: DefinitionLimits = DEFAULT_LIMITS) -> Document:
    """Raises if the text cannot be read at all. Lesser faults, such as a duplicate key, are in `problems`."""
    from ruamel.yaml import YAML
    from ruamel.yaml.composer import MaxDepthExceededError
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.reader import ReaderError

    _require_size(name, len(text.encode(errors="replace")), limits)
    text = text.removeprefix("\ufeff")
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = limits.nesting + 1
    yaml.composer.warn_double_anchors = False
    try:
        root = yaml.compose(text)
    except MaxDepthExceededError as error:
        raise _unreadable(name, error.problem_mark.line + 1, _too_deep(limits)) from None
    except MarkedYAMLError as error:
        raise _unreadable(name, *_explain_syntax(error, text)) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise _unreadable(name, line, f"the character U+{error.character:04X} is not allowed") from None
    # The parser lets these out for an escape beyond Unicode and for a version that it does not know.
    except (ValueError, OverflowError, AssertionError) as error:
        raise _unreadable(name, None, f"this is not valid YAML or JSON: {error}") from None
    if root is None:
        raise _unreadable(name, 1, "the file is empty")
    document = Document(name)
    document.lines[()] = root.start_mark.line + 1
    builder = _Builder(document, yaml.constructor, limits)
    document.value = builder.build(root, ())
    for place, message in builder.faults:
        document.report(place, message)
    return document


def _unreadable(name: str, line: int | None, message: str) -> DefinitionError:
    return DefinitionError([Problem(name, line, message)])


def _require_size(name: str, size_bytes: int, limits: DefinitionLimits) -> None:
    if size_bytes > limits.size_bytes:
        raise _unreadable(name, None, f"this is larger than the limit of {limits.size_bytes:,} bytes")


def _too_deep(limits: DefinitionLimits) -> str:
    return f"this is nested deeper than the limit of {limits.nesting} levels"


def _explain_syntax(error: Any, text: str) -> tuple[int, str]:
    mark = error.problem_mark or error.context_mark
    message = f"this is not valid YAML or JSON: {error.problem}"
    if error.context and error.context_mark:
        message += f" ({error.context}, from line {error.context_mark.line + 1})"
    line = "".join(text.splitlines()[mark.line : mark.line + 1])
    if "\t" in line[: mark.column + 1]:
        message += "; use spaces, not tabs"
    elif "{{" in line or error.problem.startswith("mapping values"):
        message += f"; check the indentation, and {_QUOTING_ADVICE}"
    return mark.line + 1, message


class _Builder:
    """Turns the parser's nodes into values, within the limits: an alias can stand for a great deal."""

    def __init__(self, document: Document, constructor: Any, limits: DefinitionLimits) -> None:
        self._document = document
        self._constructor = constructor
        self._limits = limits
        self._size_chars = 0
        self.faults: list[tuple[Place, str]] = []

    def build(self, node: Any, place: Place) -> Any:
        self._count(node, len(place))
        tag = node.tag.removeprefix(_TAG_PREFIX)
        if (node.id, tag) == ("mapping", "map"):
            return {
                key: self._member(key_node, member, (*place, key))
                for key, (key_node, member) in self._entries(node, place, len(place)).items()
            }
        if (node.id, tag) == ("sequence", "seq"):
            return [self._member(each, each, (*place, index)) for index, each in enumerate(node.value)]
        if node.id == "scalar" and tag in _TEXT_TAGS:
            return self._text(node, place)
        if node.id == "scalar" and tag in ("null", "bool", "int", "float"):
            self._document.spellings[place] = node.value
            return self._scalar(node, tag, place)
        self.faults.append(
            (place, f"the tag {node.tag!r:.60} means nothing here; quote text that starts with !")
        )
        return None

    def _count(self, node: Any, depth: int) -> None:
        self._size_chars += max(len(node.value), 1) if node.id == "scalar" else 2
        if depth > self._limits.nesting:
            message = _too_deep(self._limits)
        elif self._size_chars > self._limits.size_bytes:
            message = (
                f"with its aliases written out, this passes the limit of {self._limits.size_bytes:,} bytes"
            )
        else:
            return
        raise _unreadable(self._document.name, node.start_mark.line + 1, message)

    def _member(self, opening: Any, node: Any, place: Place) -> Any:
        self._document.lines[place] = opening.start_mark.line + 1
        return self.build(node, place)

    def _entries(self, node: Any, place: Place, depth: int) -> dict[str, tuple[Any, Any]]:
        own: dict[str, tuple[Any, Any]] = {}
        merged: dict[str, tuple[Any, Any]] = {}
        for key_node, member in node.value:
            self._count(key_node, depth)
            if key_node.id != "scalar":
                self.faults.append((place, f"a key must be plain text; {_QUOTING_ADVICE}"))
            elif key_node.tag == f"{_TAG_PREFIX}merge":
                for other in reversed(member.value) if member.id == "sequence" else [member]:
                    self._count(other, depth)
                    if other.id == "mapping":
                        merged |= self._entries(other, place, depth + 1)
                    else:
                        self.faults.append((place, "<< takes a mapping, or a list of them"))
            else:
                key = self._text(key_node, place)
                if key in own:
                    message = f"duplicate key {key!r:.60}, first on line {own[key][0].start_mark.line + 1}"
                    self.faults.append(((*place, key), message))
                own[key] = key_node, member
        return merged | own

    def _text(self, node: Any, place: Place) -> str:
        try:
            # JSON escapes an emoji as two halves, which the parser leaves apart.
            return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            self.faults.append((place, "the text has half of a surrogate pair, which is not valid Unicode"))
            return ""

    def _scalar(self, node: Any, tag: str, place: Place) -> Any:
        try:
            value = getattr(self._constructor, f"construct_yaml_{tag}")(node)
            if value is None or math.isfinite(value):
                return value
        except (ValueError, LookupError, OverflowError):
            pass
        self.faults.append((place, f"JSON cannot hold {node.value!r:.60} as a {tag}; quote it if it is text"))
        return None
