import random
from urllib.parse import unquote

from tests.server.support import refusal, serving

CONTENT = random.Random(0).randbytes(700_000) + b"\r\n--boundary"


async def upload(server, name, content=b"x", **options):
    return await server.post("/v1/files", files={"file": (name, content)}, **options)


async def link_to(server, name, content=b"x"):
    response = await upload(server, name, content)
    assert response.status_code == 201, response.text
    state = await server.state(await server.start("ask", papers=[response.json()]))
    [shown] = state["variables"]["papers"]
    assert response.json()["name"] == shown["name"] == name
    return shown["url"]


async def test_odd_names_come_back_intact_and_reach_no_path_or_header(tmp_path):
    names = [
        "合同 2024.pdf",
        'say "hi"; now.txt',
        "../../up.txt",
        "..\\up.txt",
        "/etc/x",
        "50%25 off",
        "a'b",
        "..",
    ]
    async with serving(data=tmp_path / "deep" / "data") as server:
        for name in names:
            response = await server.get(await link_to(server, name, name.encode()))
            assert response.content == name.encode()
            kind, _, quoted = response.headers["Content-Disposition"].partition("; filename*=UTF-8''")
            assert (kind, unquote(quoted)) == ("attachment", name) and not set(quoted) & set('";/\\ ')
    assert not list(tmp_path.rglob("*.txt"))


async def test_a_link_needs_its_signature_and_no_token():
    async with serving(auth=True) as server:
        link, other = await link_to(server, "a.bin", CONTENT), await link_to(server, "b.bin")
        del server.http.headers["Authorization"]
        assert (await server.get(link)).content == CONTENT
        bare = link.partition("?")[0]
        for wrong in (bare, f"{bare}?{other.partition('?')[2]}", link.replace("signature=1", "signature=9")):
            assert refusal(await server.get(wrong)) == (403, "bad_signature")


async def test_a_download_can_be_taken_in_ranges():
    async with serving() as server:
        link = await link_to(server, "a.bin", CONTENT)
        ranges = {
            "5-9": CONTENT[5:10],
            "300000-": CONTENT[300_000:],
            "-4": CONTENT[-4:],
            "1-99999999": CONTENT[1:],
        }
        for wanted, content in ranges.items():
            response = await server.get(link, headers={"Range": f"bytes={wanted}"})
            assert (response.status_code, response.content) == (206, content)
        assert response.headers["Content-Range"] == f"bytes 1-{len(CONTENT) - 1}/{len(CONTENT)}"
        assert refusal(await server.get(link, headers={"Range": "bytes=9999999-"}))[0] == 416
        assert (await server.http.head(link)).headers["Content-Length"] == str(len(CONTENT))
        assert (await server.get(await link_to(server, "empty", b""))).content == b""


async def test_uploads_and_artifacts_cannot_run_script():
    async with serving() as server:
        instance_id, _ = await server.paused()
        links = [
            await link_to(server, name, b"<script>alert(1)</script>") for name in ("a.html", "a.svg", "a.js")
        ]
        for link in (*links, f"/v1/vfs/process-inst/{instance_id}/files/report.html"):
            response = await server.get(link)
            assert response.text == "<script>alert(1)</script>"
            assert response.headers["Content-Type"] == "application/octet-stream"
            assert response.headers["Content-Security-Policy"].startswith("sandbox")
            assert response.headers["X-Content-Type-Options"] == "nosniff"
        assert (await server.get(await link_to(server, "a.PNG"))).headers["Content-Type"] == "image/png"


async def test_one_byte_past_the_limit_is_refused_and_leaves_nothing(tmp_path):
    async with serving(data=tmp_path, limits={"upload_bytes": len(CONTENT), "value_bytes": 1000}) as server:
        for content in (CONTENT + b"x", CONTENT * 8):
            response = await upload(server, "big", content)
            assert refusal(response) == (413, "too_large") and "limits.upload_bytes" in response.text
        assert not list(tmp_path.glob("files/*/*"))
        assert (await server.get(await link_to(server, "big", CONTENT))).content == CONTENT


async def test_a_form_that_is_not_one_whole_file_is_refused(tmp_path):
    head = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    requests = [
        {"content": b"abc"},
        {"content": head + b"cut short", "headers": form},
        {"content": head + b"whole\r\n--b\r\n", "headers": form},
        {"content": b"--b\r\n\r\n\r\n\r\n--b--", "headers": form},
        {"content": b"x" * 2_000_000, "headers": form},
        {"files": {"document": ("a", b"a")}},
        {"files": {"file": (None, b"a")}},
        {"files": [("file", ("a", b"a")), ("file", ("b", b"b"))]},
    ]
    async with serving(data=tmp_path) as server:
        for options in requests:
            response = await server.post("/v1/files", **options)
            assert refusal(response) == (400, "malformed_request") and "field `file`" in response.text
        assert not list(tmp_path.glob("files/*/*"))
        assert (await upload(server, "a", data={"purpose": "test"})).status_code == 201


async def test_a_file_whose_bytes_are_lost_is_refused_and_not_sent_in_part(tmp_path):
    async with serving(data=tmp_path) as server:
        link = await link_to(server, "a.bin", CONTENT)
        [stored] = tmp_path.glob(f"files/*/{link.partition('?')[0][-32:]}")
        stored.write_bytes(CONTENT[:400_000])
        assert refusal(await server.get(link))[0] == 404
