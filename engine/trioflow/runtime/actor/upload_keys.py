"""Keeping a child's assignee from the uploads of its parent and siblings.

A family signs a link to any of its uploads that a value names: in a file field, an object or plain text. So
the check is on all that such a person sends. A flow may trim, lower or join what it is given, so half of a
key counts, in either case and whatever stands between its digits.
"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from trioflow.core.decision import Decision
from trioflow.core.people.visibility import can_see
from trioflow.core.queries.views import view_instance
from trioflow.core.state.callers import Caller
from trioflow.errors import InvalidInput
from trioflow.runtime.services.files import Files

_HALF = 16
"""Of a key's hexadecimal digits. A refusal confirms a guess, so a shorter part would be too easy to find."""
_NO_DIGITS = re.compile("[^0-9a-f]+")
_ESCAPED_DIGIT = re.compile(r"\\u00([346][0-9])")
"""Of JSON text inside a string, which a field of the type `object` parses."""


async def refuse_hidden_uploads(files: Files, decision: Decision, caller: Caller, given: Any) -> None:
    family = decision.family
    if not decision.secrets.guarding or can_see(family, family.origin.root, caller):
        return
    if not (keys := _named_in(given, decision.secrets.upload_keys())):
        return
    seen = [each for each in family.instances.values() if can_see(family, each.id, caller)]
    if not seen:
        return  # A service that is only a sender may echo a link, and is shown nothing.
    shown = msgspec.json.encode([view_instance(decision, each, caller) for each in seen]).decode()
    for key in sorted(keys):
        if key not in shown and (await files.find(key)).owner != caller.user:
            raise InvalidInput(
                "Unknown upload key. Name only your own uploads, and those that you are shown."
            )


def _named_in(given: Any, keys: list[str]) -> set[str]:
    if not keys:
        return set()
    halves = {half: key for key in keys for half in (key[:_HALF], key[-_HALF:])}
    names: list[str] = []
    text = "".join(_values_in(given, names)) + "".join(names)
    digits = _NO_DIGITS.sub("", _ESCAPED_DIGIT.sub(lambda digit: chr(int(digit[1], 16)), text).lower())
    return {halves[part] for at in range(len(digits)) if (part := digits[at : at + _HALF]) in halves}


def _values_in(given: Any, names: list[str]) -> Iterator[str]:
    """Objects' keys go into `names`, so that they do not part two values that a flow may join."""
    waiting, seen = [given], set[int]()
    while waiting:
        each = waiting.pop()
        if isinstance(each, dict | list):
            if id(each) in seen:
                continue  # A value from Python can contain itself, and is refused later.
            seen.add(id(each))
        if isinstance(each, msgspec.Struct):
            waiting += msgspec.structs.astuple(each)[::-1]
        elif isinstance(each, dict):
            names += map(str, each)
            waiting += reversed(each.values())
        elif isinstance(each, list | tuple):
            waiting += reversed(each)
        elif each is not None:
            yield str(each)
