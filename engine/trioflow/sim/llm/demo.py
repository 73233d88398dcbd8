"""The simulated model that knows the lines of every bundled example."""

from pathlib import Path

from trioflow.sim.model import SimulatedModel
from trioflow.sim.model_script import ModelScript, load_script

_EXAMPLES = Path(__file__).parents[2] / "examples"


def demo_model(tokens_per_second: float | None = 40) -> SimulatedModel:
    """The default pace is slow enough to watch. Any other conversation gets a seeded reply."""
    scripts = [load_script(path) for path in sorted(_EXAMPLES.glob("*/model/script.yaml"))]
    replies = tuple(reply for script in scripts for reply in script.replies)
    return SimulatedModel(ModelScript(replies=replies, tokens_per_second=tokens_per_second))
