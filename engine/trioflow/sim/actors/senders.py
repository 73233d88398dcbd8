"""Whoever sends the signals that a flow waits for."""

from random import Random
from typing import Any

import trio

from trioflow.core.state.facts.work import Subscribed
from trioflow.core.state.family import InstanceState
from trioflow.definition.graph import Node
from trioflow.sim.actors.clients import give_up, signal
from trioflow.sim.harness.trace import Observer, on
from trioflow.sim.scenario.plan import UNWRITTEN
from trioflow.sim.scenario.recipes import ScenarioError

_USUAL_SECONDS = (0, 0, 0, 1, 1, 60, 86_400)
_TRIES_AT_A_FILTER = 40


class Senders(Observer):
    @on(Subscribed)
    def notice(self, subscribed: Subscribed) -> None:
        instance = self.trace.family.instances[subscribed.instance]
        self.world.nursery.start_soon(
            self._send, instance, self.trace.node(instance, subscribed.run), subscribed
        )

    async def _send(self, instance: InstanceState, node: Node, subscribed: Subscribed) -> None:
        trace, world, plan = self.trace, self.world, self.world.plan
        label = plan.label(instance.flow_id, node.id)
        conduct, dice = (
            plan.activities.get((instance.flow_id, node.id), UNWRITTEN),
            world.dice(trace.number, label),
        )
        subscription = trace.family.subscriptions.get(subscribed.run)

        def is_waiting() -> bool:
            return subscription is not None and trace.family.subscriptions.get(subscribed.run) is subscription

        def payload(dice: Random) -> Any:
            if conduct.output is None:
                return plan.shapes.outputs[instance.flow_id].key(node.id).invent(dice)
            try:
                return conduct.output(dice, {"input": instance.variables})
            except ScenarioError as error:
                return world.stop(error)

        async def rival(dice: Random) -> None:
            await signal(trace, dice.choice((instance.id, None)), subscribed.event, payload(dice), label)

        listens, written = node.kind == "LISTEN", conduct.written.signals
        count = _TRIES_AT_A_FILTER if not listens else dice.randrange(4) if written is None else written
        for index in range(count):
            if listens or not index:
                await trio.sleep(world.delay(trace.number, label, conduct.delay, _USUAL_SECONDS))
            if not is_waiting():
                return
            await signal(trace, instance.id, subscribed.event, payload(dice), label, rival)
        if not listens and is_waiting() and node.timeout_ms is None:
            why = f"No payload passed the filter of {label}. Give it an `output` in a scenario."
            await give_up(trace, instance.id, why)
