"""uvicorn with sse-starlette, sending the frames of a file from memory, one in each write."""

import socket
import sys
from pathlib import Path

import uvicorn
from sse_starlette import EventSourceResponse

frames = [frame + b"\n\n" for frame in Path(sys.argv[1]).read_bytes().split(b"\n\n")[:-1]]


async def each_frame():
    for frame in frames:
        yield frame


async def application(scope, receive, send):
    await EventSourceResponse(each_frame(), ping=3600)(scope, receive, send)


listener = socket.create_server(("127.0.0.1", 0))
config = uvicorn.Config(application, loop="uvloop", http="httptools", lifespan="off", log_level="error")
print(listener.getsockname()[1], flush=True)
uvicorn.Server(config).run([listener])
