import json

from trio_websocket import open_websocket_url

import trioflow


@trioflow.skill
async def follow_prices(ctx: trioflow.Context, url: str) -> None:
    """Deliver each price of a feed. The engine connects again if the connection is lost."""
    async with open_websocket_url(url) as feed:
        while True:
            tick = json.loads(await feed.get_message())
            # A feed may repeat its latest messages to whoever connects, and the key drops those.
            await ctx.signal(tick, key=tick["id"])
