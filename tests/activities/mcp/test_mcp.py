"""The MCP client against a real server, over both transports."""

import logging
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import trio
import trio.testing

from tests.activities.flows import agent, chain, until
from tests.activities.support import agent_lab, calls, script, tool_results
from trioflow.activities.mcp.servers import McpConnectionLost, McpError, McpServers
from trioflow.activities.mcp.settings import McpServerSettings
from trioflow.errors import InvalidInput

SHOP = (sys.executable, str(Path(__file__).with_name("mcp_shop.py")))


@pytest.fixture(params=["stdio", "http"])
def shop(request):
    if request.param == "stdio":
        yield McpServerSettings(command=SHOP)
        return
    with subprocess.Popen([*SHOP, "http"], stdout=subprocess.PIPE) as process:
        yield McpServerSettings(url=f"http://127.0.0.1:{int(process.stdout.readline())}/mcp")
        process.kill()


async def test_tools_are_listed_and_called(nursery, shop):
    servers = McpServers({"shop": shop}, nursery)
    tools = {tool.schema.name: tool for tool in await servers.tools("shop")}
    assert (tools["stock"].idempotent, tools["order"].idempotent) == (True, False)
    assert tools["stock"].schema.description == "Count an item."
    assert tools["stock"].schema.parameters["required"] == ["item"]
    assert await servers.call("shop", "stock", {"item": "茶"}, "key-1") == {"count": 3}
    assert await servers.call("shop", "order", {"item": "茶"}, "key-2") == "茶 ordered under key-2"
    with pytest.raises(McpError, match="We do not sell coal") as raised:
        await servers.call("shop", "stock", {"item": "coal"}, "key-3")
    assert not isinstance(raised.value, McpConnectionLost)
    length = 1_300_000
    assert await servers.call("shop", "catalogue", {"length": length}, "key-5") == {"text": "茶" * length}
    with pytest.raises(McpConnectionLost):
        await servers.call("shop", "crash", {}, "key-4")


async def test_an_agent_uses_a_servers_tools_and_a_lost_call_goes_to_a_person(nursery, shop, caplog):
    caplog.set_level(logging.DEBUG)
    tools = [{"mcp": "shop"}, {"mcp": "shop", "tool": "order", "confirm": True}]
    flow = chain(agent(tools=tools), variables={"pw": {"type": "password"}})
    first = calls(("stock", {"item": "茶"}), ("stock", {"item": "hunter22"}), ("order", {"item": "茶"}))
    async with agent_lab(nursery, flow, script(first, calls(("crash", {}))), shop=shop) as (lab, model):
        run = await lab.start("main", {"pw": "hunter22"})
        await until(run, "human_confirm")
        await run.answer("agent", action="approve")
        [escalation] = await until(run, "guard_escalation")
    assert escalation.reason_code == "outcome_unknown" and "'crash'" in escalation.message
    offered = sorted(tool.name for tool in model.requests[0].tools)
    assert offered == ["catalogue", "crash", "environment", "order", "process_id", "stock"]
    count, error, order = tool_results(model.requests[1])
    assert count == '{"count":3}' and "We do not sell" in error and order.startswith("茶 ordered")
    assert "hunter22" not in caplog.text


async def test_a_dead_program_is_started_again_without_the_engines_secrets(nursery, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    servers = McpServers({"shop": McpServerSettings(command=SHOP, env={"SHOP_REGION": "east"})}, nursery)
    with pytest.raises(McpConnectionLost):
        await servers.call("shop", "crash", {}, "key-1")
    names = (await servers.call("shop", "environment", {}, "key-2")).split()
    assert "SHOP_REGION" in names and "OPENAI_API_KEY" not in names

    idle = psutil.Process((await servers.call("shop", "process_id", {}, "key-3"))["result"])
    idle.kill()
    await trio.to_thread.run_sync(wait_for_exit, idle)
    await trio.testing.wait_all_tasks_blocked(0.05)
    assert (await servers.call("shop", "process_id", {}, "key-4"))["result"] != idle.pid


def wait_for_exit(process):
    """Without reaping it, which is for its parent to do."""
    with suppress(ChildProcessError):
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)


async def test_a_server_that_cannot_be_used_says_why(nursery, tmp_path):
    named = {
        "absent": McpServerSettings(command=(str(tmp_path / "absent"),)),
        "quits": McpServerSettings(command=(sys.executable, "-c", "")),
    }
    servers = McpServers(named, nursery)
    for name, reason in [
        ("absent", "No such file"),
        ("quits", "Cannot connect"),
        ("other", "they have absent, quits"),
    ]:
        with pytest.raises(McpError, match=reason):
            await servers.tools(name)
    with pytest.raises(InvalidInput, match="either a command or a url"):
        McpServerSettings()
