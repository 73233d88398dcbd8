"""What a label may be, in a flow and in a start."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from trioflow.errors import InvalidInput

MAX_LABELS = 20
MAX_LABEL_CHARS = 100
_NAME = re.compile(r"[\w.-]{1,40}")


def check_label_names(names: Collection[Any]) -> None:
    if len(names) > MAX_LABELS:
        raise InvalidInput(f"{len(names):,} labels are more than the limit of {MAX_LABELS}")
    for name in names:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise InvalidInput(f"the label name {name!r:.60} must be 1 to 40 letters, digits, _, . or -")


def check_given_labels(given: Mapping[str, Any], declared: Collection[str]) -> None:
    check_label_names(given)
    for name, value in given.items():
        if name in declared:
            raise InvalidInput(f"the flow sets the label {name!r} itself, so a start cannot")
        if not isinstance(value, str) or not 0 < len(value) <= MAX_LABEL_CHARS:
            raise InvalidInput(f"the label {name!r} must be text of 1 to {MAX_LABEL_CHARS} characters")
