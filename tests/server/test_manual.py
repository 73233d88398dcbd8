"""The manual against the server: its nginx example is run, and its tables leave nothing out."""

import re
import ssl
from pathlib import Path

import trio

from tests.server.nginx import running_nginx
from tests.server.support import http_client, serving
from trioflow import Limits
from trioflow.definition.problems import DefinitionLimits
from trioflow_server.api import ENDPOINTS
from trioflow_server.client import connect
from trioflow_server.http.endpoints import PATH_VALUE
from trioflow_server.settings import ServerSettings
from trioflow_server.websocket import COMMANDS

DOCS = Path(__file__).parents[2] / "docs"
API, DEPLOYMENT, MONITORING = (
    (DOCS / name).read_text() for name in ("api.md", "deployment.md", "monitoring.md")
)


async def test_every_endpoint_command_setting_and_metric_is_in_the_manual():
    for each in ENDPOINTS.values():
        route = f"{each.method} " + PATH_VALUE.sub(r"{\1}", each.path)
        assert re.search(f"`{re.escape(route)}[`?]", API), route
    assert [name for name in COMMANDS if not re.search(f'[`"]{name}[`"]', API)] == []
    async with serving() as server:
        metrics = re.findall(r"# HELP (trioflow_\w+)", (await server.get("/metrics")).text)
    names = [name for kind in (ServerSettings, Limits, DefinitionLimits) for name in kind.__struct_fields__]
    missing = [name for name in names + metrics if f"`{name}`" not in DEPLOYMENT + MONITORING]
    assert set(missing) <= {"definition", "trioflow_request_seconds_created"}


async def test_the_nginx_example_carries_streams_websockets_uploads_and_cookies(tmp_path):
    (tmp_path / "large.bin").write_bytes(bytes(3_000_000))
    async with serving(auth=True) as server:
        token = server.http.headers["Authorization"].split()[1]
        with running_nginx(tmp_path, server.port) as (url, certificate):
            trust = ssl.create_default_context(cafile=certificate)
            for websocket in (False, True):
                async with connect(url, token, websocket=websocket, tls=trust, patience_seconds=0) as client:
                    assert await approve_on_seeing_the_task(client, tmp_path / "large.bin") == "approve"
            async with http_client(url, verify=trust) as browser:
                signed_in = await browser.post("/v1/session", json={"token": token}, headers={"Origin": url})
                assert "Secure" in signed_in.headers["Set-Cookie"]
                assert (await browser.get("/v1/session")).json()["user"] == "admin"


async def approve_on_seeing_the_task(client, path):
    """A proxy that held events back would leave this waiting."""
    instance_id = await client.start("ask", {"papers": [await client.upload(path)]})
    with trio.fail_after(10):
        async with client.events(instance_id) as events:
            async for event in events:
                if event.event_type == "human_confirm":
                    await client.operate(instance_id, "SEND", confirm_id=event.confirm_id, action="approve")
    return await client.result(instance_id)
