"""What an HTTP task sends and what it makes of a reply: headers, forms, text and files."""

import email
import email.policy

import pytest

from tests.activities.flows import (
    QUICK_RETRY,
    chain,
    human,
    lab_on_disk,
    request,
    result_of,
    stored_bytes,
    task,
    until,
)
from tests.activities.http_server import Site, reply
from tests.definition.support import problems_of
from tests.sim.support import saved
from trioflow import Caller, Limits, Settings
from trioflow.definition.schemas import flow_schema
from trioflow.testing import check_chaos, open_lab

PNG = b"\x89PNG\r\n\x1a\n\x00\xff" * 500
FILE = {"doc": {"type": "file"}}


async def outcome_of(nursery, answer, **config):
    """The output, or the message of the failure, with the requests that were sent."""
    site = await Site(lambda _: answer).start(nursery)
    async with open_lab(chain(request(site.url, **config))) as lab:
        run = await lab.start("main")
        async for event in run.instance().events():
            if event.event_type == "guard_escalation":
                return event.message, site.requests
        return await run.result(), site.requests


@pytest.mark.parametrize(
    ("content", "label", "body"),
    [
        ("朱镕基 €😀".encode("gb18030"), "text/plain; charset=gb2312", "朱镕基 €😀"),
        ('["José"]'.encode(), "application/json; charset=ISO-8859-1", ["José"]),
        ("“5 €”".encode("cp1252"), 'TEXT/HTML; Charset="latin1"', "“5 €”"),
        ("①".encode("cp932"), "text/csv; charset=Shift_JIS", "①"),
        ("茶".encode("utf-16"), "application/xml", "茶"),
        (b"a=1", "application/x-www-form-urlencoded", "a=1"),
    ],
)
async def test_text_is_read_under_its_whatwg_label(nursery, content, label, body):
    output, _ = await outcome_of(nursery, reply(200, content, content_type=label))
    assert output["body"] == body


@pytest.mark.parametrize(
    ("status", "content", "label", "cause"),
    [
        (200, b"Jos\xe9", "text/plain", "200 with text that is not valid utf-8, at byte 3"),
        (200, b'"Jos\xe9"', "application/json; charset=latin1", "not valid utf-8"),
        (200, b"a", "text/plain; charset=rot13", "unknown charset 'rot13'"),
        (200, rb'"\ud83d"', "application/json", r"\ud83d, a lone surrogate"),
        (404, b"Jos\xe9", "text/plain", "answered 404"),
        (404, PNG[:9], "image/png", "answered 404"),
    ],
)
async def test_text_that_does_not_fit_fails(nursery, status, content, label, cause):
    message, _ = await outcome_of(nursery, reply(status, content, content_type=label))
    assert cause in message


async def test_the_output_has_the_headers_but_no_cookie(nursery):
    answer = reply(201, Location="/orders/7", Link="<a>", link="<b>", set_cookie="session=s3cr3t")
    output, _ = await outcome_of(nursery, answer)
    assert output["headers"] == {"content-length": "0", "location": "/orders/7", "link": "<a>, <b>"}


@pytest.mark.parametrize(
    ("config", "content_type", "content"),
    [
        (
            {"form": {"q": "a&b=c 中", "n": [1, True], "absent": None}},
            "application/x-www-form-urlencoded",
            b"q=a%26b%3Dc+%E4%B8%AD&n=1&n=true",
        ),
        ({"body": "{{ '茶' }}\n"}, "text/plain; charset=utf-8", "茶\n".encode()),
        (
            {"body": "<a>{{ '镕<' | escape }}</a>", "headers": {"Content-Type": "text/xml; charset=gbk"}},
            "text/xml; charset=gbk",
            "<a>镕&lt;</a>".encode("gbk"),
        ),
    ],
)
async def test_a_form_or_a_body_is_sent(nursery, config, content_type, content):
    _, [sent] = await outcome_of(nursery, reply(), method="POST", **config)
    assert (sent.headers["content-type"], sent.body) == (content_type, content)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"body": "{{ {'a': 1} }}"}, "must be text or one uploaded file"),
        ({"body": ["http://127.0.0.1:1/a.pdf"]}, "must be text or one uploaded file"),
        ({"body": "茶", "headers": {"content-type": "text/plain; charset=latin1"}}, "cannot be written"),
    ],
)
async def test_a_body_that_cannot_be_sent_is_not(nursery, config, cause):
    message, sent = await outcome_of(nursery, reply(), method="POST", **config)
    assert cause in message and sent == []


def parts_of(sent):
    head = f"content-type: {sent.headers['content-type']}\r\n\r\n".encode()
    return [
        (
            part.get_param("name", header="content-disposition"),
            part.get_filename(),
            part.get_payload(decode=True),
        )
        for part in email.message_from_bytes(head + sent.body, policy=email.policy.HTTP).iter_parts()
    ]


async def test_an_upload_is_sent_in_a_form_the_same_on_each_attempt_and_as_a_body(nursery):
    statuses = [429, 200, 200]
    site = await Site(lambda _: reply(statuses.pop(0))).start(nursery)
    form = {"title": 'a"\r\n茶', "file": "{{ doc }}"}
    flow = chain(
        request(site.url, "form", method="POST", form=form) | {"retry": QUICK_RETRY | {"attempts": 2}},
        request(site.url, "raw", method="PUT", body="{{ doc }}"),
        variables=FILE,
    )
    async with open_lab(flow) as lab:
        ann = Caller("ann")
        upload = await lab.engine.files.upload("图.png", PNG, ann)
        await result_of(await lab.start("main", {"doc": [upload]}, caller=ann))
    first, second, raw = site.requests
    assert parts_of(first) == [("title", None, 'a"\r\n茶'.encode()), ("file", "图.png", PNG)]
    assert first == second
    assert (raw.headers["content-type"], raw.body) == ("image/png", PNG)


async def test_a_form_is_multipart_if_its_header_says_so(nursery):
    headers = {"Content-Type": "multipart/form-data"}
    _, [sent] = await outcome_of(nursery, reply(), method="POST", form={"a": 1}, headers=headers)
    assert parts_of(sent) == [("a", None, b"1")]


@pytest.mark.parametrize(
    ("headers", "name", "kind"),
    [
        ({"content_type": "image/png; charset=utf-8"}, "chart.png", "image"),
        (
            {
                "content_type": "application/octet-stream",
                "content_disposition": "attachment; filename*=UTF-8''..%2F%E5%9B%BE.pdf",
            },
            "图.pdf",
            "file",
        ),
    ],
)
async def test_a_reply_that_is_not_text_is_a_file_that_lasts(nursery, tmp_path, headers, name, kind):
    async def inspect(ctx, link: str):
        return [ctx.file_name(link), await ctx.read_file(link) == PNG]

    site = await Site(lambda _: reply(200, PNG, **headers)).start(nursery)
    flow = chain(
        request(site.url + "/chart") | {"set": [{"variable": "doc", "value": "{{ output.body }}"}]},
        human(),
        request(site.url, "again", method="PUT", body="{{ outputs.fetch.body }}"),
        task("inspect", link="{{ outputs.again.body[0] }}") | {"id": "second"},
        task("inspect", link="{{ doc[0] }}"),
        variables=FILE,
    )
    options = {"skills": [inspect], "settings": Settings(limits=Limits(value_bytes=2000))}
    async with lab_on_disk(tmp_path, flow, **options) as lab:
        run = await lab.start("main")
        await until(run, "human_confirm")
        await lab.crash()
        [file] = (await run.state()).variables["doc"]
        assert await lab.seams.store.kept_uploads([file["key"]])
        await run.answer("wait")
        assert await result_of(run) == [name, True]
    assert (file["name"], file["type"], site.requests[1].body) == (name, kind, PNG)
    assert b"signature=" not in stored_bytes(tmp_path)


async def test_a_file_over_the_upload_limit_fails(nursery):
    site = await Site(lambda _: reply(200, PNG, content_type="image/png")).start(nursery)
    async with open_lab(chain(request(site.url)), settings=Settings(limits=Limits(upload_bytes=1000))) as lab:
        [escalation] = await until(await lab.start("main"), "guard_escalation")
    assert "limit of 1,000 bytes" in escalation.message


async def test_a_task_without_form_or_body_has_the_input_that_stored_jobs_have(nursery):
    site = await Site(lambda _: reply()).start(nursery)
    async with open_lab(chain(request(site.url))) as lab:
        run = await lab.start("main")
        await result_of(run)
        assert (await run.instance().history("fetch"))["input"].keys() == {"url", "headers", "query", "json"}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"method": "POST", "json": {}, "form": {"a": 1}}, "only one of"),
        ({"form": {"a": 1}}, "a GET has no content"),
        ({"method": "POST", "body": {"a": 1}}, "did you mean `json`"),
        ({"method": "POST", "json": '{"user": "{{ userId }}"}'}, "one JSON string"),
        ({"method": "POST", "json": '[\n  {"a": 1}\n]\n'}, "one JSON string"),
        ({"method": "POST", "body": "{{ absent }}"}, "absent"),
        ({"method": "POST", "form": {"a": "{{ absent }}"}}, "absent"),
    ],
)
def test_mistakes_are_refused_on_loading(config, cause):
    [problem] = problems_of(chain(request("https://api.example", **config)))
    assert cause in str(problem)


def test_the_schema_of_a_flow_has_the_keys():
    assert flow_schema()["$defs"]["ActivityConfig"]["properties"].keys() >= {"form", "body"}


def test_the_simulator_fakes_headers_and_files(tmp_path):
    url = "https://api.example"
    flow = chain(
        request(url) | {"set": [{"variable": "doc", "value": "{{ output.body }}"}]},
        request(
            url, "form", method="POST", form={"tag": "{{ outputs.fetch.headers.etag }}", "f": "{{ doc }}"}
        ),
        request(url, "raw", method="PUT", body="{{ doc }}"),
        result="{{ outputs.raw.headers['x-count'] }}",
        variables=FILE,
    )
    scenario = {
        "maxFaults": 0,
        "activities": {"raw": {"output": {"headers": {"X-Count": 3}}}},
        "expect": ["result == '3' and not escalations"],
    }
    report = check_chaos(saved(tmp_path, "main.json", flow.text), scenario, seeds=2)
    assert report["outcomes"].keys() == {"completed"}
