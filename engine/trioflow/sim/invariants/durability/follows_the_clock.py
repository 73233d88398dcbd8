"""Once a wrong clock is right again, so is each instance's time, from which its timers count."""

import trio

from trioflow.events.contract import FlowStep
from trioflow.sim.harness.trace import on
from trioflow.sim.invariants.base import Invariant

_LONGEST_TURN_SECONDS = 120
"""A slow store can commit this late what was decided by the wrong clock."""


class FollowsTheClock(Invariant):
    @on(FlowStep)
    def check(self, event: FlowStep) -> None:
        clock = self.world.clock
        if (
            event.timestamp > clock.true_ms()
            and trio.current_time() > clock.wrong_until + _LONGEST_TURN_SECONDS
        ):
            self.broken(
                f"At {event.activity_id}, the instance still keeps the time of a clock that was ahead."
            )
