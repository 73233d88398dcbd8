"""`python -m benchmarks.peers.start_server FOLDER`: each request starts a LangGraph thread, behind uvicorn.

The graph has a step and then an interrupt, with SQLite checkpoints. The reply is sent once both are stored.
There is no web framework, and uvicorn has uvloop and httptools.
"""

import json
import sys
import uuid

from langgraph.types import interrupt

from benchmarks.peers.langgraph_flows import add_one, compiled, line, thread
from benchmarks.peers.serving import run, serve


async def ask(state):
    interrupt("Go on?")


async def main(folder):
    async def application(scope, receive, send):
        variables, name = json.loads((await receive())["body"])["variables"], uuid.uuid4().hex
        state = await graph.ainvoke(variables, thread(name), durability="sync")
        assert state["count"] == 1
        assert state["__interrupt__"]
        body = json.dumps({"processInstId": name}).encode()
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 201, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async with compiled(line(add_one, ask), folder) as graph:
        await serve(application)


run(main(*sys.argv[1:]))
