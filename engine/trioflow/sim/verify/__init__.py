"""An exhaustive search of the pure core: every order of events and every choice, within a budget.

The `explorer` tests the engine itself: it makes all `moves`, and runs the `checks` after each. `flows` is
`trioflow verify`, which judges a user's flow with a search of its own.
"""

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
