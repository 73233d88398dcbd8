"""Learning which optional fields an endpoint refuses, so that no table of providers is needed."""

import re

import msgspec

from trioflow.models.protocols.api import OptionalField

_MAX_REMEMBERED = 1000
# "Invalid schema for response_format" is about one schema. "json_schema is unavailable" is about them all.
_ABOUT_THE_VALUE = re.compile(r"\bschema\b", re.IGNORECASE)


class Refusal(msgspec.Struct, frozen=True):
    model: str | None
    path: tuple[str, ...]
    value: bytes | None
    """None if the field is refused whatever it holds."""


class Refusals:
    def __init__(self) -> None:
        self._known: dict[Refusal, None] = {}

    def allow(self, model: str | None, field: OptionalField) -> bool:
        values = (None, msgspec.json.encode(field.value))
        return not any(Refusal(model, field.path, value) in self._known for value in values)

    def remember(self, refusal: Refusal) -> bool:
        """Returns whether it is news."""
        if refusal in self._known:
            return False
        if len(self._known) == _MAX_REMEMBERED:
            del self._known[next(iter(self._known))]
        self._known[refusal] = None
        return True


def suspects(
    complaint: str, model: str | None, sent: list[OptionalField], answer_format: OptionalField | None
) -> list[Refusal]:
    """The fields that a complaint names. One that names none may still be about the answer's format."""
    words = set(re.findall(r"\w+", complaint))
    refusals = []
    for field in sent:
        if not words.isdisjoint(field.path) or (field is answer_format and "json_schema" in words):
            only_this = field is answer_format and _ABOUT_THE_VALUE.search(complaint)
            refusals.append(
                Refusal(model, field.path, msgspec.json.encode(field.value) if only_this else None)
            )
    if not refusals and answer_format is not None and answer_format in sent:
        return [Refusal(model, answer_format.path, msgspec.json.encode(answer_format.value))]
    return refusals
