"""The bundled example from end to end, with a real server that is killed and a model behind a socket."""

import trio
from msgspec.structs import replace

from tests.activities.test_whole_jobs import EXAMPLES, rows
from tests.chats.support import until_turns_end
from tests.server.process import ServerProcess
from trioflow import Caller
from trioflow.sim.llm.server import serve_model
from trioflow.sim.model import SimulatedModel
from trioflow.sim.model_script import load_script
from trioflow_server.client import connect


async def until(events, event_type):
    while (event := await anext(events)).event_type != event_type:
        pass
    return event


async def test_support_assistant(nursery, tmp_path):
    example = EXAMPLES / "support_assistant"
    model = SimulatedModel(replace(load_script(example / "model/script.yaml"), tokens_per_second=100))
    env = {"OPENAI_BASE_URL": await nursery.start(serve_model, model), "SUPPORT_LEDGER": "ledger"}
    server = ServerProcess("serve", str(example), "--data", "data", "--no-auth", env=env, cwd=tmp_path)
    with server, trio.fail_after(120):
        async with connect(server.url, acting_for=Caller("ann")) as ann:

            async def say(text):
                return await ann.start("support_assistant", {"message": text}, chat_id="help")

            await say("Where is my order B-1?")
            async with ann.chat_events("help") as events:
                while (await until(events, "flow_token")).activity_id != "front_desk":
                    pass
                await say("Please refund B-1")
                await say("Please refund B-2")
                await say("Thanks")
                task = await until(events, "human_confirm")
                assert task.config["arguments"]["amount"] == 480
                server.kill()
                server.start()
                turns = (await ann.chat("help")).turns
                assert [turn.status for turn in turns] == ["completed", "completed", "paused", "queued"]
                async with connect(server.url, acting_for=Caller("sam", ("supervisor",))) as sam:
                    await sam.operate(
                        task.process_inst_id, "SEND", confirm_id=task.confirm_id, action="approve"
                    )
                rest = await until_turns_end(events, 2)
            await ann.result(await say("Please refund B-1"))
            chat = await ann.chat("help")
    assert "triage" not in {each.activity_id for each in rest if each.event_type == "flow_step"}
    assert (
        chat.variables == {"desk": "billing"} and "still with billing" in chat.turns[3].messages[1]["content"]
    )
    assert [each["role"] for each in chat.turns[1].messages] == ["user", "assistant", "tool", "assistant"]
    assert "B-1 has 0 left to refund" in chat.turns[4].messages[2]["content"]
    paid = rows(tmp_path / "ledger", "SELECT chat, customer, order_id, amount FROM refunds ORDER BY amount")
    assert paid == [("help", "ann", "B-1", 35), ("help", "ann", "B-2", 480)]
