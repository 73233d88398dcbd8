"""Putting an engine together, and taking it apart."""

import inspect
import logging
import os
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import trio

from trioflow.activities.executor import Executor
from trioflow.activities.http.client import HttpClient
from trioflow.activities.mcp.servers import McpServers
from trioflow.activities.skills.lifespans import open_resources
from trioflow.activities.skills.loading import Skills, SkillSources, find_lifespans, load_skills
from trioflow.core.decision import CoreServices
from trioflow.definition.loading import LoadedFlow
from trioflow.errors import Unavailable
from trioflow.models.interface import Model
from trioflow.models.registry import Models
from trioflow.runtime.engine import Engine
from trioflow.runtime.flows.catalogue import Catalogue, FlowSources, check_flows, flow_sources
from trioflow.runtime.flows.missing_skills import skills_of, warn_of_missing_skills
from trioflow.runtime.flows.python_flows import PythonFlows
from trioflow.runtime.forks import resume_forks
from trioflow.runtime.host import Host
from trioflow.runtime.process.collector import collecting_less_often
from trioflow.runtime.process.shutdown import record_shutdown
from trioflow.runtime.seams import Listener, Provider, Seams
from trioflow.runtime.services.files import Files
from trioflow.runtime.services.lookup import store_needed
from trioflow.runtime.settings import SETTINGS_FILE_NAME, Settings, read_settings
from trioflow.runtime.watchdog import watching_the_loop
from trioflow.runtime.webhooks.receiver import Receiver
from trioflow.runtime.webhooks.service import Webhooks
from trioflow.store.blobs import FolderBlobs, MemoryBlobs
from trioflow.store.memory import MemoryStore
from trioflow.tracing.opening import open_tracing
from trioflow.variables import KEY_BYTES, Vault

DEFAULT_PUBLIC_URL = "http://127.0.0.1:8600"
SWEEP_SECONDS = 600
_START_CHECK_SECONDS = 1
"""With many instances, the check of their skills goes on beside the work."""
_logger = logging.getLogger("trioflow")


class Project:
    """Flows with their skills and settings, loaded and checked. Any number of engines can run it."""

    def __init__(
        self,
        flows: FlowSources,
        skills: SkillSources | None = None,
        settings: Settings | str | os.PathLike[str] | None = None,
        stand_ins: Mapping[str, Callable[..., Any]] = {},
    ) -> None:
        """`stand_ins` replace skills by name. A plain function takes on the traits of the one it replaces."""
        sources = flow_sources(flows)
        paths = [source for source in sources if isinstance(source, Path)]
        if settings is None and paths:
            beside = (paths[0] if paths[0].is_dir() else paths[0].parent) / SETTINGS_FILE_NAME
            settings = beside if beside.is_file() else None
        self.settings = (
            settings or Settings() if isinstance(settings, Settings | None) else read_settings(Path(settings))
        )
        built = PythonFlows(sources)
        if isinstance(skills, Iterator):
            skills = list(skills)
        loaded, held = (
            load_skills(skills, paths, built.modules),
            load_skills(list(dict.fromkeys(built.functions)), ()),
        )
        real = loaded | held if skills is None else held | loaded
        replacements = load_skills(stand_ins, ())
        for name, stand_in in replacements.items():
            if name in real and stand_in is not stand_ins[name]:
                stand_in.idempotent, stand_in.effect = real[name].idempotent, real[name].effect
        self.skills: Skills = real | replacements
        self.flows: dict[str, LoadedFlow] = check_flows(built.sources, self.skills, self.settings)
        used = (name for flow in self.flows.values() for name in skills_of(flow.definition.activities))
        self.lifespans = find_lifespans(
            skills, paths, built.modules, [real[name] for name in used if name in real]
        )


@asynccontextmanager
async def open_engine(
    flows: FlowSources | Project,
    data: str | os.PathLike[str] | None = None,
    *,
    database: str | None = None,
    skills: SkillSources | None = None,
    settings: Settings | str | os.PathLike[str] | None = None,
    model: Model | None = None,
    external: Provider | None = None,
    runtime_only: Provider | None = None,
    listeners: Sequence[Listener] = (),
) -> AsyncIterator[Engine]:
    """Run `flows`, which are folders, files or structs, for as long as the block lasts.

    The engine keeps its data in the folder `data`, in the PostgreSQL `database`, or with neither in memory.
    Work that is under way when the block ends goes on when the same data is next opened.
    """
    if any(map(inspect.iscoroutinefunction, listeners)):
        raise TypeError("A listener is never awaited, so make it a plain `def`, or read `instance.events()`.")
    project = flows if isinstance(flows, Project) else Project(flows, skills, settings)
    receivers = [Receiver(each) for each in project.settings.webhooks]
    async with AsyncExitStack() as stack:
        tracing = await stack.enter_async_context(open_tracing())
        with store_needed():
            seams, make_host = await _open_storage(stack, None if data is None else Path(data), database)
        seams.model, seams.listeners, seams.tracing = model, listeners, tracing
        seams.external, seams.runtime_only = external, runtime_only
        seams.resources = await stack.enter_async_context(open_resources(project.lifespans))
        engine = await stack.enter_async_context(run_engine(project, seams, make_host, receivers))
        stack.enter_context(collecting_less_often())
        stack.enter_context(watching_the_loop(engine.host))
        if any(each.loop == "asyncio" for each in project.skills.values()):
            stack.enter_context(watching_the_loop(engine.host, "asyncio"))
        engine.host.start_soon(engine.outbox.warn_of_strays)
        if data is None and database is None:
            stack.push_async_callback(engine.outbox.flush)
        checked = trio.Event()
        engine.host.start_soon(
            partial(warn_of_missing_skills, engine.flows, engine.store, project.skills, checked)
        )
        with trio.move_on_after(_START_CHECK_SECONDS):
            await checked.wait()
        yield engine


async def _open_storage(
    stack: AsyncExitStack, folder: Path | None, database: str | None
) -> tuple[Seams, Callable[..., Host]]:
    if database is not None:
        from trioflow.runtime.cluster import open_cluster_storage

        return await open_cluster_storage(stack, database)
    if folder is None:
        return Seams(store=MemoryStore(), blobs=MemoryBlobs(), keys=[os.urandom(KEY_BYTES)]), Host
    from trioflow.migrations import migrate
    from trioflow.store.keys import load_keys
    from trioflow.store.sqlite.store import open_sqlite

    store = await stack.enter_async_context(open_sqlite(folder))
    keys = await load_keys(store, folder)
    await migrate(store, keys)
    return Seams(store=store, blobs=FolderBlobs(folder), keys=keys), Host


@asynccontextmanager
async def run_engine(
    project: Project, seams: Seams, make_host: Callable[..., Host] = Host, receivers: Sequence[Receiver] = ()
) -> AsyncIterator[Engine]:
    """An engine on the given seams. It posts events only to `receivers`, whatever the settings say."""
    settings = project.settings
    public_url = settings.public_url or DEFAULT_PUBLIC_URL
    vault = Vault(seams.keys, public_url=public_url, now_ms=seams.now_ms, random_bytes=seams.random_bytes)
    catalogue = Catalogue(seams, project.flows, project.skills, settings)
    await catalogue.refresh()
    models = Models(settings.models)
    http = HttpClient(settings.limits.value_bytes, settings.limits.upload_bytes)
    raised: BaseException | None = None
    executor: Executor | None = None
    stopped: dict[str, tuple[int, ...]] = {}
    try:
        async with trio.open_nursery() as nursery:
            tool_servers = seams.tool_servers or McpServers(
                settings.mcp_servers, nursery, settings.limits.value_bytes
            )
            model, sender, tracing = seams.model or models, seams.http or http, seams.tracing
            executor = Executor(
                project.skills,
                tracing.around_model(model) if tracing else model,
                tracing.around_http(sender) if tracing else sender,
                tool_servers,
                settings.allowed_hosts,
                settings.limits,
                seams.resources,
                settings.models,
            )
            services = CoreServices(
                vault, project.skills if seams.skills is None else seams.skills, settings.limits
            )
            host = make_host(nursery, seams, settings, services, catalogue, executor)
            stopped = host.registry.stopped
            try:
                # The webhooks must see the first commit, which recovery makes.
                engine = Engine(host, settings, vault, Webhooks(host, receivers))
                await host.start()
                engine.outbox.start()
                await engine.batches.resume()
                await resume_forks(host)
                if seams.sweeps_uploads:
                    nursery.start_soon(_sweep_uploads, host.files)
                yield engine
            except trio.Cancelled:
                raise
            except BaseException as error:
                # The caller's own exception is raised as it is, and not inside this nursery's group.
                raised = error
            finally:
                host.close()
                nursery.cancel_scope.cancel()
    except Exception:
        stopped.clear()  # The engine itself has failed, and that is a crash.
        raise
    finally:
        if stopped and seams.records_shutdown:
            await record_shutdown(seams.store, stopped)
        with trio.move_on_after(5, shield=True):
            await models.aclose()
            await http.aclose()
            if executor is not None and seams.records_shutdown:
                await executor.runner.wait_for_cancelled()
    if raised is not None:
        raise raised


async def _sweep_uploads(files: Files) -> None:
    while True:
        await trio.sleep(SWEEP_SECONDS)
        try:
            await files.sweep()
        except Unavailable as error:
            _logger.warning("Expired uploads could not be deleted: %s", error)
        except msgspec.DecodeError:
            _logger.exception("Expired uploads could not be deleted, since a record is damaged.")
