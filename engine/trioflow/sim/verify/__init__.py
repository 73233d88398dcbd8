"""An exhaustive search of the pure core: every order of events and every choice, within a budget."""

from trioflow.sim.verify.explorer import Exploration, Explorer, Finding
from trioflow.sim.verify.moves import Budget, Inputs, Move
from trioflow.sim.verify.transitions import Check, Observer, State, Transition, Violation

__all__ = [
    "Budget",
    "Check",
    "Exploration",
    "Explorer",
    "Finding",
    "Inputs",
    "Move",
    "Observer",
    "State",
    "Transition",
    "Violation",
]
