"""What a chat remembers: messages, variables, files and passwords."""

import msgspec
import pytest
import trio

import trioflow
from tests.chats.support import ANN, SKILLS, Parrot, agent, ask, chat_flow, said, say
from tests.support import flow, gives
from trioflow.core.chats.history import estimate_tokens
from trioflow.runtime.opening import Project
from trioflow.runtime.services.retention import prune
from trioflow.store.memory import MemoryStore
from trioflow.testing import open_lab


async def test_messages_calls_results_and_variables_outlast_a_crash(autojump_clock):
    main = chat_flow(variables={"note": {"default": "-"}}, output="{{ [count, note, histories | length] }}")
    async with open_lab(main, skills=SKILLS, model=(model := Parrot())) as lab:
        assert await ask(lab.engine, "call cats", note="mine") == [1, "mine", 0]
        await lab.crash()
        assert await ask(lab.engine, "and?") == [2, "-", 4]
        result = "cats in c"
        earlier = [("user", "call cats"), ("assistant", ""), ("tool", result), ("assistant", f"re {result}")]
        assert model.last == [*earlier, ("user", "and?")]
        assert await ask(lab.engine, "reset", count=10) == [11, "-", 6]
        assert await ask(lab.engine, "other", chat_id="d") == [1, "-", 0]
        assert (await lab.engine.chat("c", ANN).read()).variables == {"count": 11}


@pytest.mark.parametrize("history, sent", [(0, ""), (2, "23"), (None, "123"), (9, "0123")])
async def test_history_is_a_number_of_turns(autojump_clock, history, sent):
    main = chat_flow({"history": 3}, history=history, output="{{ outputs.reply.text }}")
    async with open_lab(main, skills=SKILLS, model=(model := Parrot())) as lab:
        for number in "01234":
            await ask(lab.engine, number)
        assert "".join(text for role, text in model.last if role == "user") == sent + "4"
        assert await said(lab.engine) == [text for each in "01234" for text in (each, f"re {each}")]


async def test_a_budget_keeps_whole_turns_and_never_parts_a_call_from_its_result(autojump_clock):
    async with open_lab(chat_flow(historyTokens=330), skills=SKILLS, model=(model := Parrot())) as lab:
        for what in ("a", "b", "c", "d", "much", "e", "f"):
            await ask(lab.engine, f"call {what}")
    for request in model.requests:
        prompt_at = max(index for index, each in enumerate(request.messages) if each.role == "user")
        history = request.messages[:prompt_at]
        assert estimate_tokens(msgspec.to_builtins(history)) <= 330
        calls = [call.id for each in history for call in each.tool_calls]
        assert calls == [each.tool_call_id for each in history if each.role == "tool"]
    texts = [text for _, text in model.last]
    assert {"call much", "e in c"} <= set(texts) and not {"call a", "x" * 5000} & set(texts)


async def test_intents_helpers_and_tools_agents_stay_out_of_the_transcript(autojump_clock):
    activities = {
        "intent": agent(intents={"talk": "Talk."}) | {"subMode": "INTENT"},
        "rewrite": agent("rewrite", history=0),
        "judge": agent("judge", transcript=False),
        "extract": agent("extract", outputSchema={"type": "object"}),
        "reply": agent(tools=[{"flow": "lookup"}]),
    }
    main = flow("start > intent > rewrite > judge > extract > reply > end", activities, chat={})
    inner = {"inner": agent("inner"), "end": gives("found")}
    tool = flow("start > inner > end", inner, id="lookup", variables={"what": {}})
    async with open_lab([main, tool], model=Parrot()) as lab:
        await ask(lab.engine, "call it")
        assert await said(lab.engine) == ["call it", None, "found", "re found"]


async def test_a_password_is_carried_and_never_shown_or_stored_in_the_clear(autojump_clock):
    variables = {"secret": {"type": "password", "scope": "chat", "required": True}}
    main = chat_flow(variables=variables, output="{{ secret == 'hunter22hunter' }}")
    async with open_lab(main, skills=SKILLS, model=(model := Parrot())) as lab:
        with pytest.raises(trioflow.InvalidInput, match="required"):
            await say(lab.engine, "none")
        await say(lab.engine, "slow hunter22hunter", secret="hunter22hunter")
        queued = await say(lab.engine, "call hunter22hunter")
        await lab.crash()
        assert await lab.engine.instance(queued.id).result() is True
        last = lab.engine
        assert await ask(last, "again") is True
        assert ("tool", "hunter22hunter in c") in model.last and ("user", "slow hunter22hunter") in model.last
        assert (await said(last))[:3] == ["slow ********", "re slow ********", "call ********"]
        assert (await last.chats()).items[0].title == "slow ********"
        for row in await last.store.turns("c", limit=9, with_records=True):
            log = await last.store.load(row.root, whole_log=True)
            events = [lines for _, lines in await last.store.read_events(row.root, 0, 10**9)]
            assert b"hunter22" not in b"".join([row.record, *log.facts, *events])


async def test_a_file_outlives_its_pruned_turn_and_goes_with_its_chat(autojump_clock):
    async def read(ctx, link):
        return (await ctx.read_file(link)).decode()

    reading = {"type": "TASK", "config": {"skill": "read", "input": {"link": "{{ papers[0] }}"}}}
    variables = {"papers": {"type": "file", "scope": "chat"}}
    main = flow(
        "start > a > end", {"a": reading, "end": gives("{{ outputs.a }}")}, chat={}, variables=variables
    )
    async with open_lab(main, skills={"read": read}) as lab:
        engine = lab.engine
        file = await engine.files.upload("terms.txt", b"terms", ANN)
        await ask(engine, "one", papers=[file])
        await trio.sleep(86_400)
        await ask(engine, "two")
        assert await prune(engine.store, engine.files, engine.host.now_ms() - 1000) == (1, 0)
        assert await ask(engine, "three") == "terms"
        assert await said(engine) == ["two", "terms", "three", "terms"]
        await engine.chat("c", ANN).delete()
        await trio.sleep(601)
        assert await engine.files.sweep() == 1


async def test_a_variable_whose_type_has_changed_starts_from_its_default(autojump_clock):
    def version(kind, default):
        return chat_flow(
            variables={"v": {"type": kind, "default": default, "scope": "chat"}}, output="{{ v }}"
        )

    async with open_lab(version("string", "a"), skills=SKILLS, model=Parrot()) as lab:
        assert await ask(lab.engine, "one", v="b") == "b"
        await lab.crash(project=Project(version("number", 7), SKILLS))
        assert await ask(lab.engine, "two") == 7


async def test_only_a_first_turn_brings_histories(autojump_clock):
    histories = [{"role": "user", "content": "before"}]
    async with open_lab(chat_flow(), skills=SKILLS, model=(model := Parrot())) as lab:
        first = await lab.start("main", {"message": "one"}, histories=histories, caller=ANN)
        with pytest.raises(trioflow.InvalidInput, match="first turn"):
            await lab.start("main", {"message": "two"}, chat_id=first.id, histories=histories, caller=ANN)
        await ask(lab.engine, "two", chat_id=first.id)
        assert [text for _, text in model.last] == ["before", "one", "re one", "two"]


@pytest.mark.parametrize(
    "more, problem",
    [
        ({"variables": {"v": {"scope": "chat"}}}, "needs `chat: {}`"),
        ({"chat": {}, "variables": {"message": {"type": "number"}}}, "each turn's text"),
        ({"chat": {"ifBusy": "WAIT"}}, "ENQUEUE"),
    ],
)
def test_a_wrong_definition_is_refused(more, problem):
    with pytest.raises(trioflow.DefinitionError, match=problem):
        Project(flow("start > end", **more))


class MeteredStore(MemoryStore):
    read = written = 0

    async def commit(self, writes):
        for write in writes:
            turn = write.indexes and write.indexes.turn
            self.written += len(write.facts) + len(write.events) + len(turn.record if turn else b"")
        return await super().commit(writes)

    async def turns(self, *arguments, **more):
        rows = await super().turns(*arguments, **more)
        self.read += sum(len(row.record) for row in rows)
        return rows


async def test_a_late_turn_reads_writes_and_sends_no_more_than_an_early_one(autojump_clock):
    costs, store, model = [], MeteredStore(), Parrot()
    async with open_lab(chat_flow(), skills=SKILLS, model=model, store=store) as lab:
        for number in range(1000):
            store.read = store.written = 0
            await ask(lab.engine, f"{number:04}")
            costs.append((store.written, store.read, len(model.last)))
    assert costs[999][0] < 1.01 * costs[9][0]
    assert sum(costs[999][:2]) < 2 * sum(costs[9][:2])
    assert costs[999][2] == costs[20][2] == 41
