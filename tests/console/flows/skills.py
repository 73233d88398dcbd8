from pathlib import Path
from typing import Annotated

import pydantic
import trio

import trioflow


async def opened(gate):
    """A test lets a skill go on by making this file."""
    while not Path(gate).exists():
        await trio.sleep(0.02)


@trioflow.skill
async def narrate(ctx: trioflow.Context, gate: str) -> None:
    for word in ("The ", "quick ", "棕色 ", "fox "):
        await ctx.token(word)
    await opened(gate)
    for word in ("jumps ", "over ", "the ", "dog."):
        await ctx.token(word)


@trioflow.skill
async def build(ctx: trioflow.Context, gate: str) -> None:
    await ctx.step("Parse the schema")
    await ctx.step("Validate it", meta={"icon": "save", "template": "confirm_dialog"})
    await ctx.progress(40, "Drawing")
    await ctx.file_progress("notes.md", 3, 12)
    await opened(gate)
    await ctx.write_file("notes.md", "# Notes\n\nAll *done*.")
    await ctx.artifact("report", "notes.md")
    await ctx.scene("generate", {"components": ["grid", "form"]})
    await ctx.scene("check_fail", {"error": "No primary key"})


@trioflow.skill
async def double(number: int) -> int:
    return number * 2


@trioflow.skill
async def refund(number: int, account: str) -> str:
    return f"{number} to {account}"


@trioflow.skill
async def approve(prompt: str) -> str:
    return "approve"


@trioflow.skill
async def refuse(reason: str) -> None:
    raise ValueError(reason)


@trioflow.skill
async def publish(ctx: trioflow.Context, text: str) -> None:
    await ctx.progress(100, text)
    for path in ("page.html", "drawing.svg", "notes.md"):
        await ctx.write_file(path, text)
        await ctx.artifact("page", path)


@trioflow.skill
async def describe_inputs(ctx: trioflow.Context, password: str, upload: str) -> dict[str, int | str]:
    return {"passwordLength": len(password), "upload": (await ctx.read_file(upload)).decode()}


def known_payee(name):
    if name != "Ann":
        raise ValueError("查无此人")
    return name


@trioflow.skill(effect=True)
async def transfer(
    payee: Annotated[str, pydantic.AfterValidator(known_payee)], sum: Annotated[int, pydantic.Field(le=100)]
) -> str:
    return f"{sum} sent to {payee}"
