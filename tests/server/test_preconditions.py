"""A deployment can insist on the text that it replaces."""

import pytest

from tests.server.support import serving
from trioflow.errors import Conflict, InvalidInput
from trioflow_server.client import connect

TEXT = """id: new
variables: {a: {type: string, required: true}, b: {type: number}}
activities: [{id: start, type: START}, {id: end, type: END}]
routes: [{from: start, to: end}]
"""


async def test_if_match_and_if_none_match():
    async with serving() as server:

        async def put(text, header, value):
            return (await server.put("/v1/flows/new", content=text, headers={header: value})).status_code

        assert await put(TEXT, "If-Match", "*") == 412
        assert await put(TEXT, "If-None-Match", "*") == 200
        assert await put(TEXT + "# other", "If-None-Match", "*") == 412
        etag = (await server.get("/v1/flows/new")).headers["ETag"]
        assert await put(TEXT + "# mine", "If-Match", etag) == 200
        assert await put(TEXT + "# mine", "If-Match", etag) == 200  # A repeat, after a lost reply.
        assert await put(TEXT + "# stale", "If-Match", etag) == 412
        assert (await server.get("/v1/flows/new")).json()["source"] == TEXT + "# mine"


@pytest.mark.parametrize("websocket", [False, True])
async def test_the_client_gets_the_refusal_and_each_fields_problem(websocket):
    async with serving() as server, connect(server.url, websocket=websocket) as client:
        first = await client.deploy("new", TEXT)
        await client.deploy("new", TEXT + "# second", if_match=first.etag)
        with pytest.raises(Conflict) as conflict:
            await client.deploy("new", TEXT + "# third", if_match=first.etag)
        assert conflict.value.code == "flow_changed"
        with pytest.raises(InvalidInput) as refusal:
            await client.start("new", {"a": "", "b": "x"})
        assert [(each.field, each.code) for each in refusal.value.errors] == [
            ("a", "required"),
            ("b", "invalid"),
        ]


@pytest.mark.parametrize("websocket", [False, True])
async def test_a_files_version_is_restored_with_its_text_and_only_over_what_was_read(tmp_path, websocket):
    (tmp_path / "new.yaml").write_text(written := TEXT + "# from the file\n")
    async with serving(tmp_path) as server, connect(server.url, websocket=websocket) as client:
        [first] = await client.versions("new")
        assert await client.version_source("new", first.version) == written
        second = await client.deploy("new", TEXT + "name: Second")
        third = await client.deploy("new", TEXT + "name: Third")
        with pytest.raises(Conflict, match="not as this request expects"):
            await client.deploy_version("new", first.version, if_match=second.etag)
        assert (await client.deploy_version("new", first.version, if_match=third.etag)).source == written
