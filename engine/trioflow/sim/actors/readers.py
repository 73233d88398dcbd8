"""Readers of an instance's stream and of its first child's, who dawdle and reconnect."""

import trio

from trioflow.core.state.facts.instances import ChildCreated
from trioflow.errors import Refused, Unavailable
from trioflow.events.encoding import head
from trioflow.sim.actors.clients import RETRY_SECONDS
from trioflow.sim.harness.trace import Began, Observer, Received, Trace, on
from trioflow.sim.harness.world import Violation

_HEARTBEAT = b'{"eventType":"flow_heartbeat"'
_AWAY_SECONDS = (0, 1, 60, 7 * 86_400)


class Readers(Observer):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._follows_root = self._follows_child = False

    @on(Began)
    def follow_root(self, began: Began) -> None:
        if not self._follows_root:
            self._follows_root = True
            self.world.nursery.start_soon(self._follow, began.root, str(self.trace.number))

    @on(ChildCreated)
    def follow_child(self, child: ChildCreated) -> None:
        if not self._follows_child:
            self._follows_child = True
            site = f"{self.trace.number}.{child.flow_id}"
            self.world.nursery.start_soon(self._follow, f"{self.trace.root}.{child.key}", site)

    async def _follow(self, instance_id: str, site: str) -> None:
        trace, world, after = self.trace, self.world, 0
        while True:
            engine = await world.machine.running()
            try:
                reader = await engine.instance(instance_id).reader(after)
                while lines := await reader.lines():
                    if _HEARTBEAT in lines:
                        every = lines.splitlines(keepends=True)
                        if not (lines := b"".join(line for line in every if not line.startswith(_HEARTBEAT))):
                            continue
                    kind, dice = world.faults.draw("stream", site)
                    if kind == "reader_reconnects":
                        # The connection breaks after any one event of the batch.
                        every = lines.splitlines(keepends=True)
                        lines = b"".join(every[: dice.randint(1, len(every))])
                    after = int(head(lines[lines.rfind(b"\n", 0, -1) + 1 :])[1] or 0)
                    trace.tell(Received(instance_id, lines, False))
                    if kind:
                        await trio.sleep(dice.choice(_AWAY_SECONDS))
                    if kind == "reader_reconnects":
                        break
                else:
                    return trace.tell(Received(instance_id, b"", True))
            except Unavailable:
                world.count_try()
                await trio.sleep(RETRY_SECONDS)
            except Refused as refusal:
                message = f"A reader that had got as far as event {after} was refused: {refusal}"
                return world.stop(Violation("readers_get_the_log", message), trace.number)
