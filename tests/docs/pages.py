"""The manual's pages, as code blocks and tables."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^( *)```(\w*)([^\n]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    text: str
    is_fragment: bool
    file: str | None
    """Where the reader is told to save it."""


def read(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks_of(page):
    for indent, language, marks, text in FENCE.findall(page.read_text(encoding="utf-8")):
        file = re.search(r"file=(\S+)", marks)
        text = re.sub(f"(?m)^{indent}", "", text)
        yield Block(language, text, "fragment" in marks.split(), file and file[1])


def rows_under(text, first_heading):
    """The cells of each row, in every table whose first column has this heading."""
    tables = re.findall(rf"^\| {first_heading} \|.*\n\|-.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    return [[cell.strip() for cell in row.split("|")[1:-1]] for table in tables for row in table.splitlines()]


def code_in(text):
    return re.findall(r"`([^`]+)`", text)
