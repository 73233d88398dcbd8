import gc

import pytest

import trioflow
from tests.support import flow, human

FLOW = flow("start > ask > end", {"ask": human()})


@pytest.mark.parametrize(("chosen", "while_open"), [(700, 50_000), (1234, 1234), (0, 0)])
async def test_an_open_engine_raises_only_pythons_default_threshold(chosen, while_open):
    before = gc.get_threshold()
    gc.set_threshold(chosen)
    try:
        async with trioflow.open_engine(FLOW):
            async with trioflow.open_engine(FLOW):
                pass
            assert gc.get_threshold() == (while_open, *before[1:])
        assert gc.get_threshold()[0] == chosen
    finally:
        gc.set_threshold(*before)
