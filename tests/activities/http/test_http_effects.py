"""Which requests are effects, against a real server."""

import pytest
import trio

from tests.activities.http_server import Site, reply
from tests.support import flow, human
from trioflow.testing import open_lab


def reviewed(url, **config):
    config = {"url": url, "query": {"amount": "{{ outputs.enter.data.amount }}"}, **config}
    activities = {
        "enter": human(fields={"amount": {}}),
        "pay": {"type": "TASK", "subMode": "HTTP", "config": config},
        "review": human(),
    }
    return flow("start > enter > pay > review > end; pay ! review", activities)


async def next_task(run, amount):
    await run.answer("enter", data={"amount": amount})
    with trio.fail_after(60):
        while not (tasks := (await run.state()).tasks):
            await trio.sleep(0.01)
    return tasks[0].escalation and tasks[0].escalation.reason_code


@pytest.mark.parametrize(
    ("config", "status", "amount", "reason", "keys"),
    [
        ({"method": "GET"}, 200, 2, None, 2),
        ({"method": "GET", "effect": True}, 200, 2, "repeated_effect", 1),
        ({"method": "PUT"}, 200, 1, None, 1),
        ({"method": "PUT"}, 200, 2, "repeated_effect", 1),
        ({"method": "POST"}, 200, 1, "outcome_unknown", 1),
        ({"method": "POST", "effect": False}, 200, 1, None, 2),
        ({"method": "POST"}, 402, 1, None, 2),
        ({"method": "POST"}, 402, 2, None, 2),
        ({"method": "POST"}, 409, 1, "outcome_unknown", 1),
        ({"method": "POST"}, 500, 2, "repeated_effect", 1),
    ],
)
async def test_a_request_after_a_return(nursery, config, status, amount, reason, keys):
    site = await Site(lambda _: reply(status)).start(nursery)
    async with open_lab(reviewed(site.url, **config)) as lab:
        run = await lab.start("main")
        assert await next_task(run, 1) is None
        await run.answer("review", "RETURN")
        assert await next_task(run, amount) == reason
    assert len(site.requests) == (1 if reason else 2)
    assert len({each.headers["idempotency-key"] for each in site.requests}) == keys
