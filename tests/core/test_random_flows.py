from collections import Counter

import trio
import trio.testing
from hypothesis import given, settings

from tests.core.random_flows import WORK, Builder, blocks
from tests.support import assert_well_formed, started


@settings(max_examples=150)
@given(blocks(WORK))
def test_nested_forks_choices_and_loops_run_each_activity_as_often_as_their_nesting_says(block):
    builder = Builder()

    async def run_it():
        async with started(*builder.flows(block)) as (run, calls):
            await run.result()
            assert Counter(calls.finished) == +builder.expected
            assert len({key for _, key, _ in calls}) == len(calls)
            assert_well_formed(await run.log())

    trio.run(run_it, clock=trio.testing.MockClock(autojump_threshold=0))
