"""Requests, MCP servers and models under `all_proxy=socks5://…`."""

import os
from functools import partial

import pytest
import trio

from tests.activities.flows import agent, chain, request, result_of, until
from tests.activities.http_server import Site, reply
from tests.activities.mcp.test_mcp_failures import Bank
from tests.activities.support import agent_lab, calls, script
from trioflow.testing import open_lab


class Socks:
    """A SOCKS 5 proxy to ports on loopback."""

    tunnels = 0

    async def serve(self, client):
        await client.receive_some()
        await client.send_all(b"\x05\x00")
        port = int.from_bytes((await client.receive_some())[-2:])
        await client.send_all(bytes([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]))
        self.tunnels += 1
        async with (
            await trio.open_tcp_stream("127.0.0.1", port) as server,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(self._copy, client, server, nursery.cancel_scope)
            nursery.start_soon(self._copy, server, client, nursery.cancel_scope)

    async def _copy(self, source, target, both):
        try:
            async for piece in source:
                await target.send_all(piece)
        except trio.BrokenResourceError:
            pass
        both.cancel()


@pytest.fixture
async def proxy(nursery, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    socks = Socks()
    [listener] = await nursery.start(partial(trio.serve_tcp, socks.serve, 0, host="127.0.0.1"))
    socks.address = f"127.0.0.1:{listener.socket.getsockname()[1]}"
    return socks


@pytest.mark.parametrize(
    ("scheme", "no_proxy"),
    [("socks5", ""), ("socks5", "127.0.0.1"), ("socks", "127.0.0.1"), ("socks4", "localhost, 127.0.0.1")],
)
async def test_every_client_works(nursery, proxy, monkeypatch, scheme, no_proxy):
    monkeypatch.setenv("all_proxy", f"{scheme}://{proxy.address}")
    monkeypatch.setenv("no_proxy", no_proxy)
    site, bank = await Site(lambda _: reply(204)).start(nursery), await Bank().start(nursery)
    flow = chain(request(site.url), agent(tools=[{"mcp": "shop"}]))
    turns = script(calls(("pay", {})), {"text": "Paid."})
    async with agent_lab(nursery, flow, turns, shop=bank.settings) as (lab, _):
        assert (await result_of(await lab.start("main")))["text"] == "Paid."
    assert (len(site.requests), bank.paid) == (1, 1)
    assert proxy.tunnels == 0 if no_proxy else proxy.tunnels >= 3


async def test_a_post_that_no_proxy_took_is_not_in_doubt(nursery, proxy, monkeypatch):
    site = await Site(lambda _: reply(403)).start(nursery)
    monkeypatch.setenv("all_proxy", site.url)
    for cause in ("could not connect", "or add 127.0.0.1 to no_proxy"):
        async with open_lab(chain(request(f"https://{site.host}", method="POST"))) as lab:
            [escalation] = await until(await lab.start("main"), "guard_escalation")
        assert escalation.reason_code == "activity_failed" and cause in escalation.message
        assert "hunter22" not in escalation.message
        monkeypatch.setenv("all_proxy", f"socks4://me:hunter22@{site.host}")
