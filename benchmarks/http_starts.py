"""Durable starts over HTTP, beside LangGraph behind uvicorn.

Fifty clients each keep a connection and send one start after another. An instance runs a step and then waits
for a person. trioflow replies once the start is stored, before the step has run, so its clock goes on until
the last instance waits. LangGraph replies when it has got that far.
"""

import json
import selectors
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.support.measure import ROOT, Options, Row, WrongResult, expect, medians, scratch_folder
from benchmarks.support.peers import peer_python
from benchmarks.support.served import ask, serving
from benchmarks.support.workloads import COUNT, counting_step, line_flow

CLIENTS = 50
FLOW = line_flow(
    [counting_step("step"), {"id": "ask", "type": "HUMAN", "config": {"prompt": "Go on?"}}], variables=COUNT
)
_BODY = json.dumps({"flowId": "main", "variables": {"count": 0}})
_REQUEST = (
    "POST /v1/instances HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    f"Content-Length: {len(_BODY)}\r\n\r\n{_BODY}"
).encode()
_SILENCE_SECONDS = 60


def send_starts(port: int, starts: int) -> set[str]:
    """The ids of the instances. The clients are bare sockets, so that the server is what gets measured."""
    ids, sent = [], min(CLIENTS, starts)
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for _ in range(sent):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port), _SILENCE_SECONDS))
            selector.register(client, selectors.EVENT_READ, bytearray())
            client.sendall(_REQUEST)
        while len(ids) < starts:
            if not (ready := selector.select(_SILENCE_SECONDS)):
                raise WrongResult("The server fell silent.")
            for (client, _, _, reply), _ in ready:
                if not (received := client.recv(4096)):
                    raise WrongResult("The server closed a connection.")
                reply += received
                if reply.endswith(b"}"):
                    expect("the status", reply[:12], b"HTTP/1.1 201")
                    ids.append(json.loads(reply.partition(b"\r\n\r\n")[2])["processInstId"])
                    reply.clear()
                    if sent < starts:
                        sent += 1
                        client.sendall(_REQUEST)
    expect("different ids", len(set(ids)), starts)
    return set(ids)


def _trioflow(starts: int) -> float:
    with serving(FLOW) as server:
        ids = send_starts(server.port, CLIENTS)
        began = time.perf_counter()
        ids |= send_starts(server.port, starts)
        while ask(server, "/v1/instances?status=running&limit=1")["items"]:
            expect("that the instances come to wait", time.perf_counter() - began < 600, True)
        seconds, cursor = time.perf_counter() - began, ""
        while cursor is not None:
            page = ask(server, f"/v1/instances?status=paused&limit=1000&cursor={cursor}")
            ids -= {each["processInstId"] for each in page["items"] if each["pausedReason"] == "HUMAN"}
            cursor = page["next"]
    expect("instances that do not wait for a person", len(ids), 0)
    return starts / seconds


def _langgraph(starts: int) -> float:
    command = [peer_python(), "-m", "benchmarks.peers.start_server"]
    with (
        scratch_folder() as folder,
        subprocess.Popen([*command, folder], cwd=ROOT, stdout=subprocess.PIPE) as process,
    ):
        try:
            send_starts(port := int(process.stdout.readline()), CLIENTS)
            began = time.perf_counter()
            send_starts(port, starts)
            return starts / (time.perf_counter() - began)
        finally:
            process.kill()


def run(options: Options) -> Iterator[Row]:
    contestants = {"trioflow": lambda: _trioflow(options.sized(3000))}
    if not options.alone:
        contestants["LangGraph"] = lambda: _langgraph(options.sized(600))
    figures = medians(contestants, options.rounds)
    title = f"Durable starts over HTTP, {CLIENTS} clients"
    yield Row(title, figures["trioflow"], "starts/s", "LangGraph", figures.get("LangGraph"), at_least=6)
