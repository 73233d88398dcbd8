"""A file's store value, and the links that are its runtime value."""

from urllib.parse import quote

import msgspec
import pytest

from tests.variables.support import (
    HOUR_MS,
    KEY,
    OTHER_KEY,
    PUBLIC_URL,
    Clock,
    create,
    declare,
    restarted,
    update,
    vault_with,
)
from trioflow.errors import Forbidden
from trioflow.variables import VariableError

FILES = declare(given="file", copied="file", note="any")
UPLOAD = {"key": "k1", "name": "合同.pdf", "type": "file"}


def signature_of(link):
    return link.partition("?signature=")[2]


def test_the_key_wins_and_rendering_fields_are_dropped():
    rendering = {"id": "1", "rawFile": {}, "icon": "i", "status": 1, "process": 100, "error": ""}
    state = create(FILES, {"given": [{**UPLOAD, **rendering, "url": "https://preview.example/x.png"}]})
    assert state.get_store_value("given") == [UPLOAD]


@pytest.mark.parametrize(
    ("url", "name", "kind"),
    [
        ("https://a.example/docs/%E5%90%88%E5%90%8C%20v2.pdf?x=a.png#top", "合同 v2.pdf", "file"),
        ("http://a.example/photo.JPG", "photo.JPG", "image"),
        ("https://a.example/a.webp", "a.webp", "image"),
        ("https://a.example/song.mp3", "song.mp3", "audio"),
        ("https://a.example/film.mp4", "film.mp4", "video"),
        ("https://a.example/report/", "report", "file"),
        ("https://a.example", "a.example", "file"),
    ],
)
def test_a_missing_name_and_type_come_from_the_url(url, name, kind):
    for entry in (url, {"url": url}):
        state = create(FILES, {"given": [entry]})
        assert state.get_store_value("given") == [{"url": url, "name": name, "type": kind}]
        assert state.get("given") == [url]


def test_a_given_name_and_type_are_kept():
    entry = {"url": "https://a.example/x.png", "name": "scan", "type": "file"}
    assert create(FILES, {"given": [entry]}).get_store_value("given") == [entry]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("https://a.example/a.pdf", "expected a list of files"),
        (UPLOAD, "expected a list of files"),
        (["/docs/a.pdf"], "must be absolute"),
        (["file:///a.pdf"], "must be absolute"),
        (["http://[broken/a.pdf"], "malformed"),
        (["DATA:image/png;base64,AAAA"], "data: URL is not accepted"),
        ([{"name": "a.pdf"}], "`key` or `url`"),
        ([{"key": "never-given"}], "unknown upload key"),
        ([{"key": ["k1"]}], "unknown upload key"),
        ([f"{PUBLIC_URL}/v1/files/never-given?signature=1.x"], "unknown upload key"),
        ([{"key": "k1", "type": "document"}], "`type` must be one of"),
        ([f"https://a.example/{number}" for number in range(6)], "6 files is more than its maxFiles of 5"),
    ],
)
def test_what_is_not_a_file_is_refused_and_nothing_is_cut(value, cause):
    state = create(FILES, {"given": [UPLOAD]})
    with pytest.raises(VariableError, match=f"'copied'.*{cause}"):
        state.set("copied", value)
    assert state.get("copied") == []


def test_appending_stops_at_max_files():
    state = create(declare(given={"type": "file", "maxFiles": 2}), {"given": [UPLOAD]})
    update(state, ("given", "append", "https://a.example/b.png"))
    with pytest.raises(VariableError, match="maxFiles of 2"):
        update(state, ("given", "append", "https://a.example/c.png"))
    assert [file["name"] for file in state.get_store_value("given")] == ["合同.pdf", "b.png"]


def test_a_link_is_signed_on_use_and_lasts_an_hour():
    clock = Clock()
    vault = vault_with(clock=clock)
    state = create(FILES, {"given": [UPLOAD]}, vault=vault)
    [link] = state.get("given")
    assert link.startswith(f"{PUBLIC_URL}/v1/files/k1?signature=")
    clock.now_ms += HOUR_MS
    vault.check_signature("k1", signature_of(link))
    clock.now_ms += 1
    with pytest.raises(Forbidden, match="expired"):
        vault.check_signature("k1", signature_of(link))
    vault.check_signature("k1", signature_of(state.get("given")[0]))


def test_a_signature_serves_one_file_one_time_and_one_engine():
    vault = vault_with()
    signature = vault.signature("k1")
    later = "9" + signature[1:]
    for key, wrong in [
        ("k2", signature),
        ("k1", later),
        ("k1", ""),
        ("k1", vault_with(OTHER_KEY).signature("k1")),
    ]:
        with pytest.raises(Forbidden, match="missing or wrong"):
            vault.check_signature(key, wrong)
    vault_with(OTHER_KEY, KEY).check_signature("k1", signature)


@pytest.mark.parametrize(
    "where", ["same state", "grandchild", "expired", "restarted", "moved", "overwritten"]
)
def test_writing_a_link_back_recovers_the_file(where):
    clock = Clock()
    state = create(FILES, {"given": [UPLOAD]}, vault=vault_with(clock=clock))
    [link] = state.get("given")
    match where:
        case "grandchild":
            state = create(FILES, parent=create({}, parent=state))
        case "expired":
            clock.now_ms += 72 * HOUR_MS
        case "restarted":
            state = restarted(state)
        case "moved":
            state = restarted(state, vault_with(public_url="http://127.0.0.1:8600"))
        case "overwritten":
            state.set("given", [])
    state.set("copied", [link])
    assert state.get_store_value("copied") == [UPLOAD]
    assert state.get_file_store_value_by_runtime_url(link) == UPLOAD


def test_another_sites_link_of_the_same_shape_is_external():
    url = "https://api.example/v1/files/theirs?signature=abc"
    state = create(FILES, {"given": [UPLOAD], "copied": [url]})
    assert state.get_store_value("copied") == [{"url": url, "name": "theirs", "type": "file"}]
    assert state.get_file_store_value_by_runtime_url(url) is None


@pytest.mark.parametrize(
    "written",
    [
        lambda link: link,
        lambda link: {"links": [f"See {link}."]},
        lambda link: f"https://viewer.example/?src={quote(link, safe='')}",
        lambda link: link.replace("/", "\\/"),
    ],
)
def test_a_signature_is_never_stored_and_is_made_again_on_reading(written):
    clock = Clock()
    state = create(FILES, {"given": [UPLOAD]}, vault=vault_with(clock=clock))
    [link] = state.get("given")
    state.set("note", written(link))
    stored = state.to_store_record()
    assert (
        signature_of(link) not in msgspec.json.encode([stored, state.context.secrets.mask(stored)]).decode()
    )
    clock.now_ms += 72 * HOUR_MS
    state = restarted(state)
    [fresh] = state.get("given")
    assert fresh != link
    assert state.get("note") == written(fresh)


def test_a_preview_url_is_added_on_reading_and_never_written_back():
    state = create(FILES, {"given": [UPLOAD, "https://a.example/b.png"]})
    shown = state.context.secrets.preview(state.to_store_record())["given"]
    assert [file["url"] for file in shown] == state.get("given")
    assert state.get_store_value("given")[0] == UPLOAD
    state.set("copied", shown)
    assert state.get_store_value("copied") == state.get_store_value("given")


def test_each_upload_is_reported_once_so_that_the_store_keeps_it():
    state = create(FILES, {"given": [UPLOAD]})
    state.set("copied", state.get("given"))
    answer = state.check_form(declare(scan="file"), {"scan": [{"key": "k2", "name": "s.png"}]}, "bob")
    secrets = state.context.secrets
    assert (secrets.take_uploads(), secrets.take_uploads()) == (["k1", "k2"], [])
    assert secrets.mask(answer) == {"scan": [{"key": "k2", "name": "s.png", "type": "image"}]}
    assert secrets.unseal(answer) == {"scan": [secrets.vault.link("k2")]}
