"""nginx on loopback, with the configuration that the manual gives."""

import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

from tests.docs.pages import read
from tests.server.certificates import make_certificate
from tests.store.postgres_server import free_port

_NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
_FRAME = "daemon off; master_process off; pid pid; events {} http { access_log off; %s %s }"
_START_SECONDS = 60


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running_nginx(folder, upstream_port):
    """Gives its HTTPS address and the file of its certificate."""
    if _NGINX is None:
        pytest.skip("nginx is not installed")
    certificate, port = make_certificate(folder)["tls_certificate"], free_port()
    example = re.search(r"```nginx\n(.*?)```", read("deployment.md"), re.DOTALL)[1]
    example = example.replace("8600", str(upstream_port)).replace("listen 443", f"listen 127.0.0.1:{port}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(_FRAME % (folders, example.replace("/etc/ssl/flows", str(folder))))
    with subprocess.Popen([_NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _listens(port):
                assert nginx.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.02)
            yield f"https://localhost:{port}", certificate
        finally:
            nginx.kill()
