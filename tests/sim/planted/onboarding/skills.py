import trioflow


@trioflow.skill
async def create_login(ctx: trioflow.Context, employee: str) -> str:
    return f"{employee.lower()}-{ctx.idempotency_key[:4]}"


@trioflow.skill
async def assign_desk(employee: str) -> str:
    return "B-12"


@trioflow.skill
async def print_badge(ctx: trioflow.Context, employee: str) -> str:
    return ctx.idempotency_key
