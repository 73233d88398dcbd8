"""`trioflow versions`, `migrate` and `fork`. They ask a running server, and print its reply as JSON."""

from typing import Annotated, Any

from cyclopts import Parameter

from trioflow.errors import InvalidInput
from trioflow.runtime.opening import DEFAULT_PUBLIC_URL
from trioflow_server.client import Client
from trioflow_server.commands.remote import Url, ask, with_client
from trioflow_server.http.endpoints import decode_json

Pairs = Annotated[tuple[str, ...], Parameter(negative="", show_default=False)]


def _pairs(given: tuple[str, ...], form: str) -> dict[str, str]:
    if any("=" not in each for each in given):
        raise InvalidInput(f"Write {form}.")
    return dict(each.split("=", 1) for each in given)


def versions(
    flow: str,
    /,
    *,
    show: str | None = None,
    compare: str | None = None,
    to: str | None = None,
    deploy: str | None = None,
    url: Url = DEFAULT_PUBLIC_URL,
) -> None:
    """List a flow's versions, show one, compare two, or deploy one again.

    Parameters
    ----------
    flow
        The flow's id.
    show
        Print this version's text.
    compare
        Show what has changed since this version.
    to
        The version to compare it with. By default the latest.
    deploy
        Deploy this version again.
    """
    if sum(each is not None for each in (show, compare, deploy)) > 1 or (to and not compare):
        raise InvalidInput("Give --show or --deploy alone, or --compare with or without --to.")
    if show is not None:
        print(with_client(url, lambda client: client.version_source(flow, show)).rstrip("\n"))
    elif compare is not None:
        ask(url, lambda client: client.compare_versions(flow, compare, to))
    elif deploy is not None:
        ask(url, lambda client: client.deploy_version(flow, deploy))
    else:
        ask(url, lambda client: client.versions(flow))


def migrate(
    instance: str,
    /,
    *,
    to: str | None = None,
    rename: Pairs = (),
    variables: str = "{}",
    dry_run: Annotated[bool, Parameter(negative="")] = False,
    url: Url = DEFAULT_PUBLIC_URL,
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
    variables
        A JSON object of values for new variables. They can be templates over the old ones.
    dry_run
        Only say what would stand, restart or be cancelled.
    """
    renames = _pairs(rename, "--rename OLD=NEW")
    given = decode_json(variables, dict[str, Any], "--variables")
    ask(url, lambda client: client.migrate(instance, to, renames=renames, variables=given, dry_run=dry_run))


def fork(
    instance: str,
    /,
    *,
    from_: Annotated[str, Parameter(name="--from")],
    variables: str = "{}",
    dry_run: Annotated[bool, Parameter(negative="")] = False,
    url: Url = DEFAULT_PUBLIC_URL,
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
    dry_run
        Say what would be kept, what would start and which effects would ask, and change nothing.
    """
    given = decode_json(variables, dict[str, Any], "--variables")

    async def make(client: Client) -> dict[str, str]:
        return {"processInstId": await client.fork(instance, from_, given)}

    ask(url, (lambda client: client.rehearse_fork(instance, from_, given)) if dry_run else make)
