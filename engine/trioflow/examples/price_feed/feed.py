"""A feed to try the flow on. Run this file, and then `trioflow run price_feed.yaml`."""

import json
import math
import time
from contextlib import suppress

import trio
from trio_websocket import ConnectionClosed, WebSocketRequest, serve_websocket


async def send_prices(request: WebSocketRequest) -> None:
    connection = await request.accept()
    with suppress(ConnectionClosed):
        while True:
            second = int(time.time())
            price = round(100 + 10 * math.sin(second), 2)
            await connection.send_message(json.dumps({"id": second, "price": price}))
            await trio.sleep(1)


if __name__ == "__main__":
    trio.run(serve_websocket, send_prices, "127.0.0.1", 8765, None)
