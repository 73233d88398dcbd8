"""A user who sends every instance of a trial as a turn of one chat, and follows that chat's stream."""

import trio

from trioflow.errors import Refused, Unavailable
from trioflow.events.encoding import head, renumbered
from trioflow.runtime.chats.views import EVENTS_PER_TURN
from trioflow.sim.actors.clients import RETRY_SECONDS
from trioflow.sim.harness.trace import CHAT_ID, Trace
from trioflow.sim.harness.world import Violation, World

_PAUSES_SECONDS = (0, 0, 0.1, 2, 60)


async def until_sent(trace: Trace) -> None:
    """A message comes at once, a little later, or when the one before it has been answered."""
    if position := trace.chat.index(trace):
        dice = trace.world.dice(trace.number, "chat")
        if dice.random() < 0.3:
            await trace.chat[position - 1].ended.wait()
        await trio.sleep(dice.choice(_PAUSES_SECONDS))


async def follow_chat(world: World, chat: list[Trace]) -> None:
    """It connects anew after each batch, of which it may keep only a part."""
    await chat[0].ended.wait()
    seen, after, dice = bytearray(), 0, world.dice(0, "chat")
    while not all(each.ended.is_set() for each in chat) or after < _last_event(chat):
        engine = await world.machine.running()
        try:
            lines = (await (await engine.chat(CHAT_ID).reader(after)).lines()).splitlines(keepends=True)
        except Unavailable:
            world.count_try()
            await trio.sleep(RETRY_SECONDS)
            continue
        except Refused as refusal:
            return world.stop(Violation("readers_get_the_log", f"The chat's reader was refused: {refusal}"))
        for line in lines[: dice.choice((len(lines), dice.randint(1, len(lines))))]:
            if seq := head(line)[1]:
                after = int(seq)
                seen += line
    logs = (renumbered(bytes(each.log), _first_event(each)) for each in sorted(chat, key=_first_event))
    if seen != b"".join(logs):
        world.stop(Violation("readers_get_the_log", "The chat's stream is not its turns' events in order."))
    return None


def _first_event(trace: Trace) -> int:
    assert trace.family.turn is not None
    return trace.family.turn.number * EVENTS_PER_TURN


def _last_event(chat: list[Trace]) -> int:
    return max(_first_event(each) + each.last_seq for each in chat)
