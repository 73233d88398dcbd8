"""One chat on several nodes, with a real database."""

import os
from contextlib import AsyncExitStack

import pytest
import trio

import trioflow
from tests.chats.support import ANN, SKILLS, Parrot, ask, chat_flow, said, say, statuses, until_turns_end
from tests.cluster.nodes import PATIENCE_SECONDS, eventually
from tests.cluster.test_copy_store import copy_store
from trioflow.store.keys import KEY_VARIABLE, new_key_text


@pytest.fixture(autouse=True)
def secret_key(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, new_key_text())


async def two_nodes(stack, url, main, model):
    options = {
        "database": url,
        "skills": SKILLS,
        "model": model,
        "settings": trioflow.Settings(lease_seconds=2),
    }
    nodes = [await stack.enter_async_context(trioflow.open_engine(main, **options)) for _ in range(2)]
    await eventually(lambda: all(len(node.host.leases.shards) == 32 for node in nodes))
    stack.enter_context(trio.fail_after(PATIENCE_SECONDS))
    return sorted(nodes, key=lambda node: not node.host.owns("c"))


async def test_messages_that_race_on_two_nodes_become_turns_in_one_order(database_url):
    async with AsyncExitStack() as stack:
        holder, other = await two_nodes(stack, database_url, chat_flow(), Parrot(0.02))
        await ask(holder, "first")
        events = other.chat("c", ANN).events((await other.chat("c").read()).follow_after)
        async with trio.open_nursery() as nursery:
            for number in range(8):
                nursery.start_soon(say, (holder, other)[number % 2], f"slow {number}")
            seen = await until_turns_end(events, 8)
        assert [each.result[0] for each in seen if each.event_type == "flow_complete"] == [*range(2, 10)]
        assert sorted((await said(other))[2::2]) == [f"slow {number}" for number in range(8)]
        assert (await other.chat("c", ANN).delete()).deleted_turns == 9


async def test_of_messages_that_race_one_is_taken_and_the_rest_rejected(database_url):
    async def attempt(node):
        try:
            await say(node, "slow")
        except trioflow.Conflict as refusal:
            codes.append(refusal.code)

    async with AsyncExitStack() as stack:
        nodes, codes = await two_nodes(stack, database_url, chat_flow({"ifBusy": "REJECT"}), Parrot(60)), []
        async with trio.open_nursery() as nursery:
            for node in nodes * 2:
                nursery.start_soon(attempt, node)
        assert codes == ["chat_busy"] * 3 and await statuses(nodes[1]) == ["running"]


async def test_a_busy_chat_is_copied_from_a_folder_and_interrupted_from_any_node(database_url, tmp_path):
    variables = {"secret": {"type": "password", "scope": "chat"}}
    main = chat_flow({"ifBusy": "INTERRUPT"}, variables, "{{ [count, secret | length] }}")
    async with trioflow.open_engine(main, tmp_path, skills=SKILLS, model=Parrot(60)) as engine:
        await ask(engine, "one", secret=os.urandom(8).hex())
        await say(engine, "slow")
    assert await copy_store(tmp_path, database_url) == 0
    async with AsyncExitStack() as stack:
        _, other = await two_nodes(stack, database_url, main, Parrot(60))
        assert await ask(other, "three") == [2, 16]
        assert await said(other) == ["one", "re one", "slow", "three", "re three"]
