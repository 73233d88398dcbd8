"""Whoever sends the signals that a flow waits for, and whatever a source follows."""

from collections import Counter
from collections.abc import Awaitable, Callable
from random import Random
from typing import Any

import trio

from trioflow.activities.work import Work
from trioflow.core.state.facts.work import Subscribed
from trioflow.core.state.family import InstanceState
from trioflow.definition.expressions.compiling import is_template
from trioflow.definition.graph import Node
from trioflow.events.contract import FlowStart
from trioflow.sim.actors.clients import give_up, signal
from trioflow.sim.harness.trace import Observer, Trace, on
from trioflow.sim.scenario.plan import UNWRITTEN, Conduct
from trioflow.sim.scenario.recipes import ScenarioError

_USUAL_SECONDS = (0, 0, 0, 1, 1, 60, 86_400)
_TRIES_AT_A_FILTER = 40
_RESEND_SECONDS = 7 * 86_400
_OWN_EMIT_SECONDS = 365 * 86_400
"""How long a WAIT is left to the family's own EMIT, which going back or a failure may have ruled out."""


class Senders(Observer):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        trace.follow_source = self._follow
        self._acknowledged: Counter[int] = Counter()
        """By run, how many messages its source has seen committed."""

    @on(FlowStart)
    def send_early(self, event: FlowStart) -> None:
        """Perhaps a signal comes before its activity has subscribed."""
        trace, plan = self.trace, self.world.plan
        nodes = [
            node
            for node in plan.program.graphs[event.flow_id].nodes.values()
            if node.awaited_event and node.config.source is None and not is_template(node.awaited_event)
        ]
        instances = trace.family.instances.values() if nodes else ()
        if (instance := next((each for each in instances if each.id == event.process_inst_id), None)) is None:
            return
        started = {run.activity for run in instance.runs.values()}
        for node in nodes:
            if (
                (name := node.awaited_event)
                and node.id not in started
                and self._is_from_outside(instance, node)
            ):
                label = plan.label(instance.flow_id, node.id)
                kind, dice = self.world.faults.draw("before_wait", f"{trace.number}.{label}")
                if kind:
                    payload = self._payload(instance, node, dice)
                    self.world.nursery.start_soon(signal, trace, instance.id, name, payload, label)

    def _is_from_outside(self, instance: InstanceState, node: Node) -> bool:
        return (
            not self.world.plan.program.emits_to_itself(node)
            or self._conduct(instance, node) is not UNWRITTEN
        )

    @on(Subscribed)
    def notice(self, subscribed: Subscribed) -> None:
        instance = self.trace.family.instances[subscribed.instance]
        if (node := self.trace.node(instance, subscribed.run)).config.source is None:
            self.world.nursery.start_soon(self._send, instance, node, subscribed)

    async def _send(self, instance: InstanceState, node: Node, subscribed: Subscribed) -> None:
        trace, label = self.trace, self.world.plan.label(instance.flow_id, node.id)
        subscription = trace.family.subscriptions.get(subscribed.run)

        def is_waiting() -> bool:
            return subscription is not None and trace.family.subscriptions.get(subscribed.run) is subscription

        async def rival(dice: Random) -> None:
            to = dice.choice((instance.id, None))
            await signal(trace, to, subscribed.event, self._payload(instance, node, dice), label)

        async def send(payload: Any) -> None:
            await signal(trace, instance.id, subscribed.event, payload, label, rival)

        if not self._is_from_outside(instance, node):
            if node.kind == "LISTEN":
                return
            await trio.sleep(_OWN_EMIT_SECONDS)
        elif self.world.faults.draw("wait", f"{trace.number}.{label}").kind:
            if node.kind == "LISTEN" or node.has_timeout:
                return
            # Nothing may end this wait, and every instance must end, so the sender tries again in the end.
            await trio.sleep(_RESEND_SECONDS)
            if is_waiting():
                self.world.tally.stalled[label] += 1
        await self._send_all(instance, node, send, is_waiting)

    async def _follow(self, work: Work) -> None:
        """Like a queue, it repeats its last message to a source that has started again."""
        family, run = self.trace.family, work.job.run
        instance, node = family.instances[work.job.instance], work.node

        async def send(payload: Any) -> None:
            await work.deliver(payload, f"{run}/{self._acknowledged[run]}")
            self._acknowledged[run] += 1

        if done := self._acknowledged[run]:
            payload = self._payload(instance, node, self.world.dice(self.trace.number, node.id))
            await work.deliver(payload, f"{run}/{done - 1}")
        await self._send_all(
            instance, node, send, lambda: work.job.id in family.jobs, done if node.kind == "LISTEN" else 0
        )

    async def _send_all(
        self,
        instance: InstanceState,
        node: Node,
        send: Callable[[Any], Awaitable[None]],
        is_waiting: Callable[[], bool],
        done: int = 0,
    ) -> None:
        trace, world, conduct = self.trace, self.world, self._conduct(instance, node)
        label = world.plan.label(instance.flow_id, node.id)
        listens, written, dice = (
            node.kind == "LISTEN",
            conduct.written.signals,
            world.dice(trace.number, label),
        )
        count = _TRIES_AT_A_FILTER if not listens else dice.randrange(4) if written is None else written
        for index in range(done, count):
            if listens or not index:
                await trio.sleep(world.delay(trace.number, label, conduct.delay, _USUAL_SECONDS))
            if not is_waiting():
                return
            await send(self._payload(instance, node, dice))
        if not listens and is_waiting() and not node.has_timeout:
            why = f"No payload passed the filter of {label}. Give it an `output` in a scenario."
            # Terminating the instance cancels a source, and with it whatever that is waiting for.
            world.nursery.start_soon(give_up, trace, instance.id, why)

    def _conduct(self, instance: InstanceState, node: Node) -> Conduct:
        return self.world.plan.activities.get((instance.flow_id, node.id), UNWRITTEN)

    def _payload(self, instance: InstanceState, node: Node, dice: Random) -> Any:
        if (output := self._conduct(instance, node).output) is None:
            return self.world.invented.output(instance.flow_id, node, dice)
        try:
            return output(dice, {"input": instance.variables})
        except ScenarioError as error:
            return self.world.stop(error)
