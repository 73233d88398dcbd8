"""A reference model of routing, written from the manual. It shares no code with the core."""

from tests.core.reference.observer import AgreesWithModel

__all__ = ["AgreesWithModel"]
