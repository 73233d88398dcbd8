"""Operators who terminate an instance or one of its children, or pause it for a while."""

import trio

from trioflow.core.commands import Operation
from trioflow.sim.actors.clients import LATE_SECONDS, operate
from trioflow.sim.harness.trace import Interference, Observer, on


class Operators(Observer):
    @on(Interference)
    def notice(self, interference: Interference) -> None:
        self.world.nursery.start_soon(self._interfere, interference)

    async def _interfere(self, interference: Interference) -> None:
        trace, dice = self.trace, interference.dice
        instance_id = dice.choice(list(trace.family.instances.values())).id

        async def resume() -> None:
            await trio.sleep(dice.choice((0, *LATE_SECONDS)))
            await operate(trace, instance_id, Operation(operation="RESUME"))

        if interference.kind == "terminate":
            await operate(trace, instance_id, Operation(operation="TERMINATE"))
        else:
            await operate(trace, instance_id, Operation(operation="PAUSE"), then=resume)
