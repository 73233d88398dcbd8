"""Every command on the page of operations, in its order, against one server."""

import json
import re
import shlex

import msgspec

from tests.operating.receivers import backlog
from tests.operating.support import ORDER, PAGE, order
from tests.server.support import in_thread, serving
from trioflow import Settings
from trioflow.cli import main

COMMANDS = [shlex.split(line, comments=True)[1:] for line in re.findall(r"(?m)^trioflow .*", PAGE)]


def orders_in(reply):
    return [each["labels"]["order"] for each in reply["items"]]


async def test_the_recipes(capsys, monkeypatch, receiver):
    commands = iter(COMMANDS)

    async def run():
        assert await in_thread(main, next(commands)) == 0
        return json.loads(capsys.readouterr().out)

    toml = re.sub(r'https://[^"]*', receiver.url, re.search(r"(?s)```toml\n(.*?)```", PAGE)[1])
    webhooks, receiver.status = msgspec.toml.decode(toml, type=Settings).webhooks, lambda _: 410
    async with serving(ORDER, auth=True, webhooks=webhooks) as server:
        monkeypatch.setenv("TRIOFLOW_URL", server.url)
        monkeypatch.setenv("TRIOFLOW_TOKEN", server.http.headers["Authorization"].split()[1])
        for number, country in (4711, "de"), (4712, "germany"), (5, "fr"):
            await order(server.engine, number, country)

        assert orders_in(await run()) == ["4711"]
        assert sorted(orders_in(await run())) == ["4711", "4712"]
        assert (await run())["byReasonCode"] == {"no_route_matched": 2}
        assert orders_in(await run()) == ["4711"]

        for is_dry, escalated in (True, 2), (False, 1):
            mended = await run()
            assert (mended["dryRun"], mended["total"], mended["succeeded"]) == (is_dry, 1, 1)
            assert (await server.engine.count_instances()).escalated == escalated
        assert (await run())["succeeded"] == 1
        assert sorted(each["operation"] for each in (await run())["items"]) == [
            "INTERVENE_EXCEPTION",
            "TERMINATE",
        ]
        assert (await server.engine.count_instances()).by_status == {"paused": 2, "terminated": 1}

        await backlog(server.engine, pending=0, given_up=4)
        assert [(each["name"], each["givenUp"]) for each in await run()] == [("shop", 4)]
        receiver.status = lambda _: 204
        assert (await run())["givenUp"] == 0
        told = sorted(each["eventType"] for each in await receiver.has_taken(4))
        assert told == ["guard_escalation"] * 2 + ["human_confirm"] * 2
    assert next(commands, None) is None
