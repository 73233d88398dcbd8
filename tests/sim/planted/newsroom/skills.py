import trioflow


@trioflow.skill
async def search_archive(query: str) -> list[str]:
    """Find earlier articles."""
    return [f"Last year's report on {query}"]


@trioflow.skill
async def publish_article(ctx: trioflow.Context, text: str) -> str:
    return f"https://news.example/{ctx.idempotency_key}"
