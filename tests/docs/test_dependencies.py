"""What is imported is declared, and what users are told to install is what is declared."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = [each for name, group in PROJECT["optional-dependencies"].items() if name != "dev" for each in group]
REQUIREMENTS = PROJECT["dependencies"] + EXTRAS
SOURCES = [path for folder in ("engine", "server", "loadtests") for path in (ROOT / folder).rglob("*.py")]


def imported_packages():
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
                yield from (name.partition(".")[0] for name in names)


def test_every_import_is_declared_with_a_floor():
    declared = {canonicalize_name(Requirement(each).name) for each in REQUIREMENTS}
    providers = packages_distributions()
    undeclared = {
        package
        for package in set(imported_packages()) - sys.stdlib_module_names
        if not package.startswith("trioflow")
        and declared.isdisjoint(map(canonicalize_name, providers[package]))
    }
    assert undeclared == set()
    assert [each for each in REQUIREMENTS if ">=" not in each] == []


def test_advice_names_an_extras_own_packages_and_never_trioflow_on_the_index():
    texts = [path.read_text() for path in [*SOURCES, ROOT / "README.md", *(ROOT / "docs").glob("*.md")]]
    advised = {name for text in texts for name in re.findall(r"pip install '?([^\s'`\"]+)", text)}
    assert {"/path/to/trioflow", "pytest-trio"} < advised <= {"/path/to/trioflow", "pytest-trio", *EXTRAS}


def test_an_mcp_that_is_too_old_is_named(tmp_path):
    (tmp_path / "mcp-2.3.0.dist-info").mkdir()
    (tmp_path / "mcp-2.3.0.dist-info" / "METADATA").write_text("Name: mcp\nVersion: 2.3.0\n")
    code = "from trioflow.activities.mcp.servers import _import_mcp; _import_mcp()"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert "need a newer mcp package than 2.3.0. Install it with: pip install 'mcp>=2.4" in done.stderr
