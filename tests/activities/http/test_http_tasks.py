"""TASK (HTTP) in a running flow, against a real server."""

import pytest

from tests.activities.flows import QUICK_RETRY, chain, request, result_of, until
from tests.activities.http_server import Site, reply
from trioflow import Limits, Settings
from trioflow.testing import open_lab

TEXT = {"text": {"type": "string"}}
RETRIED = {"retry": QUICK_RETRY | {"attempts": 3}}


async def test_values_stay_text_in_the_url_the_query_and_the_body(nursery):
    site = await Site(lambda _: reply(201, b'{"id": 7}', content_type="application/json")).start(nursery)
    post = request(
        site.url + "/a/{{ text }}", method="POST", query={"q": "{{ text }}"}, json={"t": "{{ text }}"}
    )
    async with open_lab(chain(post, variables=TEXT)) as lab:
        result = await result_of(await lab.start("main", {"text": '../b?c="中"'}))
    [sent], escaped = site.requests, "..%2Fb%3Fc%3D%22%E4%B8%AD%22"
    assert (result["status"], result["body"]) == (201, {"id": 7})
    assert (sent.target, sent.body.decode()) == (f"/a/{escaped}?q={escaped}", '{"t":"../b?c=\\"中\\""}')


@pytest.mark.parametrize("text", ["..", "."])
async def test_a_value_cannot_climb_the_path(nursery, text):
    site = await Site(lambda _: reply()).start(nursery)
    async with open_lab(chain(request(site.url + "/users/{{ text }}/orders"), variables=TEXT)) as lab:
        [escalation] = await until(await lab.start("main", {"text": text}), "guard_escalation")
    assert "path" in escalation.message and site.requests == []


async def test_a_retry_sends_the_same_idempotency_key(nursery):
    statuses = [503, 429, 200]
    site = await Site(lambda _: reply(statuses.pop(0))).start(nursery)
    async with open_lab(chain(request(site.url, method="POST", idempotent=True) | RETRIED)) as lab:
        assert (await result_of(await lab.start("main")))["status"] == 200
    assert len(site.requests) == 3 and len({each.headers["idempotency-key"] for each in site.requests}) == 1


@pytest.mark.parametrize(
    ("method", "answer", "sent", "reason"),
    [
        ("GET", reply(404, b"gone"), 1, "activity_failed"),
        ("GET", reply(200, b"x" * 2001), 1, "activity_failed"),
        ("GET", None, 3, "activity_failed"),
        ("POST", None, 1, "outcome_unknown"),
        ("POST", reply(200, b"x" * 2001), 1, "outcome_unknown"),
        ("POST", reply(200, b"{", content_type="application/json"), 1, "outcome_unknown"),
        ("POST", reply(502), 1, "outcome_unknown"),
        ("POST", reply(504), 1, "outcome_unknown"),
        ("POST", reply(301, location="/moved"), 1, "outcome_unknown"),
        ("POST", reply(429), 3, "activity_failed"),
        ("GET", reply(504), 3, "activity_failed"),
    ],
    ids=lambda value: value[9:12].decode() if isinstance(value, bytes) else None,
)
async def test_only_what_is_safe_is_sent_again(nursery, method, answer, sent, reason):
    site = await Site(lambda _: answer).start(nursery)
    flow, settings = (
        chain(request(site.url, method=method) | RETRIED),
        Settings(limits=Limits(value_bytes=2000)),
    )
    async with open_lab(flow, settings=settings) as lab:
        [escalation] = await until(await lab.start("main"), "guard_escalation")
    assert (len(site.requests), escalation.reason_code) == (sent, reason)


async def test_a_host_from_a_value_must_be_allowed(nursery):
    allowed, other = [await Site(lambda _: reply(204)).start(nursery) for _ in range(2)]
    flow = chain(request("{{ text }}"), variables=TEXT)
    async with open_lab(flow, settings=Settings(allowed_hosts=(allowed.host,))) as lab:
        assert (await result_of(await lab.start("main", {"text": allowed.url})))["status"] == 204
        [escalation] = await until(await lab.start("main", {"text": other.url}), "guard_escalation")
    assert "allowed hosts" in escalation.message and other.connections == 0
