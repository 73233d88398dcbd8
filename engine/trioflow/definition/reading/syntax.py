"""YAML 1.2 or JSON text as a tree of nodes, each with its line."""

import json
import re
from typing import Any, NamedTuple

from trioflow.definition.problems import DefinitionError, DefinitionLimits, too_deep, unreadable
from trioflow.definition.reading.json_errors import NO_COMMENTS, locate

QUOTING_ADVICE = "put quotes around text that starts with {{ or contains ': '"
_TAG_PREFIX = "tag:yaml.org,2002:"
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}]|[^\s,:\[\]{}]+|\r\n?|\n')
_JSON_OPENING = re.compile(r'\s*+(?:\{\s*+"|\{?\s*+/[/*])')
# Quoted text, YAML's own comments and the slashes of a bare URL are passed over.
_TEXT_OR_COMMENT = re.compile(
    r""""(?:[^"\\]++|\\.)*+"?|'[^'\n]*+'|#.*|://\S*|(?P<comment>/[/*])""",
)
_JSON_TAGS = {"true": "bool", "false": "bool", "null": "null"}
# ruamel.yaml ends a line at these, as YAML 1.1 did. Unicode's noncharacters stand in for them.
_FORMER_BREAKS, _STAND_INS = "\x85\u2028\u2029", "\ufdd0\ufdd1\ufdd2"
_HIDE_BREAKS = str.maketrans(_FORMER_BREAKS, _STAND_INS)
_RESTORE_BREAKS = str.maketrans(_STAND_INS, _FORMER_BREAKS)
_LOOKALIKES = {
    "\t": "use spaces, not tabs",
    "\xa0": "it has a no-break space, where a plain one is wanted",
    "\u3000": "it has a full-width space, where a plain one is wanted",
    "：": "it has a full-width colon, where ': ' is wanted",
}


class Node(NamedTuple):
    shape: str
    """`scalar`, `sequence` or `mapping`."""
    tag: str
    value: Any
    """Text, a list of nodes, or a list of pairs of them. Through an alias, a node can contain itself."""
    line: int


def parse(name: str, text: str, limits: DefinitionLimits) -> Node:
    """JSON is YAML too, but its own parser is many times faster, and takes any character and layout."""
    try:
        json.loads(text, parse_int=str)
    except RecursionError:
        return _parse_yaml(name, text, limits)
    except json.JSONDecodeError as error:
        return _parse_other(name, error, limits)
    return _parse_json(text)


def _parse_other(name: str, error: json.JSONDecodeError, limits: DefinitionLimits) -> Node:
    """YAML, or JSON with a slip. YAML would take a comment for text, and complain further on or never."""
    text = error.doc
    if _JSON_OPENING.match(text) is None:
        return _parse_yaml(name, text, limits)
    fault = locate(error)
    is_json = fault.cause == NO_COMMENTS or name.lower().endswith(".json")
    for token in _TEXT_OR_COMMENT.finditer(text) if is_json else ():
        if token["comment"]:
            line = text.count("\n", 0, token.start()) + 1
            raise unreadable(name, line, f"{NO_COMMENTS}; remove this one, or write the flow in YAML")
    try:
        return _parse_yaml(name, text, limits)
    except DefinitionError:
        message = f"this is not valid JSON: column {fault.column}: {fault.cause}"
        raise unreadable(name, fault.line, message) from None


def _parse_json(text: str) -> Node:
    """The text is known to be valid, so commas and colons need no reading."""
    line, open_lists = 1, [list[Any]()]
    for token in _JSON_TOKEN.findall(text):
        if token[0] in "\r\n":
            line += 1
        elif token in ("[", "{"):
            shape, tag = ("sequence", "seq") if token == "[" else ("mapping", "map")
            open_lists[-1].append(node := Node(shape, tag, [], line))
            open_lists.append(node.value)
        elif token in ("]", "}"):
            members = open_lists.pop()
            if token == "}":
                members[:] = zip(members[::2], members[1::2], strict=True)
        elif token[0] == '"':
            open_lists[-1].append(Node("scalar", "str", json.loads(token), line))
        else:
            tag = _JSON_TAGS.get(token, "int" if token.lstrip("-").isdigit() else "float")
            open_lists[-1].append(Node("scalar", tag, token, line))
    root: Node = open_lists[0][0]
    return root


def _parse_yaml(name: str, text: str, limits: DefinitionLimits) -> Node:
    from ruamel.yaml import YAML
    from ruamel.yaml.composer import MaxDepthExceededError
    from ruamel.yaml.error import MarkedYAMLError
    from ruamel.yaml.reader import ReaderError

    text = text.translate(_HIDE_BREAKS)
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = limits.nesting + 1
    yaml.composer.warn_double_anchors = False
    try:
        root = yaml.compose(text)
    except MaxDepthExceededError as error:
        raise unreadable(name, error.problem_mark.line + 1, too_deep(limits)) from None
    except MarkedYAMLError as error:
        raise unreadable(name, *_explain(error, text)) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise unreadable(name, line, f"the character U+{error.character:04X} is not allowed") from None
    # The parser lets these out for an escape beyond Unicode and for a version that it does not know.
    except (ValueError, OverflowError, AssertionError) as error:
        raise unreadable(name, None, f"this is not valid YAML or JSON: {error}") from None
    if root is None:
        raise unreadable(name, 1, "the file is empty")
    if yaml.version not in (None, (1, 2)):
        raise unreadable(name, 1, "this is read as YAML 1.2; remove the %YAML line")
    return _convert(root, {})


def _convert(source: Any, converted: dict[int, Node]) -> Node:
    if id(source) in converted:
        return converted[id(source)]
    value = source.value.translate(_RESTORE_BREAKS) if source.id == "scalar" else []
    tag = source.tag.removeprefix(_TAG_PREFIX)
    node = converted[id(source)] = Node(source.id, tag, value, source.start_mark.line + 1)
    if source.id == "sequence":
        node.value.extend(_convert(each, converted) for each in source.value)
    elif source.id == "mapping":
        node.value.extend((_convert(key, converted), _convert(each, converted)) for key, each in source.value)
    return node


def _explain(error: Any, text: str) -> tuple[int, str]:
    # A key with no colon comes to light only on the next line.
    is_late = error.context == "while scanning a simple key" or error.problem_mark is None
    mark = error.context_mark if is_late else error.problem_mark
    message = f"this is not valid YAML or JSON: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line != mark.line:
        message += f" ({error.context}, from line {error.context_mark.line + 1})"
    previous, line = ["", *text.splitlines(), "", ""][mark.line : mark.line + 2]
    suspect = (line if is_late else line[: mark.column + 1]) + ("" if ": " in previous else previous)
    if advice := next((advice for char, advice in _LOOKALIKES.items() if char in suspect), None):
        message += f"; {advice}"
    elif "alias" in f"{error.context} {error.problem}":
        message += "; put quotes around text that starts with `*`, such as a cron line"
    elif "{{" in line or error.problem.startswith("mapping values"):
        message += f"; check the indentation, and {QUOTING_ADVICE}"
    return mark.line + 1, message
