import json
from pathlib import Path

import trio
from trio_websocket import serve_websocket

import trioflow

EXAMPLE = Path(trioflow.__file__).with_name("examples") / "price_feed"


async def test_the_example_follows_a_real_socket_that_drops_and_repeats(nursery):
    batches = iter([[(1, 110), (2, 90)], [(1, 110), (3, 120)]])
    was_closed = trio.Event()

    async def send(request):
        connection, batch = await request.accept(), next(batches)
        for number, price in batch:
            await connection.send_message(json.dumps({"id": number, "price": price}))
        if batch[-1][0] == 3:
            try:
                await connection.get_message()
            except Exception:
                was_closed.set()

    server = await nursery.start(serve_websocket, send, "127.0.0.1", 0, None)
    with trio.fail_after(60):
        async with trioflow.open_engine(EXAMPLE) as engine:
            run = await engine.start("price_feed", {"url": f"ws://127.0.0.1:{server.port}", "seconds": 600})
            while len(alerts := (await run.state()).variables["alerts"]) < 2:
                await trio.sleep(0.02)
            assert alerts == [110, 120]
            await run.operate("TERMINATE")
            await was_closed.wait()
