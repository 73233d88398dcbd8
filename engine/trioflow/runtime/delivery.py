"""What became of a signal, as a Python program is told."""

from collections.abc import Sequence
from typing import Self

from trioflow.core.queries.views import SignalView


class Delivery(int):
    """How many subscriptions took a signal at once, with the rest of the reply as attributes."""

    filtered: int
    kept: bool
    error: str | None

    @classmethod
    def of(cls, replies: Sequence[SignalView]) -> Self:
        """A broadcast has one reply from each family that it reached."""
        delivery = cls(sum(reply.delivered for reply in replies))
        delivery.filtered = sum(reply.filtered for reply in replies)
        delivery.kept = any(reply.kept for reply in replies)
        delivery.error = next((reply.error for reply in replies if reply.error), None)
        return delivery

    @property
    def delivered(self) -> int:
        return int(self)
