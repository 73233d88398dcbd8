"""`trioflow serve` and `trioflow demo`."""

import gc
import resource
import socket
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import Annotated

import trio
from cyclopts import Parameter

import trioflow
from trioflow.cli.stop_signals import receive_stop
from trioflow.errors import InvalidInput
from trioflow.runtime.engine import Engine
from trioflow.runtime.opening import Project
from trioflow.runtime.settings import SETTINGS_FILE_NAME, read_settings
from trioflow_server.auth.tokens import ADMIN_TOKEN_FILE_NAME, Tokens
from trioflow_server.commands.processes import Announce, run_nodes
from trioflow_server.http.transport import listen, tls_context
from trioflow_server.logs import configure_logs
from trioflow_server.settings import read_server_settings

DEFAULT_BIND = "127.0.0.1:8600"
DEFAULT_DATA = Path(".trioflow")
Database = Annotated[str | None, Parameter(env_var="TRIOFLOW_DATABASE")]
_EXAMPLES = Path(trioflow.__file__).with_name("examples")
_SPARE_DESCRIPTORS = 50_000


def serve(
    folder: Path,
    /,
    *,
    data: Path = DEFAULT_DATA,
    database: Database = None,
    bind: str = DEFAULT_BIND,
    no_auth: Annotated[bool, Parameter(negative="", show_default=False)] = False,
    skills: Annotated[list[str] | None, Parameter(negative="")] = None,
    settings: Path | None = None,
    processes: int = 1,
    reload: Annotated[bool, Parameter(negative="", show_default=False)] = False,
) -> int:
    """Serve a folder of flows over HTTP.

    Parameters
    ----------
    folder
        The flows, with their skills.py and trioflow.toml. Or MODULE:NAME, for flows built in Python.
    data
        Where instances, files and keys are kept.
    database
        A PostgreSQL URL, to keep instances and files there instead. Several nodes can share it.
    bind
        HOST:PORT to listen on. Port 0 picks a free one.
    no_auth
        Ask for no token. For a loopback address only.
    skills
        A module or a file of skills, in place of skills.py. Can be repeated.
    settings
        A settings file, in place of trioflow.toml.
    processes
        How many nodes to run on this port, one for each core. More than one needs --database.
    reload
        Start again whenever a flow, a Python file or the settings change. For development.
    """
    options = {name: value for name, value in locals().items() if name not in ("folder", "reload")}
    if processes < 1:
        raise InvalidInput(f"--processes takes a number from 1, and not {processes}.")
    if processes > 1 and database is None:
        raise InvalidInput("--processes needs --database, since only one process can use a data folder.")
    home = folder if folder.is_dir() else folder.parent
    if reload:
        from trioflow_server.commands.reloading import serve_reloading

        return serve_reloading(partial(serve, folder, **options), home, skills or (), settings)

    if settings is None and (home / SETTINGS_FILE_NAME).is_file():
        settings = home / SETTINGS_FILE_NAME
    chosen = trioflow.Settings() if settings is None else read_settings(settings)
    own = read_server_settings(chosen.server)
    tls_context(own)  # A mistake is named before the engine has begun any work.
    node = partial(_serve_node, folder, skills, chosen, data, database, not no_auth)
    with listen(bind, loopback_only=no_auth) as listener:
        if processes == 1:
            node(listener, _say_where)
        else:
            configure_logs(own.log_format, own.log_level)
            run_nodes(node, processes, listener, _say_where)
    return 0


def _say_where(url: str) -> None:
    print(f"Listening on {url}", flush=True)


def _serve_node(
    folder: Path,
    skills: list[str] | None,
    settings: trioflow.Settings,
    data: Path,
    database: str | None,
    auth: bool,
    listener: socket.socket,
    say_where: Announce,
) -> None:
    async def announce(engine: Engine, url: str) -> None:
        path = data.absolute() / ADMIN_TOKEN_FILE_NAME
        if auth and await Tokens(engine.store).create_first(path):
            print(f"The first admin token is in {path}", flush=True)
        say_where(url)

    project, own = Project(folder, skills, settings), read_server_settings(settings.server)
    configure_logs(own.log_format, own.log_level)
    opening = trioflow.open_engine(project, data, database=database)
    trio.run(partial(_run, opening, listener, announce, auth=auth, simulated_model=False))


def demo(*, data: Path = DEFAULT_DATA / "demo", bind: str = DEFAULT_BIND) -> int:
    """Serve the bundled examples with the simulated model, and start one.

    Parameters
    ----------
    data
        Where the demo's instances are kept.
    bind
        HOST:PORT to listen on, on loopback. Port 0 picks a free one.
    """
    from trioflow.sim.llm.demo import demo_model

    async def announce(engine: Engine, url: str) -> None:
        # A restart finds the same claim again, where it had got to.
        instance = await engine.start("expense", {"amount": 720, "currency": "CHF"}, idempotency_key="demo")
        print(f"Listening on {url}\n")
        print("The examples run on a simulated model: its replies are scripted, and no key is needed.")
        print("An expense claim has been started. It asks for an approval, and then trips a guard.\n")
        print(f"  Answer it in the console:  {url}/")
        print(f"  Follow its events:         curl -N {url}/v1/instances/{instance.id}/events")
        print(f"  List the open tasks:       curl {url}/v1/tasks\n")
        print("Press Ctrl+C to stop.", flush=True)

    configure_logs("text")
    folders = sorted({flow.parent for flow in _EXAMPLES.glob("*/*.yaml")})
    opening = trioflow.open_engine(folders, data, model=demo_model())
    with listen(bind, loopback_only=True) as listener:
        trio.run(partial(_run, opening, listener, announce, auth=False, simulated_model=True))
    return 0


async def _run(
    opening: AbstractAsyncContextManager[Engine],
    listener: socket.socket,
    announce: Callable[[Engine, str], Awaitable[None]],
    *,
    auth: bool,
    simulated_model: bool,
) -> None:
    from trioflow_server.serving import serve_engine

    async with opening as engine:
        _tune_process(engine.settings.limits.open_streams)
        engine.host.start_soon(engine.run_schedules)
        with receive_stop() as stopped:
            serving = partial(serve_engine, auth=auth, simulated_model=simulated_model)
            async with trio.open_nursery() as nursery:
                await announce(engine, await nursery.start(serving, engine, listener, stopped))


def _tune_process(open_streams: int) -> None:
    # Each stream is a descriptor, and the usual soft limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (max(soft, min(hard, open_streams + _SPARE_DESCRIPTORS)), hard)
    )
    # What has been loaded so far stays for good, so later collections need not search it.
    gc.collect()
    gc.freeze()
