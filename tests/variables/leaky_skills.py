"""Skills that are as careless with a password as they can be."""

import json
from urllib.parse import quote, quote_plus

import trioflow


def spelt(password):
    """A short password is guarded only as a whole value."""
    if len(password) < 6:
        return [password]
    return [f"<{spell(password)}>" for spell in (str, json.dumps, repr, quote, quote_plus)]


@trioflow.skill
async def blab(ctx, password: str):
    for text in spelt(password):
        await ctx.progress(1, text)
        await ctx.step(text, meta={"icon": text})
        await ctx.note(summary=text)
        await ctx.write_file("out.txt", text)
    for character in password:
        await ctx.token(character)
    return {"texts": spelt(password), "number": int(password) if password.isdigit() else None}


@trioflow.skill
def stumble(password: str):
    raise ValueError(" ".join(spelt(password)))


@trioflow.skill
async def compare(password: str, texts: list[str]):
    return texts == spelt(password)
