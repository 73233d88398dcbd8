"""Commands that ask a running server: `instances`, `tasks`, `batch` and the like. They print JSON."""

import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import msgspec
import trio
from cyclopts import Parameter

from trioflow.cli import FAILED
from trioflow.errors import InvalidInput
from trioflow.runtime.opening import DEFAULT_PUBLIC_URL
from trioflow.runtime.operating.batch_operations import NamedTarget
from trioflow.runtime.operating.batches import BatchView
from trioflow.runtime.operating.filters import InstanceFilter, TaskFilter, read_filter
from trioflow.tracing.propagation import from_environment

if TYPE_CHECKING:
    from trioflow_server.client import Client

T = TypeVar("T")
_FOLLOWING_PATIENCE_SECONDS = 60
Url = Annotated[str, Parameter(env_var="TRIOFLOW_URL", help="The server. Its token is in TRIOFLOW_TOKEN.")]
Filters = Annotated[str, Parameter(help="Each is NAME=VALUE, such as label=order:4711 or escalated=true.")]
Count = Annotated[bool, Parameter(negative="", help="Print counts in place of a page.")]
Cursor = Annotated[str | None, Parameter(help="The `next` of the page before.")]
Limit = Annotated[int, Parameter(help="The size of a page.")]


def ask(url: str, request: Callable[["Client"], Awaitable[T]]) -> T:
    """Print the server's reply, and return it."""
    reply = with_client(url, request)
    print(msgspec.json.format(msgspec.json.encode(reply)).decode())
    return reply


def with_client(url: str, request: Callable[["Client"], Awaitable[T]], patience_seconds: float = 10) -> T:
    from trioflow_server.client import connect

    if not url.startswith(("http://", "https://")):
        raise InvalidInput(f"--url must begin with http:// or https://, and is {url!r:.100}.")

    async def connect_and_ask() -> T:
        async with connect(
            url, os.environ.get("TRIOFLOW_TOKEN"), patience_seconds=patience_seconds
        ) as client:
            client.trace = from_environment()
            return await request(client)

    return trio.run(connect_and_ask)


def _filter(pairs: Sequence[str]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for pair in pairs:
        name, _, value = pair.partition("=")
        repeats = name in ("label", "id")
        if not value or (name in given and not repeats):
            raise InvalidInput(f"A filter is NAME=VALUE, and only `label` and `id` repeat: {pair!r:.100}.")
        given[name] = [*given.get(name, ()), value] if repeats else value
    return given


def _checked(kind: type[InstanceFilter], pairs: Sequence[str]) -> dict[str, Any]:
    return msgspec.structs.asdict(read_filter(kind, _filter(pairs)))


def instance(instance_id: str, /, *, url: Url = DEFAULT_PUBLIC_URL) -> None:
    """Show the state of a server's instance, with its token use and cost."""
    ask(url, lambda client: client.state(instance_id))


def instances(
    *filters: Filters,
    count: Count = False,
    cursor: Cursor = None,
    limit: Limit = 50,
    url: Url = DEFAULT_PUBLIC_URL,
) -> None:
    """Find or count a server's instances."""
    wanted = _checked(InstanceFilter, filters)
    if count:
        ask(url, lambda client: client.count_instances(**wanted))
    else:
        ask(url, lambda client: client.instances(cursor=cursor, limit=limit, **wanted))


def tasks(
    *filters: Filters,
    count: Count = False,
    cursor: Cursor = None,
    limit: Limit = 50,
    follow: Annotated[bool, Parameter(negative="", help="Print a line as each opens and closes.")] = False,
    url: Url = DEFAULT_PUBLIC_URL,
) -> None:
    """Find, count or follow a server's open tasks."""
    wanted = _checked(TaskFilter, filters)
    if follow and (filters or count or cursor):
        raise InvalidInput("--follow gives all your tasks, and takes no filter, --count or --cursor.")
    if follow:
        with_client(url, _print_task_events, _FOLLOWING_PATIENCE_SECONDS)
    elif count:
        ask(url, lambda client: client.count_tasks(**wanted))
    else:
        ask(url, lambda client: client.tasks(cursor=cursor, limit=limit, **wanted))


async def _print_task_events(client: "Client") -> None:
    async with client.task_events() as events:
        async for event in events:
            print(msgspec.json.encode(event).decode(), flush=True)


def _rehearsed_targets(report: Path, operation: str) -> list[NamedTarget]:
    try:
        view = msgspec.json.decode(report.read_bytes(), type=BatchView)
    except (OSError, msgspec.DecodeError, UnicodeError) as error:
        raise InvalidInput(f"--targets must be a file with a dry run's report: {error}") from None
    if view.targets is None or view.operation != operation:
        raise InvalidInput(f"--targets must be the report of a dry run of {operation}.")
    return view.targets


def batch(
    operation: str,
    /,
    *filters: Filters,
    arguments: str = "{}",
    targets: Path | None = None,
    dry_run: Annotated[bool, Parameter(negative="")] = False,
    url: Url = DEFAULT_PUBLIC_URL,
) -> int:
    """Act on all of a server's instances that match, and wait for the end. Any refusal gives status 1.

    Parameters
    ----------
    operation
        Such as RESUME, TERMINATE or INTERVENE_EXCEPTION.
    arguments
        The operation's other fields, as a JSON object.
    targets
        A file with what a dry run printed. Act on exactly its targets, in place of a filter.
    dry_run
        Change nothing, and say what would be refused.
    """
    wanted = _checked(InstanceFilter, filters)
    try:
        given = msgspec.json.decode(arguments, type=dict[str, Any]) | {"operation": operation.upper()}
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidInput(f"--arguments must be a JSON object: {error}") from None
    named = None if targets is None else _rehearsed_targets(targets, given["operation"])

    async def start_and_follow(client: "Client") -> BatchView:
        view = await client.start_batch(wanted, given, dry_run=dry_run, targets=named)
        while view.id is not None and view.status == "running":
            print(f"Batch {view.id}: {view.succeeded + view.refused:,} of {view.total:,}", file=sys.stderr)
            await trio.sleep(0.5)
            view = await client.batch(view.id)
        return view

    view = ask(url, start_and_follow)
    return FAILED if view.refused or view.status == "cancelled" else 0


def batches(
    batch_id: Annotated[str | None, Parameter(name="id", help="Show this one, with its refusals.")] = None,
    /,
    *,
    cancel: Annotated[bool, Parameter(negative="", help="Stop that batch.")] = False,
    cursor: Cursor = None,
    limit: Limit = 50,
    url: Url = DEFAULT_PUBLIC_URL,
) -> None:
    """List a server's batches, newest first, or show or cancel one."""
    if batch_id is not None:
        ask(url, lambda client: client.cancel_batch(batch_id) if cancel else client.batch(batch_id))
    elif cancel:
        raise InvalidInput("--cancel needs a batch's id.")
    else:
        ask(url, lambda client: client.list_batches(cursor=cursor, limit=limit))


def webhooks(*, retry: str | None = None, discard: str | None = None, url: Url = DEFAULT_PUBLIC_URL) -> None:
    """Show each of a server's webhooks with its backlog.

    Parameters
    ----------
    retry
        A webhook's name. Send its whole backlog now, also what it has given up on.
    discard
        A webhook's name. Delete what it has given up on, or all its backlog if it has left the settings.
    """
    if retry is not None and discard is not None:
        raise InvalidInput("Give --retry or --discard, and not both.")
    if retry is not None:
        ask(url, lambda client: client.retry_webhook(retry))
    elif discard is not None:
        ask(url, lambda client: client.discard_webhook(discard))
    else:
        ask(url, lambda client: client.webhooks())
