import json
from urllib.parse import urlsplit

import trio
from trio_websocket import wrap_client_stream

import trioflow


@trioflow.skill
async def follow_prices(ctx: trioflow.Context, url: str) -> None:
    """Deliver each price of a feed. The engine connects again if the connection is lost."""
    address = urlsplit(url)
    connect, port = (
        (trio.open_ssl_over_tcp_stream, 443) if address.scheme == "wss" else (trio.open_tcp_stream, 80)
    )
    # The stream is opened here, since trio-websocket leaves its own open when a feed hangs up.
    stream = await connect(address.hostname or "", address.port or port)
    async with stream, trio.open_nursery() as nursery:
        resource = address._replace(scheme="", netloc="").geturl() or "/"
        feed = await wrap_client_stream(nursery, stream, address.netloc, resource)
        while True:
            tick = json.loads(await feed.get_message())
            # A feed may repeat its latest messages to whoever connects, and the key drops those.
            await ctx.signal(tick, key=tick["id"])
