"""Reasoning that chat completions carry in pieces: between tags in the text, or as `reasoning_details`."""

from typing import Any, Literal

from trioflow.models.protocols.reader import Progress, require_room_for_block

_OPEN, _CLOSE = "<think>", "</think>"
_LONGEST_INDENT = 64
_GROWING_FIELDS = ("text", "summary")


class ThinkTags:
    """Parts a leading `<think>…</think>` from the answer. A tag can be split over any number of pieces."""

    def __init__(self) -> None:
        self.place: Literal["start", "inside", "after", "answer"] = "start"
        self.found = False
        self._held = ""

    def feed(self, piece: str) -> Progress:
        text, thinking, self._held = self._held + piece, "", ""
        if self.place == "start":
            opening = text.lstrip()
            if opening.startswith(_OPEN):
                self.place, self.found, text = "inside", True, opening.removeprefix(_OPEN)
            elif _OPEN.startswith(opening) and len(text) < _LONGEST_INDENT:
                self._held = text
                return "", ""
            else:
                self.place = "answer"
        if self.place == "inside":
            thinking, closed, text = text.partition(_CLOSE)
            if closed:
                self.place = "after"
            elif (last := thinking.rfind("<")) >= 0 and _CLOSE.startswith(thinking[last:]):
                thinking, self._held = thinking[:last], thinking[last:]
        if self.place == "after" and (text := text.lstrip()):
            self.place = "answer"
        return thinking, text

    def flush(self) -> Progress:
        """What looked like the start of a tag, and was not."""
        held, self._held = self._held, ""
        return (held, "") if self.found else ("", held)


class ReasoningDetails:
    """A signature covers its block's whole text, so the block must go back whole and not in fragments."""

    def __init__(self) -> None:
        self._blocks: list[dict[str, Any]] = []
        self._pieces: list[dict[str, list[str]]] = []

    def add(self, fragment: dict[str, Any]) -> str:
        """Returns the reasoning that can be read in it."""
        if not self._blocks or not _continues(self._blocks[-1], fragment):
            require_room_for_block(len(self._blocks))
            self._blocks.append({})
            self._pieces.append({})
        block, readable = self._blocks[-1], ""
        for key, value in fragment.items():
            if key in _GROWING_FIELDS and isinstance(value, str):
                self._pieces[-1].setdefault(key, []).append(value)
                readable += value
            elif value or key not in block:
                block[key] = value
        return readable

    def whole(self) -> list[dict[str, Any]]:
        return [
            block | {key: "".join(texts) for key, texts in pieces.items()}
            for block, pieces in zip(self._blocks, self._pieces, strict=True)
        ]


def _continues(block: dict[str, Any], fragment: dict[str, Any]) -> bool:
    """Encrypted `data` comes whole, and a signature ends its block. Several blocks can share an index."""
    if "data" in fragment or (block.get("signature") and fragment.get("text")):
        return False
    return all(
        block.get(key) is None or fragment.get(key) in (None, block[key]) for key in ("type", "index", "id")
    )
