import trio

import trioflow


@trioflow.skill
async def talk(ctx: trioflow.Context, tokens: int, size: int, pause: float) -> int:
    for index in range(tokens):
        await ctx.token(f"{index:>{size}}")
        if pause:
            await trio.sleep(pause)
    return tokens


@trioflow.skill
async def write_report(ctx: trioflow.Context) -> None:
    await ctx.write_file("report.html", "<script>alert(1)</script>")


@trioflow.skill
async def break_down() -> None:
    await trio.sleep(0.05)
    raise trioflow.FinalError("It broke.")


@trioflow.skill(idempotent=False)
async def charge() -> str:
    await trio.sleep(0.3)
    return "charged"
