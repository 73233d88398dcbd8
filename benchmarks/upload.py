"""What a 100 MiB upload and its download cost the server in memory.

A real `trioflow serve` on default settings takes one small upload first, so that its code is loaded. The
figure is the rise of its peak resident memory (Linux's `VmHWM`, reset beforehand) over its size at rest,
while a client on loopback sends as fast as it can. The stored bytes are checked, and one byte more than the
limit must get 413.
"""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

import httpx2

from benchmarks.support.measure import Options, Row, Skipped, expect, scratch_folder
from tests.server.process import ServerProcess
from tests.server.support import FLOWS
from trioflow import Limits

MIB = 2**20


def _mebibytes(server: ServerProcess, field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) / 1024


def _link(http: httpx2.Client, content: bytes) -> str:
    file = http.post("/v1/files", files={"file": ("合同.bin", content)}).raise_for_status().json()
    started = http.post("/v1/instances", json={"flowId": "ask", "variables": {"papers": [file]}}).json()
    return http.get(f"/v1/instances/{started['processInstId']}").json()["variables"]["papers"][0]["url"]


def run(options: Options) -> Iterator[Row]:
    if not Path("/proc/self/clear_refs").exists():
        raise Skipped("It reads peak memory from Linux's /proc.")
    limit = Limits().upload_bytes
    content = os.urandom(min(options.sized(limit), limit))
    with (
        scratch_folder() as folder,
        ServerProcess("serve", FLOWS, "--data", folder, "--no-auth") as server,
        httpx2.Client(base_url=server.url, timeout=120) as http,
    ):
        http.get(_link(http, b"small")).raise_for_status()
        Path(f"/proc/{server.pid}/clear_refs").write_text("5")
        at_rest, began = _mebibytes(server, "VmRSS"), time.perf_counter()
        link = _link(http, content)
        pace = f"{len(content) / MIB / (time.perf_counter() - began):,.0f} MiB/s"
        what = f"{len(content) / MIB:.0f} MiB"
        rise = _mebibytes(server, "VmHWM") - at_rest
        yield Row(f"Rise in server memory, uploading {what}", rise, "MiB", at_most=20, note=pace)
        expect("the download is the upload", http.get(link).content == content, True)
        refused = http.post("/v1/files", files={"file": ("over.bin", bytes(limit + 1))})
        expect("the status for one byte past the limit", refused.status_code, 413)
        rise = _mebibytes(server, "VmHWM") - at_rest
        yield Row(f"The same, also downloading {what} and refusing a larger file", rise, "MiB", at_most=20)
