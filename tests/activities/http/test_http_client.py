"""An HTTP activity's request, and the shared client against a real server."""

import gzip
import logging
import time
from contextlib import aclosing
from email.utils import formatdate

import pytest
import trio

from tests.activities.http_server import Site, reply
from trioflow.activities.http.client import HttpClient
from trioflow.activities.http.request import HttpError, build_request, output_of
from trioflow.http_responses import retry_after_seconds

JSON = "application/json"


def request(url, method="GET", **fields):
    defaults = {"written_url": url, "headers": {}, "query": {}, "json": None, "allowed_hosts": ()}
    return build_request(method=method, url=url, idempotency_key="key-1", **defaults | fields)


@pytest.fixture
async def fetch():
    async with aclosing(HttpClient(max_reply_bytes=1000)) as client:

        async def fetch(url, method="GET", **fields):
            built = request(url, method, **fields)
            return output_of(built, await client.send(built))

        yield fetch


async def test_a_request_carries_its_values_as_text_and_its_idempotency_key(nursery, fetch):
    site = await Site(lambda _: reply(201, b'{"id": 7}', content_type=JSON)).start(nursery)
    output = await fetch(
        f"{site.url}/orders?a=1#part",
        "POST",
        query={"q": "a&b=c 中", "tag": [1, True], "absent": None},
        headers={"X-Name": "José", "X-Count": 3, "X-Absent": None},
        json={"amount": 5},
    )
    assert (output["status"], output["body"]) == (201, {"id": 7})
    [seen] = site.requests
    assert (seen.method, seen.body) == ("POST", b'{"amount":5}')
    assert seen.target == "/orders?a=1&q=a%26b%3Dc%20%E4%B8%AD&tag=1&tag=true"
    expected = {"idempotency-key": "key-1", "content-type": JSON, "x-name": "José", "x-count": "3"}
    assert seen.headers.items() >= expected.items()
    assert "x-absent" not in seen.headers


@pytest.mark.parametrize(
    ("answer", "body"),
    [
        (reply(200, b"[1]", content_type="application/problem+json; charset=utf-8"), [1]),
        (reply(200, b"\xef\xbb\xbf[1]", content_type=JSON), [1]),
        (reply(200, b"[1]", content_type="text/plain"), "[1]"),
        (reply(200, "中文".encode("gbk"), content_type="text/plain; charset=gbk"), "中文"),
        (reply(200, gzip.compress(b"packed"), content_encoding="gzip"), "packed"),
        (reply(200, b"a" * 1000), "a" * 1000),
        (reply(204), None),
    ],
    ids=["json", "json with a mark", "text", "gbk", "gzip", "at the limit", "empty"],
)
async def test_the_body_is_json_or_text(nursery, fetch, answer, body):
    site = await Site(lambda _: answer).start(nursery)
    assert (await fetch(site.url))["body"] == body


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (reply(200, b"a" * 1001), "limit of 1,000 bytes"),
        (reply(200, gzip.compress(b"a" * 100_000), content_encoding="gzip"), "limit of 1,000 bytes"),
        (reply(200, b"a" * 2000, content_length=10**12), "limit of 1,000 bytes"),
        (reply(200, b"{broken", content_type=JSON), "JSON that is malformed"),
        (reply(302, location="/again"), "redirected more than 10 times"),
    ],
    ids=["large", "large once unpacked", "endless", "malformed", "circular"],
)
async def test_an_unusable_reply_fails_and_is_not_retried(nursery, fetch, answer, cause):
    site = await Site(lambda _: answer).start(nursery)
    with pytest.raises(HttpError, match=cause) as failure:
        await fetch(site.url)
    assert not failure.value.retryable


@pytest.mark.parametrize(
    ("status", "retryable", "refused"),
    [
        (400, False, True),
        (404, False, True),
        (408, True, False),
        (409, False, False),
        (429, True, True),
        (500, True, False),
        (504, True, False),
    ],
)
@pytest.mark.parametrize("body", [b"<why>", b"x" * 1001], ids=["short", "too long"])
async def test_a_status_of_400_or_more_fails(nursery, fetch, status, retryable, refused, body):
    site = await Site(lambda _: reply(status, body, content_type=JSON, retry_after=7)).start(nursery)
    with pytest.raises(
        HttpError, match=f"GET to {site.host} answered {status}(: <why>| with more)"
    ) as failure:
        await fetch(site.url)
    error = failure.value
    assert (error.retryable, error.retry_after_seconds) == (retryable, 7)
    assert (error.refused, error.outcome_unknown) == (refused, not refused)


async def test_the_outcome_is_unknown_only_if_the_request_may_have_arrived(nursery, fetch):
    site = await Site(lambda _: None).start(nursery)
    with pytest.raises(HttpError, match="got no whole reply") as dropped:
        await fetch(site.url, "POST")
    with trio.socket.socket() as not_listening:
        await not_listening.bind(("127.0.0.1", 0))
        with pytest.raises(HttpError, match="could not connect") as refused:
            await fetch(f"http://127.0.0.1:{not_listening.getsockname()[1]}", "POST")
    assert (dropped.value.retryable, dropped.value.outcome_unknown) == (True, True)
    assert (refused.value.retryable, refused.value.outcome_unknown) == (True, False)


async def test_a_redirect_is_followed_only_within_the_host(nursery, fetch):
    other = await Site(lambda _: reply()).start(nursery)
    onward = {"/first": "/second", "/second": f"{other.url}/third"}
    site = await Site(lambda seen: reply(307, location=onward[seen.target])).start(nursery)
    with pytest.raises(HttpError, match=f"307 with the Location {other.url}/third, which is not followed"):
        await fetch(f"{site.url}/first", "PUT", json=[1])
    assert [(seen.target, seen.body) for seen in site.requests] == [("/first", b"[1]"), ("/second", b"[1]")]
    assert other.connections == 0


@pytest.mark.parametrize(("method", "status"), [("POST", 301), ("POST", 302), ("PUT", 302), ("DELETE", 302)])
async def test_a_redirect_never_turns_a_change_into_a_get(nursery, fetch, method, status):
    site = await Site(lambda _: reply(status, location="/moved")).start(nursery)
    with pytest.raises(HttpError, match=f"Location /moved, .* {method} would become a GET") as failure:
        await fetch(site.url, method)
    assert len(site.requests) == 1 and not failure.value.retryable


async def test_after_see_other_the_work_counts_as_done(nursery, fetch):
    other = await Site(lambda _: reply()).start(nursery)
    answers = {
        "/pay": reply(303, location="/receipt"),
        "/receipt": reply(200, b"paid", content_type="text/plain"),
        "/away": reply(303, location=other.url),
        "/lost": reply(303, location="/missing"),
        "/missing": reply(404),
    }
    site = await Site(lambda seen: answers[seen.target]).start(nursery)
    assert (await fetch(f"{site.url}/pay", "POST"))["body"] == "paid"
    assert (await fetch(f"{site.url}/away", "POST"))["status"] == 303
    with pytest.raises(HttpError, match="Location"):
        await fetch(f"{site.url}/away")
    with pytest.raises(HttpError, match=r"was done \(303\).* GET .* 404") as failure:
        await fetch(f"{site.url}/lost", "POST")
    assert (failure.value.refused, failure.value.outcome_unknown, other.connections) == (False, True, 0)


async def test_the_shared_client_reuses_connections_but_keeps_no_cookies_and_logs_nothing(
    nursery, fetch, caplog
):
    caplog.set_level(logging.DEBUG)
    site = await Site(lambda _: reply(set_cookie="session=ann")).start(nursery)
    for _ in range(2):
        await fetch(f"{site.url}/?password=hunter22")
    assert site.connections == 1
    assert "cookie" not in site.requests[1].headers
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("written", "url", "allowed"),
    [
        ("https://api.example/{{ id }}", "https://api.example/7", ()),
        ("https://ann:{{ secret }}@api.example:8443", "https://ann:x@api.example:8443", ()),
        ("{{ base }}/a", "https://API.example/a", ["api.example"]),
        ("https://{{ shop }}.shops.example/", "https://a.shops.example/", ["*.shops.example"]),
        ("{{ base }}", "https://api.example", ["api.example:443"]),
        ("{{ base }}", "http://[2001:db8::1]:81/", ["[2001:db8::1]:81"]),
    ],
)
def test_a_host_that_is_written_out_or_allowed(written, url, allowed):
    assert request(url, written_url=written, allowed_hosts=allowed).url == url


@pytest.mark.parametrize(
    ("written", "url", "cause"),
    [
        ("{{ base }}/a", "https://other.example/a", "allowed hosts"),
        ("https://api.example{{ rest }}", "https://api.example.other.example", "allowed hosts"),
        ("https://inner.example:{{ port }}/", "https://inner.example:22/", "allowed hosts"),
        ("{{ base }}", "https://api.example:443@other.example/", "allowed hosts"),
        ("{{ base }}", "https://api.example:444/", "allowed hosts"),
        ("{{ base }}", "https://other.example\\@api.example/", "must be absolute"),
        ("{{ base }}", "https://api.\nexample/", "on one line"),
        ("{{ base }}", "ftp://api.example:443/", "must be absolute"),
        ("{{ base }}", "https://api.example:port/", "malformed"),
    ],
)
def test_a_value_cannot_choose_the_host(written, url, cause):
    with pytest.raises(HttpError, match=cause):
        request(url, written_url=written, allowed_hosts=["api.example:443"])


def test_a_value_cannot_add_a_header():
    with pytest.raises(HttpError, match="'X-Name' has a line break"):
        request("https://api.example", headers={"X-Name": "ann\r\nX-Role: admin"})


def test_retry_after_is_seconds_or_a_date_and_is_bounded():
    waits = {"2.5": 2.5, "-1": 0, "soon": 0, "nan": 0, "inf": 3600, "": 0, formatdate(0, usegmt=True): 0}
    assert {text: retry_after_seconds({"retry-after": text}) for text in waits} == waits
    assert 900 < retry_after_seconds({"retry-after": formatdate(time.time() + 1000, usegmt=True)}) <= 1000


async def test_a_choice_of_locations_is_no_success_but_not_modified_is(nursery, fetch):
    site = await Site(lambda seen: reply(int(seen.target[1:]), location="/200")).start(nursery)
    with pytest.raises(HttpError, match="300, a redirect that is not followed"):
        await fetch(f"{site.url}/300", "POST")
    assert (await fetch(f"{site.url}/304"))["status"] == 304


async def test_only_a_coding_that_shows_a_cut_is_asked_for(nursery, fetch):
    cut = gzip.compress(str(list(range(150))).encode())[:-50]
    site = await Site(lambda _: reply(200, cut, content_encoding="gzip")).start(nursery)
    with pytest.raises(HttpError, match="no whole reply"):
        await fetch(site.url)
    assert site.requests[0].headers["accept-encoding"] == "gzip"
