import trioflow


@trioflow.skill
async def hold_room(ctx: trioflow.Context, guest: str) -> str:
    return f"hold-{ctx.idempotency_key}"


@trioflow.skill
async def release_room(ctx: trioflow.Context, room: str) -> str:
    return ctx.idempotency_key


@trioflow.skill
async def confirm_room(ctx: trioflow.Context, room: str) -> str:
    return ctx.idempotency_key


@trioflow.skill
async def issue_voucher(ctx: trioflow.Context, guest: str, amount: float) -> str:
    return ctx.idempotency_key
