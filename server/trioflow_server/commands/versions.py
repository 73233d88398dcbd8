"""`trioflow versions`, `migrate` and `fork`. They ask a running server, and print its reply as JSON."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import msgspec
import trio
from cyclopts import Parameter

from trioflow.errors import InvalidInput
from trioflow_server.client import Client, connect
from trioflow_server.http.endpoints import decode_json

DEFAULT_URL = "http://127.0.0.1:8600"
_PATIENCE_SECONDS = 5
Url = Annotated[str, Parameter(env_var="TRIOFLOW_URL", help="The server's address.")]
Token = Annotated[str | None, Parameter(env_var="TRIOFLOW_TOKEN", help="An access token.")]
Pairs = Annotated[tuple[str, ...], Parameter(negative="", show_default=False)]


def _print_reply(url: str, token: str | None, ask: Callable[[Client], Awaitable[Any]]) -> None:
    if not url.startswith(("http://", "https://")):
        raise InvalidInput("--url must begin with http:// or https://.")

    async def connect_and_ask() -> Any:
        async with connect(url, token, patience_seconds=_PATIENCE_SECONDS) as client:
            return await ask(client)

    print(msgspec.json.format(msgspec.json.encode(trio.run(connect_and_ask))).decode())


def _pairs(given: tuple[str, ...], form: str) -> dict[str, str]:
    if any("=" not in each for each in given):
        raise InvalidInput(f"Write {form}.")
    return dict(each.split("=", 1) for each in given)


def versions(
    flow: str,
    /,
    *,
    compare: str | None = None,
    to: str | None = None,
    deploy: str | None = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """List a flow's versions, compare two, or deploy one again.

    Parameters
    ----------
    flow
        The flow's id.
    compare
        Show what has changed since this version.
    to
        The version to compare it with. By default the latest.
    deploy
        Deploy this version again.
    """
    if (compare and deploy) or (to and not compare):
        raise InvalidInput("Give --deploy alone, or --compare with or without --to.")
    if compare is not None:
        _print_reply(url, token, lambda client: client.compare_versions(flow, compare, to))
    elif deploy is not None:
        _print_reply(url, token, lambda client: client.deploy_version(flow, deploy))
    else:
        _print_reply(url, token, lambda client: client.versions(flow))


def migrate(
    instance: str,
    /,
    *,
    to: str | None = None,
    rename: Pairs = (),
    dry_run: Annotated[bool, Parameter(negative="")] = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Move a live instance to another version of its flow.

    Parameters
    ----------
    instance
        The instance's id.
    to
        The version. By default the latest.
    rename
        OLD=NEW, for an activity whose id has changed. Can be repeated.
    dry_run
        Only say what would stand, restart or be cancelled.
    """
    renames = _pairs(rename, "--rename OLD=NEW")
    _print_reply(url, token, lambda client: client.migrate(instance, to, renames=renames, dry_run=dry_run))


def fork(
    instance: str,
    /,
    *,
    from_: Annotated[str, Parameter(name="--from")],
    variables: str = "{}",
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Make a new instance from a point in another, and print its id.

    Parameters
    ----------
    instance
        The original's id.
    from_
        The activity at which the new instance begins.
    variables
        A JSON object of the variables to change.
    """
    given = decode_json(variables, dict[str, Any], "--variables")

    async def ask(client: Client) -> dict[str, str]:
        return {"processInstId": await client.fork(instance, from_, given)}

    _print_reply(url, token, ask)
