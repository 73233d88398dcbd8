"""The manual against the server: its nginx example is run, and its tables leave nothing out."""

import os
import re
import shutil
import socket
import ssl
import subprocess
from pathlib import Path

import pytest
import trio

from tests.server.certificates import make_certificate
from tests.server.support import eventually, http_client, serving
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
NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")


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


@pytest.mark.skipif(NGINX is None, reason="nginx is not installed")
async def test_the_nginx_example_carries_streams_websockets_uploads_and_cookies(tmp_path):
    trust = ssl.create_default_context(cafile=make_certificate(tmp_path)["tls_certificate"])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"https://localhost:{port}"
    (tmp_path / "large.bin").write_bytes(bytes(3_000_000))

    async def is_up():
        assert nginx.poll() is None
        try:
            await (await trio.open_tcp_stream("127.0.0.1", port)).aclose()
        except OSError:
            return False
        return True

    async with serving(auth=True) as server, http_client(url, verify=trust) as browser:
        example = re.search(r"```nginx\n(.*?)```", DEPLOYMENT, re.DOTALL)[1].replace("8600", str(server.port))
        example = example.replace("listen 443", f"listen 127.0.0.1:{port}").replace(
            "/etc/ssl/flows", str(tmp_path)
        )
        folders = "".join(
            f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        frame = "daemon off; master_process off; pid pid; events {} http { access_log off; %s %s }"
        (tmp_path / "nginx.conf").write_text(frame % (folders, example))
        token = server.http.headers["Authorization"].split()[1]
        with subprocess.Popen([NGINX, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
            try:
                await eventually(is_up)
                for websocket in (False, True):
                    async with connect(
                        url, token, websocket=websocket, tls=trust, patience_seconds=0
                    ) as client:
                        assert await approve_on_seeing_the_task(client, tmp_path / "large.bin") == "approve"
                signed_in = await browser.post("/v1/session", json={"token": token}, headers={"Origin": url})
                assert "Secure" in signed_in.headers["Set-Cookie"]
                assert (await browser.get("/v1/session")).json()["user"] == "admin"
            finally:
                nginx.kill()


async def approve_on_seeing_the_task(client, path):
    """A proxy that held events back would leave this waiting."""
    instance_id = await client.start("ask", {"papers": [await client.upload(path)]})
    with trio.fail_after(10):
        async with client.events(instance_id) as events:
            async for event in events:
                if event.event_type == "human_confirm":
                    await client.operate(instance_id, "SEND", confirm_id=event.confirm_id, action="approve")
    return await client.result(instance_id)
