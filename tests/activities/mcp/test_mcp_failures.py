"""What the MCP client makes of a server with sessions that restarts, or that sits behind a proxy."""

import gzip
import json

import pytest
import trio

from tests.activities.flows import agent, chain, until
from tests.activities.http_server import Site, reply
from tests.activities.support import agent_lab, calls, script
from trioflow.activities.mcp.servers import McpError, McpServers
from trioflow.activities.mcp.settings import McpServerSettings

JSON = "application/json"


class Bank:
    """It speaks the protocol of 2025-06-18. `instead` is sent in place of the result of a payment."""

    def __init__(self, unknown_session=400):
        self.unknown_session = unknown_session
        self.sessions = set()
        self.opened = self.paid = 0
        self.instead = None

    async def start(self, nursery):
        self.settings = McpServerSettings(url=(await Site(self._answer).start(nursery)).url)
        self.servers = McpServers({"bank": self.settings}, nursery)
        return self

    def pay(self):
        return self.servers.call("bank", "pay", {}, "key")

    def _answer(self, request):
        if request.method != "POST":
            return reply(405)
        message = json.loads(request.body)

        def answer(status=200, headers=(), **fields):
            body = json.dumps({"jsonrpc": "2.0", "id": message.get("id"), **fields}).encode()
            return reply(status, body, content_type=JSON, **dict(headers))

        if message["method"] == "initialize":
            self.opened += 1
            self.sessions.add(str(self.opened))
            about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "bank", "version": "1"}}
            session = {"mcp_session_id": self.opened}
            return answer(200, session, result=about | {"capabilities": {"tools": {}}})
        if (session := request.headers.get("mcp-session-id")) not in self.sessions:
            status = self.unknown_session if session else 400
            return answer(status, error={"code": -32000, "message": "No valid session ID provided"})
        if message["method"] == "tools/list":
            return answer(result={"tools": [{"name": "pay", "inputSchema": {"type": "object"}}]})
        if message["method"] != "tools/call":
            return reply(202)
        self.paid += 1
        if self.instead is None:
            return answer(result={"content": [{"type": "text", "text": "paid"}]})
        return answer(**self.instead) if isinstance(self.instead, dict) else self.instead


@pytest.mark.parametrize("status", [400, 404])
async def test_after_a_restart_each_call_is_made_once_in_one_new_session(nursery, status):
    bank = await Bank(status).start(nursery)
    assert await bank.pay() == "paid"
    bank.sessions.clear()
    async with trio.open_nursery() as calling:
        for _ in range(5):
            calling.start_soon(bank.pay)
    assert (bank.paid, bank.opened) == (6, 2)
    bank.sessions.clear()
    assert len(await bank.servers.tools("bank")) == 1


@pytest.mark.parametrize(
    ("instead", "outcome"),
    [
        (reply(502), "unknown"),
        (reply(504, b"<html>", content_type="text/html"), "unknown"),
        (reply(408), "unknown"),
        (reply(202), "unknown"),
        (reply(200, b"{", content_type=JSON), "unknown"),
        (reply(200, b"<html>", content_type="text/html"), "unknown"),
        (b"", "unknown"),
        ({"error": {"code": -32603, "message": "Internal error"}}, "unknown"),
        ({"result": {"content": 7}}, "unknown"),
        ({"error": {"code": -32602, "message": "Unknown tool"}}, "refused"),
        ({"status": 400, "error": {"code": -32602, "message": "Unknown tool"}}, "refused"),
        (reply(401), "refused"),
        (reply(429), "refused"),
    ],
    ids=lambda value: value[9:12].decode() if isinstance(value, bytes) else None,
)
async def test_a_failure_says_whether_the_tool_may_have_run(nursery, instead, outcome):
    bank = await Bank().start(nursery)
    bank.instead = instead
    with pytest.raises(McpError) as failure:
        await bank.pay()
    error = failure.value
    assert (error.outcome_unknown, error.refused, bank.paid) == (
        outcome == "unknown",
        outcome == "refused",
        1,
    )


async def test_a_lone_surrogate_is_named_and_the_answer_is_not_quoted(nursery):
    bank = await Bank().start(nursery)
    for instead, cause in [
        ({"result": {"content": [{"type": "text", "text": "hunter22\ud83d"}]}}, "lone surrogate"),
        (reply(200, b'{"hunter22', content_type=JSON), "Invalid JSON"),
    ]:
        bank.instead = instead
        with pytest.raises(McpError, match=cause) as failure:
            await bank.pay()
        assert "hunter" not in str(failure.value)


async def test_a_call_to_a_server_that_is_down_never_reached_it(nursery):
    bank = Bank()
    async with trio.open_nursery() as serving:
        site = await Site(bank._answer).start(serving)
        bank.servers = McpServers({"bank": McpServerSettings(url=site.url)}, nursery)
        await bank.pay()
        serving.cancel_scope.cancel()
    with pytest.raises(McpError, match="cannot be reached") as failure:
        await bank.pay()
    assert (failure.value.outcome_unknown, failure.value.refused) == (False, False)


async def test_after_a_proxys_504_a_person_is_asked_and_the_model_is_not(nursery):
    bank = await Bank().start(nursery)
    bank.instead = reply(504)
    flow, twice = chain(agent(tools=[{"mcp": "shop"}])), script(calls(("pay", {})), calls(("pay", {})))
    async with agent_lab(nursery, flow, twice, shop=bank.settings) as (lab, _):
        [escalation] = await until(await lab.start("main"), "guard_escalation")
    assert (escalation.reason_code, bank.paid) == ("outcome_unknown", 1) and "504" in escalation.message


@pytest.mark.parametrize(("status", "cause"), [(200, "limit of 33,554,432 bytes"), (500, "HTTP 500")])
async def test_a_reply_in_plain_json_is_read_only_up_to_the_limit(nursery, status, cause):
    bank = await Bank().start(nursery)
    body = (
        b'{"jsonrpc": "2.0", "id": null, "error": {"code": -32603, "message": "read whole"}}' + b" " * 2**25
    )
    bank.instead = reply(status, gzip.compress(body, 1), content_type=JSON, content_encoding="gzip")
    with pytest.raises(McpError, match=cause) as failure:
        await bank.pay()
    assert failure.value.outcome_unknown and "read whole" not in str(failure.value)
    bank.instead = None
    assert await bank.pay() == "paid"
