"""uvicorn with uvloop and httptools, for the peers that are measured over HTTP."""

import asyncio
import socket

import uvicorn
import uvloop


async def serve(application):
    """Prints the port, which the benchmark waits for."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    config = uvicorn.Config(application, http="httptools", lifespan="off", log_level="error")
    print(listener.getsockname()[1], flush=True)
    await uvicorn.Server(config).serve([listener])


def run(main):
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(main)
