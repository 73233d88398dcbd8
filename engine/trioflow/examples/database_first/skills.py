"""Reads SQLite files in the folder that DATABASE_FOLDER names, or in `samples`, and writes HTML forms."""

import os
import re
import sqlite3
from contextlib import closing
from html import escape
from pathlib import Path
from typing import TypedDict

import trioflow

TABLE_NAMES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*' ORDER BY name"


class Table(TypedDict):
    name: str
    columns: list[str]
    rows: int


def opened(path: str) -> closing[sqlite3.Connection]:
    """Any user can start a flow, so the path is kept inside one folder, and the file is only read."""
    folder = Path(os.environ.get("DATABASE_FOLDER") or Path(__file__).with_name("samples")).resolve()
    file = (folder / path).resolve()
    if not file.is_relative_to(folder):
        raise sqlite3.OperationalError("the path leaves the folder of databases")
    return closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True))


# sqlite3 blocks, so these two are plain functions, which run in a thread.
@trioflow.skill
def connect_database(path: str) -> dict[str, str | bool]:
    """Find out whether a path leads to a SQLite file."""
    try:
        with opened(path) as database:
            database.execute(TABLE_NAMES)
    except sqlite3.Error as error:
        return {"path": path, "connected": False, "problem": str(error)}
    return {"path": path, "connected": True}


@trioflow.skill
def read_tables(ctx: trioflow.ThreadContext, path: str) -> list[Table]:
    """List the tables, each with its columns and its number of rows."""
    tables = []
    with opened(path) as database:
        for (name,) in database.execute(TABLE_NAMES).fetchall():
            columns = [row[0] for row in database.execute("SELECT name FROM pragma_table_info(?)", (name,))]
            quoted = name.replace('"', '""')
            (rows,) = database.execute(f'SELECT count(*) FROM "{quoted}"').fetchone()
            tables.append(Table(name=name, columns=columns, rows=rows))
            ctx.scene("table_found", {"table": name, "rows": rows})
    ctx.note(summary=f"Found {len(tables)} tables in {path}.")
    return tables


@trioflow.skill
async def generate_pages(ctx: trioflow.Context, tables: list[Table]) -> dict[str, list[str]]:
    """Write an HTML form for each table, among the instance's own files."""
    pages = []
    for number, table in enumerate(tables, 1):
        stem, title = re.sub(r"\W+", "_", table["name"]), escape(table["name"])
        if (path := f"pages/{stem}.html") in pages:
            path = f"pages/{stem}-{number}.html"
        lines = [
            "<!doctype html>",
            f'<meta charset="utf-8"><title>{title}</title>',
            f"<h1>{title}</h1><form>",
        ]
        total_lines = len(lines) + len(table["columns"]) + 1
        for column in map(escape, table["columns"]):
            lines.append(f'<p><label>{column} <input name="{column}"></label>')
            await ctx.file_progress(path, len(lines), total_lines)
        lines.append("<button>Save</button></form>")
        await ctx.file_progress(path, len(lines), total_lines)
        await ctx.write_file(path, "\n".join(lines) + "\n")
        await ctx.artifact("page", path)
        await ctx.scene("page_saved", {"table": table["name"], "path": path})
        pages.append(path)
    await ctx.note(summary=f"Generated {len(pages)} pages.")
    return {"pages": pages}
