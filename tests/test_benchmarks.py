"""The benchmarks that need no server or peer still run, and their own checks of the work hold."""

from importlib import import_module

import pytest

from benchmarks.support.measure import Options


@pytest.mark.parametrize("name", ["chats", "going_back", "growth", "search", "steps", "tokens"])
def test_a_benchmark_gives_its_figures_at_a_small_size(name):
    rows = list(import_module(f"benchmarks.{name}").run(Options(rounds=1, alone=True, scale=0.01)))
    assert rows and all(row.value > 0 for row in rows)
