"""The examples in README.md and docs/*.md work as they are written.

Each page gets a folder, whose `flows/` holds its whole flows, and the `expense` example unless the page has
skills of its own. A block marked `file=PATH` is saved there. One marked `fragment` must only parse. Any other
Python is run.
"""

import ast
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.cli.support import COMMAND, EXPENSE
from tests.docs.pages import PAGES, ROOT, blocks_of
from trioflow.cli import main
from trioflow.definition.reading.documents import read_document
from trioflow.runtime.settings import read_settings

INSTANCE_ID = r"\b[0-9a-f]{25}\b"


def lay_out(page, folder):
    flows = folder / "flows"
    flows.mkdir()
    for block in blocks_of(page):
        path = block.file
        if block.language == "yaml" and not block.is_fragment and path is None:
            value = read_document(page.name, block.text).value
            if isinstance(value, dict) and {"id", "activities"} <= value.keys():
                path = f"flows/{value['id']}.yaml"
        if path is not None:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            with (folder / path).open("a", encoding="utf-8") as file:
                file.write(block.text)
    if not (flows / "skills.py").exists():
        shutil.copy(EXPENSE.with_name("skills.py"), flows)
        if not (flows / EXPENSE.name).exists():
            shutil.copy(EXPENSE, flows)


def run(folder, *command):
    return subprocess.run(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=120,
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_flows_load_and_programs_run(page, tmp_path):
    lay_out(page, tmp_path)
    assert main(["check", str(tmp_path / "flows")]) == 0
    for block in blocks_of(page):
        if block.language == "yaml":
            read_document(page.name, block.text).raise_problems()
        elif block.language == "toml" and not block.is_fragment:
            (tmp_path / "example.toml").write_text(block.text, encoding="utf-8")
            read_settings(tmp_path / "example.toml")
        elif block.language == "python":
            compile(block.text, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if not block.is_fragment and block.file is None:
                (tmp_path / "example.py").write_text(block.text, encoding="utf-8")
                has_tests = re.search(r"^(async )?def test_", block.text, re.MULTILINE)
                runner = ["-m", "pytest", "-p", "no:locust", "-o", "trio_mode=true"] if has_tests else []
                ended = run(tmp_path, sys.executable, *runner, "example.py")
                assert ended.returncode == 0, ended.stdout


def steady(output):
    """Without what changes from run to run: ids, times, and which of two branches is first."""
    return set(re.sub(rf"{INSTANCE_ID}|[\d.]+ m?s$", "", output, flags=re.MULTILINE).splitlines())


def test_the_tutorials_commands_print_what_it_shows(tmp_path):
    page, instance_id = ROOT / "docs" / "tutorial.md", ""
    lay_out(page, tmp_path)
    sessions = [block.text for block in blocks_of(page) if block.language == "console"]
    assert sessions
    for session in sessions:
        typed, _, shown = session.replace("\\\n", "").partition("\n")
        typed = re.sub(INSTANCE_ID, instance_id, typed.removeprefix("$ trioflow").removesuffix("< /dev/null"))
        printed = run(tmp_path, *COMMAND, *shlex.split(typed)).stdout
        assert steady(shown) - {"…"} <= steady(printed)
        instance_id = "".join(re.findall(INSTANCE_ID, printed)[:1])
