"""A second message, a chat's owner, and its one stream."""

import itertools

import pytest
import trio

import trioflow
from tests.chats.support import ANN, BOB, SKILLS, Parrot, ask, chat_flow, say, statuses, until_turns_end
from trioflow.core.chats.transcript import NO_RESULT
from trioflow.core.state.callers import ADMIN
from trioflow.runtime.settings import Settings
from trioflow.store.interface import StoreError
from trioflow.store.memory import MemoryStore
from trioflow.testing import open_lab


def lab_of(if_busy="ENQUEUE", **options):
    return open_lab(chat_flow({"ifBusy": if_busy}), skills=SKILLS, **{"model": Parrot()} | options)


async def test_queued_turns_run_in_order_and_a_terminated_one_is_passed_over(autojump_clock):
    async with lab_of(settings=Settings(limits=trioflow.Limits(queued_turns=3))) as lab:
        turns = [await say(lab.engine, text) for text in ("slow", "never", "two", "three")]
        with pytest.raises(trioflow.Overloaded, match="queued_turns"):
            await say(lab.engine, "too many")
        await turns[1].operate("TERMINATE")
        await lab.crash()
        assert await statuses(lab.engine) == ["running", "terminated", "queued", "queued"]
        assert list(lab.engine.host.actors) == [turns[0].id]
        assert await lab.engine.instance(turns[3].id).result() == [3, "re three"]
        assert [text for role, text in lab.seams.model.last if role == "user"] == ["slow", "two", "three"]


async def test_an_interrupted_turn_keeps_its_message_and_its_call_gets_a_result(autojump_clock):
    async with lab_of("INTERRUPT") as lab:
        first = await say(lab.engine, "call slowly")
        await lab.settle()
        await say(lab.engine, "slow", count=5)
        assert await ask(lab.engine, "last") == [6, "re last"]
        texts = [text for _, text in lab.seams.model.last]
        assert texts == ["call slowly", "", NO_RESULT, "slow", "last"]
        assert (await first.state()).reason_code == "interrupted"


async def test_a_busy_chat_rejects_all_but_a_repeat(autojump_clock):
    async with lab_of("REJECT") as lab:
        first = await say(lab.engine, "slow", key="once")
        await lab.crash()
        with pytest.raises(trioflow.Conflict) as refusal:
            await say(lab.engine, "two")
        assert refusal.value.code == "chat_busy"
        repeat = await say(lab.engine, "slow", key="once")
        assert repeat.id == first.id
        await repeat.result()
        assert await ask(lab.engine, "two") == [2, "re two"]


class DyingStore(MemoryStore):
    """Just before or just after one commit, the engine is killed or the commit fails."""

    def __init__(self, step, fault):
        super().__init__()
        self.steps_left, self.fault, self.lab = step, fault, None

    async def commit(self, writes):
        await self._step()
        left_out = await super().commit(writes)
        await self._step()
        return left_out

    async def _step(self):
        self.steps_left -= 1
        if self.steps_left == -1:
            if self.fault == "failure":
                raise StoreError("failed")
            self.lab._kill()
            await trio.sleep_forever()


@pytest.mark.parametrize("fault", ["kill", "failure"])
@pytest.mark.parametrize("if_busy", ["ENQUEUE", "INTERRUPT"])
async def test_no_turn_is_lost_or_doubled_by_a_fault_at_any_commit(autojump_clock, if_busy, fault):
    texts = ["slow 1", "slow 2", "slow 3"]
    for step in itertools.count():
        async with lab_of(if_busy, store=(store := DyingStore(step, fault))) as lab:
            store.lab = lab
            for text in texts:
                try:
                    await say(lab.engine, text, key=text)
                except trioflow.Unavailable:
                    await lab.settle()
                    await say(lab.engine, text, key=text)
            await trio.sleep(100)
            earlier = "completed" if if_busy == "ENQUEUE" else "terminated"
            assert await statuses(lab.engine) == [earlier, earlier, "completed"]
            assert [text for role, text in lab.seams.model.last if role == "user"] == texts
        if store.steps_left >= 0:
            break
    assert step > 15


async def test_a_set_aside_turn_holds_its_chat_until_it_is_terminated(autojump_clock):
    async with lab_of() as lab:
        await ask(lab.engine, "one")
        broken, queued = await say(lab.engine, "slow"), await say(lab.engine, "three")
        entries = lab.seams.store._families[broken.id].entries
        entries[0] = (entries[0][0], b"damaged", entries[0][2])
        await lab.crash()
        assert await statuses(lab.engine) == ["completed", "set_aside", "queued"]
        await lab.engine.instance(broken.id).operate("TERMINATE")
        assert await lab.engine.instance(queued.id).result() == [2, "re three"]


async def test_a_chat_is_its_first_users(autojump_clock):
    async with open_lab([chat_flow(), chat_flow(id="other")], skills=SKILLS, model=Parrot()) as lab:
        engine = lab.engine
        for chat_id, caller in (("c", ANN), ("d", BOB), ("e", ANN), ("c", ANN)):
            await trio.sleep(1)
            await ask(engine, f"in {chat_id}", chat_id=chat_id, caller=caller)
        theirs = engine.chat("c", BOB)
        for attempt in (theirs.read, theirs.reader, theirs.delete, lambda: say(engine, "x", caller=ADMIN)):
            with pytest.raises(trioflow.Forbidden):
                await attempt()
        with pytest.raises(trioflow.Conflict, match="flow 'main'"):
            await engine.start("other", {"message": "x"}, chat_id="c", caller=ANN)
        for chat_id in ("", "a/b", "..", "x" * 257, "\ud800"):
            with pytest.raises(trioflow.InvalidInput, match="chat's id"):
                await say(engine, "x", chat_id)
        page = await engine.chats(limit=1, caller=ANN)
        rest = await engine.chats(cursor=page.next, caller=ANN)
        assert [(each.title, each.last_turn) for each in page.items + rest.items] == [
            ("in c", 2),
            ("in e", 1),
        ]
        assert len((await engine.chats()).items) == 3
        latest = await engine.chat("c").read(limit=1)
        earlier = await engine.chat("c").read(cursor=latest.next)
        assert [each.number for each in earlier.turns + latest.turns] == [1, 2] and earlier.next is None


async def test_one_stream_has_every_turn_and_resumes_from_any_event(autojump_clock):
    async with lab_of() as lab:
        turns = [await say(lab.engine, text) for text in ("slow", "call it")]
        chat = lab.engine.chat("c", ANN)
        assert (await chat.read()).follow_after == 10**9
        seen = await until_turns_end(events := chat.events(), 2)
        own = [(n * 10**9 + e.seq, e.event_type) for n in (1, 2) async for e in turns[n - 1].events()]
        stored = [each for each in seen if each.seq]
        assert [(each.seq, each.event_type) for each in stored] == own
        second = [each for each in stored if each.seq > 2 * 10**9]
        assert [each.variables for each in second[:2]] == [{"message": "call it"}, {"count": 1}]
        for before, event in itertools.pairwise(stored):
            assert await anext(chat.events(before.seq)) == event
        with pytest.raises(trioflow.InvalidInput):
            await chat.reader(4 * 10**9)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(until_turns_end, events, 1)
            nursery.start_soon(until_turns_end, chat.events((await chat.read()).follow_after), 1)
            await lab.settle()
            await say(lab.engine, "three")


async def test_deleting_stops_its_turns_and_its_readers_and_frees_its_id(autojump_clock):
    async with lab_of() as lab:
        turns = [await say(lab.engine, text) for text in ("slow", "queued")]
        events = lab.engine.chat("c", ANN).events()
        await anext(events)
        assert (await lab.engine.chat("c", ANN).delete()).deleted_turns == 2
        assert await ask(lab.engine, "mine", caller=BOB) == [1, "re mine"]
        for attempt in (turns[0].state, turns[1].state, lambda: until_turns_end(events, 3)):
            with pytest.raises(trioflow.NotFound):
                await attempt()
        assert "queued" not in str(lab.seams.model.requests)
