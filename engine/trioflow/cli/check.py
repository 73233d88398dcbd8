"""`trioflow check`: load flows as an engine would, and run nothing."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import msgspec

from trioflow.cli import FAILED
from trioflow.cli.mermaid import mermaid
from trioflow.cli.options import Flag, Repeated
from trioflow.definition.graph import Graph
from trioflow.definition.loading import DefinitionError
from trioflow.definition.schemas import flow_schema
from trioflow.errors import InvalidInput
from trioflow.runtime.flows.python_flows import is_reference
from trioflow.runtime.opening import Project


def check(
    *paths: Path,
    graph: Flag = False,
    schema: Flag = False,
    skills: Repeated = None,
    settings: Path | None = None,
) -> int:
    """Load flows and report every problem.

    Parameters
    ----------
    paths
        Flow files, folders of them, or MODULE:NAME for flows built in Python.
    graph
        Print each flow as a Mermaid flowchart.
    schema
        Print the JSON Schema of a flow file.
    skills
        A module or a file of skills, in place of skills.py. Can be repeated.
    settings
        A settings file, in place of trioflow.toml.
    """
    if schema and graph:
        raise InvalidInput("Give --schema or --graph, not both.")
    if not paths and not schema:
        raise InvalidInput("Name a flow file or a folder of flows, as in `trioflow check flows`.")
    graphs: list[Graph] = []
    problem_count = 0
    for group in _by_folder(paths):
        try:
            with redirect_stdout(sys.stderr):
                project = Project(group, skills, settings)
            graphs += (Graph(flow.definition) for flow in project.flows.values())
        except InvalidInput as error:
            print(error, file=sys.stderr)
            problem_count += len(error.problems) if isinstance(error, DefinitionError) else 1
    if problem_count:
        print(f"Found {problem_count:,} problem{'s' * (problem_count > 1)}.", file=sys.stderr)
        return FAILED
    if schema:
        print(msgspec.json.format(msgspec.json.encode(flow_schema()).decode()))
    elif graph:
        print("\n\n".join(map(mermaid, graphs)))
    else:
        print("\n".join(f"{each.flow.id}: ok, {len(each.nodes):,} activities" for each in graphs))
    return 0


def _by_folder(paths: tuple[Path, ...]) -> list[list[Path]]:
    """Each folder is a project of its own, with its own skills and settings, as it is to `serve`."""
    groups: dict[Path, list[Path]] = {}
    for path in paths:
        if not path.exists() and not is_reference(path):
            raise InvalidInput(f"{path}: there is no such file or folder")
        groups.setdefault((path if path.is_dir() else path.parent).resolve(), []).append(path)
    return list(groups.values())
