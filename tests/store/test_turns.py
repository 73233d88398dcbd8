"""What every store does with the turns of chats."""

from tests.store.test_contract import store  # noqa: F401
from tests.store.writes import entry, first, row
from trioflow.store.interface import IndexChanges, TurnRow

# ruff: noqa: F811


def turn(chat, number, state="begun", owner="ann", flow="flow"):
    return TurnRow(chat, number, f"{number}{owner}{len(chat)}", flow, owner, 1000, state, b"%d" % number)


def starting(*arguments, **more):
    new = turn(*arguments, **more)
    return first(new.root, IndexChanges(turn=new))


def ending(chat, number, at, state="ended"):
    ended = turn(chat, number, state)
    return entry(ended.root, 2, row=row(ended.root, ended_at_ms=at), indexes=IndexChanges(turn=ended))


async def numbers(store, *arguments, **more):
    return [each.number for each in await store.turns(*arguments, **{"limit": 9} | more)]


async def test_a_turn_is_taken_once_and_only_after_its_owners_last(store):
    chat = "c\0'"
    assert await store.commit([starting(chat, 1), starting(chat, 1, owner="bob")]) == ["1bob3"]
    for refused in (starting(chat, 3), starting(chat, 2, owner="bob"), starting("none", 2)):
        assert await store.commit([refused]) == [refused.root]
        assert await store.family(refused.root) is None
    for write in (starting(chat, 2, "waiting"), starting(chat, 3, "waiting")):
        assert not await store.commit([write])
    assert await store.stalled_chats() == []
    await store.commit([ending(chat, 1, 5)])
    assert await store.stalled_chats() == [chat]
    assert await store.turns(chat, "ended", limit=9, with_records=True) == [turn(chat, 1, "ended")]
    assert await store.turn("2ann3") == turn(chat, 2, "waiting")
    assert await numbers(store, chat, "open") == await numbers(store, chat, limit=2) == [2, 3]
    assert await numbers(store, chat, after=0, limit=2) == await numbers(store, chat, before=3) == [1, 2]


async def test_chats_are_listed_by_their_last_turns(store):
    await store.commit([starting("a", 1), starting("bb", 1, owner="bob", flow="other")])
    await store.commit([starting("a", 2, "interrupting")])

    async def listed(**filters):
        return [(each.chat_id, each.number) for each in await store.last_turns(limit=9, **filters)]

    assert await listed() == [("a", 2), ("bb", 1)]
    assert await listed(owner="ann") == [("a", 2)]
    assert await listed(flow_id="other") == await listed(before="2ann1") == [("bb", 1)]
    assert await store.stalled_chats() == ["a"]


async def test_a_chat_is_pruned_oldest_first_and_not_while_it_is_busy(store):
    for write in (starting("a", 1), ending("a", 1, 1), starting("a", 2), starting("a", 3, "waiting")):
        await store.commit([write])
    await store.commit([ending("a", 3, 2, "dropped")])
    assert await store.prune(10, 9) == []
    await store.commit([ending("a", 2, 20)])
    assert await store.prune(10, 9) == ["1ann1"]
    assert await numbers(store, "a") == [2, 3]
    await store.delete_families(["2ann1", "3ann1"])
    assert await numbers(store, "a") == await store.last_turns(limit=9) == []
    assert not await store.commit([starting("a", 1, owner="bob")])
