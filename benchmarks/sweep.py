"""Each feature through each interface, at a usual size and at ten times that.

`support/sweep_cases.py` has the flows. They run one at a time on SQLite, with a model over HTTP that answers
flat out, and the servers check a token. A time includes the client's work, and on the command line the start
of the process. A row's note compares it with the same work through Python. Reads, uploads, `backup` and
`copy-store` follow the flows. `copy-store` is left out unless PostgreSQL is installed.
"""

import os
import ssl
import statistics
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import httpx2
import msgspec
import trio

import trioflow
from benchmarks.support.measure import ROOT, Options, Row, expect, scratch_folder
from benchmarks.support.sweep_cases import CASES, LISTED, model_script, write_project
from benchmarks.support.sweep_interfaces import (
    Embedded,
    command,
    follow,
    through_agui,
    through_client,
    through_command_line,
)
from benchmarks.support.workloads import SKILLS, chain_flow, counted_steps_per_second
from tests.server.certificates import make_certificate
from tests.server.process import ServerProcess
from tests.store.postgres_server import find_programs, run_sql, running_postgres
from trioflow_load.servers.processes import simulated_model
from trioflow_server.client import connect

PYTHON = "Python"
Work = Callable[[], Awaitable[object]]
Prepare = Callable[[int], Awaitable[Work]]
"""Sets up, untimed, for a size. The work must give that size back, or None if it is not offered."""


class Sweep:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.rows: list[Row] = []

    def sizes(self, usual: int) -> tuple[int, int]:
        return self._options.sized(usual), 10 * self._options.sized(usual)

    async def time(self, title: str, usual: int, ways: dict[str, Prepare]) -> None:
        small, large = self.sizes(usual)
        in_python = None
        for name, prepare in ways.items():
            if (reference := await self._ms(prepare, small, f"{title}, {name}")) is None:
                continue
            value = await self._ms(prepare, large, f"{title}, {name}")
            note = f"{value / in_python:.1f} times Python" if in_python else ""
            in_python = value if name == PYTHON else in_python
            workload = f"{title.format(large)}, {name}"
            self.rows.append(Row(workload, value, "ms", "a tenth", reference, at_most=12, note=note))

    async def _ms(self, prepare: Prepare, size: int, what: str) -> float | None:
        work, waits = await prepare(size), []
        for _ in range(self._options.rounds):
            began = time.perf_counter()
            if (found := await work()) is None:
                return None
            waits.append(time.perf_counter() - began)
            expect(what.format(size), found, size)
        return statistics.median(waits) * 1000


async def _running(through, case, size: int) -> Work:
    return partial(through, case, size)


async def _history(client, size: int) -> Work:
    path = f"process-inst/{await follow(client, CASES[0], size)}/activities/step/history.json"

    async def read() -> int:
        return 1 + len((await client.read_path(path))["runs"])

    return read


async def _replay(client, size: int) -> Work:
    instance_id = await follow(client, CASES[0], size)

    async def read() -> int:
        async with client.events(instance_id) as events:
            return [each async for each in events if each.event_type == "flow_complete"][-1].variables[
                "count"
            ]

    return read


async def _listing(kind: str, client, size: int) -> Work:
    async def read() -> int:
        pages = client.tasks if kind == "tasks" else partial(client.instances, flow_id=LISTED)
        count, page = 0, None
        while count < size and (page is None or page.next):
            page = await pages(cursor=page and page.next, limit=min(50, size - count))
            count += len(page.items)
        return count

    async with trio.open_nursery() as nursery:
        for starts in (missing := range(size - await read()))[:10]:
            nursery.start_soon(_start_some, client, len(missing[starts::10]))
    return read


async def _start_some(client, count: int) -> None:
    for _ in range(count):
        await client.start(LISTED)


async def _upload(folder: Path, client, size: int) -> Work:
    (path := folder / "upload.bin").write_bytes(os.urandom(size * 1024))

    async def upload() -> int:
        return await client.result(await client.start("file", {"file": [await client.upload(path)]}))

    return upload


async def _filled(folder: Path, size: int) -> Path:
    if not (data := folder / f"filled-{size}").exists():
        async with trioflow.open_engine(chain_flow(), data, skills=SKILLS) as engine:
            await counted_steps_per_second(engine, size - 1)  # It runs one more, to warm up.
    return data


async def _backup(folder: Path, size: int) -> Work:
    data = await _filled(folder, size)

    async def back_up() -> int:
        await command("backup", copy := folder / f"backup-{time.time_ns()}", "--data", data)
        async with trioflow.open_engine(chain_flow(), copy, skills=SKILLS) as engine:
            pages = [await engine.instances(limit=1000)]
            while pages[-1].next:
                pages.append(await engine.instances(cursor=pages[-1].next, limit=1000))
        return sum(len(page.items) for page in pages)

    return back_up


async def _copy_store(folder: Path, url: str, size: int) -> Work:
    data = await _filled(folder, size)

    async def copy() -> int:
        run_sql(url, "DROP SCHEMA IF EXISTS trioflow CASCADE")
        printed = await command("copy-store", "--data", data, "--database", url)
        return int(printed.partition("Instances copied: ")[2].split()[0].replace(",", ""))

    return copy


async def _open_interfaces(stack: AsyncExitStack, folder: Path, model_url: str) -> tuple[dict, dict]:
    """The clients, and every way to run a case, by name."""
    write_project(project := folder / "project")
    settings = {"models": {"default": {"base_url": f"{model_url}/v1"}}}
    (project / "trioflow.toml").write_bytes(msgspec.toml.encode(settings))
    certificate = make_certificate(folder)
    (folder / "tls.toml").write_bytes(msgspec.toml.encode(settings | {"server": certificate}))

    def serve(name: str, *more) -> tuple[str, str]:
        server = stack.enter_context(
            ServerProcess("serve", project, "--data", folder / name, *more, cwd=ROOT)
        )
        return server.url, (folder / name / "admin.token").read_text().strip()

    (url, token), secure = serve("plain"), serve("secure", "--settings", folder / "tls.toml")
    tls, enter = ssl.create_default_context(cafile=certificate["tls_certificate"]), stack.enter_async_context
    clients = {
        PYTHON: Embedded(await enter(trioflow.open_engine(project, folder / "embedded"))),
        "HTTP": await enter(connect(url, token)),
        "HTTP with TLS": await enter(connect(*secure, tls=tls)),
        "WebSocket": await enter(connect(url, token, websocket=True)),
    }
    headers = {"Authorization": f"Bearer {token}"}
    http = await enter(httpx2.AsyncClient(base_url=url, headers=headers, timeout=120, trust_env=False))
    ways = {name: partial(through_client, client) for name, client in clients.items()}
    ways |= {"AG-UI": partial(through_agui, http), "command line": partial(through_command_line, project)}
    return clients, ways


async def _sweep(sweep: Sweep, folder: Path) -> None:
    (script := folder / "script.json").write_text(model_script(sweep.sizes))
    async with AsyncExitStack() as stack:
        model = stack.enter_context(simulated_model(folder, script))
        clients, ways = await _open_interfaces(stack, folder, model.url)
        for client in clients.values():  # The first call of a model imports its library.
            await follow(client, next(case for case in CASES if case.has_histories), 1)
        for case in CASES:
            await sweep.time(
                case.title, case.usual, {name: partial(_running, ways[name], case) for name in ways}
            )
        for title, usual, prepare in (
            ("The history of {:,} runs", 100, _history),
            ("Replaying the events of {:,} steps", 100, _replay),
            ("Listing {:,} tasks", 50, partial(_listing, "tasks")),
            ("Listing {:,} instances", 50, partial(_listing, "instances")),
            ("Uploading and reading {:,} KiB", 1024, partial(_upload, folder)),
        ):
            await sweep.time(title, usual, {name: partial(prepare, clients[name]) for name in clients})
    await sweep.time("Backing up and opening {:,} instances", 200, {"command line": partial(_backup, folder)})
    if find_programs() is not None:
        with running_postgres() as server:
            copying = partial(_copy_store, folder, server.url("postgres"))
            await sweep.time("Copying {:,} instances to PostgreSQL", 200, {"command line": copying})


def run(options: Options) -> Iterator[Row]:
    sweep = Sweep(options)
    with scratch_folder() as folder:
        trio.run(_sweep, sweep, folder)
    yield from sweep.rows
