"""The shape of the source. import-linter holds the layers, and this holds what it cannot."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[1]
PACKAGES = {"trioflow": "engine", "trioflow_server": "server", "trioflow_load": "loadtests"}


def test_no_module_imports_itself_through_others():
    """Imports inside functions and under TYPE_CHECKING count too. A `CycleError` lists the modules."""
    graph = grimp.build_graph(*PACKAGES, cache_dir=None, exclude_type_checking_imports=False)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("trioflow.core.decide") < order.index("trioflow_server.app")


def test_every_package_opens_with_its_idea():
    files = [
        file for name, folder in PACKAGES.items() for file in (ROOT / folder / name).rglob("__init__.py")
    ]
    assert len(files) > len(PACKAGES)
    assert [file for file in files if not ast.get_docstring(ast.parse(file.read_text()))] == []
