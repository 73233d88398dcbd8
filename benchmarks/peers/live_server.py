"""`python -m benchmarks.peers.live_server KIND MODEL_URL FOLDER`: one agent's tokens for each request.

Both kinds are behind uvicorn (uvloop, httptools) and sse-starlette. `proxy` passes on what the `openai`
client reads, and stores nothing. `langgraph` streams a graph of one `ChatOpenAI` node, and stores each step
in SQLite.
"""

import json
import sys
import uuid
from contextlib import asynccontextmanager

from sse_starlette import EventSourceResponse

from benchmarks.peers.serving import run, serve

MESSAGES = [{"role": "user", "content": "Speak."}]


@asynccontextmanager
async def proxy(model_url, folder):
    from openai import AsyncOpenAI

    async def texts():
        async for chunk in await client.chat.completions.create(
            model="paced", messages=MESSAGES, stream=True
        ):
            yield chunk.choices[0].delta.content

    async with AsyncOpenAI(base_url=model_url, api_key="none") as client:
        yield texts


@asynccontextmanager
async def langgraph(model_url, folder):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph

    from benchmarks.peers.langgraph_flows import compiled, thread

    model = ChatOpenAI(model="paced", base_url=model_url, api_key="none")

    async def agent(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    async def texts():
        config = thread(uuid.uuid4().hex)
        async for chunk, _ in graph.astream(
            {"messages": MESSAGES}, config, stream_mode="messages", durability="sync"
        ):
            yield chunk.content

    async with compiled(StateGraph(MessagesState).add_node(agent).add_edge(START, "agent"), folder) as graph:
        yield texts


async def main(kind, model_url, folder):
    async def events():
        async for text in texts():
            if text:
                yield {"event": "token", "data": json.dumps({"text": text})}

    async def application(scope, receive, send):
        await EventSourceResponse(events())(scope, receive, send)

    async with {"proxy": proxy, "langgraph": langgraph}[kind](model_url, folder) as texts:
        await serve(application)


run(main(*sys.argv[1:]))
