"""What a family knows of itself as a turn of a chat."""

from typing import Any, Literal

from msgspec import Struct

Stage = Literal["waiting", "interrupting", "begun"]


class ChatTurn(Struct):
    number: int
    stage: Stage
    given: tuple[str, ...]
    """The chat's variables that its start supplied."""
    message: str
    """The user's, as it came. The flow may change the variable."""
    messages: list[dict[str, Any]] = []
    """Its agents'. Each call is followed at once by its result, whose content is None until it is known."""
    first_result: dict[int, int] = {}
    """By run, the place in `messages` of the first result of its latest calls."""
