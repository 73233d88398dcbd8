"""Durable events a second over HTTP: to one reader, to 1,000 readers of one instance, and from 200 instances.

Skills emit tokens flat out into `trioflow serve` on SQLite. The clock runs from the signal that lets them
begin until the last reader has the final event, and only tokens are counted.

The baseline is uvicorn (uvloop, httptools) with sse-starlette. It sends one reader the very frames that
trioflow sent, ready encoded, from memory, one in each write. trioflow's lead comes from batching: a reader
gets all its ready events in one write. Write for write, uvicorn is the faster transport.
"""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.support.measure import ROOT, Options, Row, medians, scratch_folder
from benchmarks.support.peers import peer_python
from benchmarks.support.readers import check_streams, connected, read_to_end
from benchmarks.support.served import let_all_speak, speaking_server, start_speaker

BASELINE = "uvicorn with sse-starlette, one reader"
BATCHING = "from batching; the baseline writes each event by itself and stores nothing"


def _tokens_per_second(server, instances: int, readers_each: int, tokens: int, keep: Path | None = None):
    ids = [start_speaker(server, tokens) for _ in range(instances)]
    with connected(server.port, ids * readers_each) as readers:
        began = time.perf_counter()
        let_all_speak(server)
        read_to_end(readers)
        elapsed = time.perf_counter() - began
    check_streams(readers, tokens)
    if keep:
        keep.write_bytes(b"".join(readers[0].pieces))
    return len(readers) * tokens / elapsed


def _baseline(frames: Path, tokens: int) -> float:
    command = [peer_python(), "-m", "benchmarks.peers.sse_server", frames]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as peer:
        try:
            with connected(int(peer.stdout.readline()), ["any"]) as readers:
                began = time.perf_counter()
                read_to_end(readers)
                elapsed = time.perf_counter() - began
        finally:
            peer.kill()
    check_streams(readers, tokens)
    return tokens / elapsed


def run(options: Options) -> Iterator[Row]:
    tokens, crowd, instances = options.sized(200_000), options.sized(1000), options.sized(200)
    with speaking_server() as server, scratch_folder() as folder:
        _tokens_per_second(server, 1, 1, 1000)
        contestants = {
            "one": lambda: _tokens_per_second(server, 1, 1, tokens, folder / "frames"),
            "readers": lambda: _tokens_per_second(server, 1, crowd, 5000),
            "instances": lambda: _tokens_per_second(server, instances, 1, 1000),
        }
        if not options.alone:
            contestants["baseline"] = lambda: _baseline(folder / "frames", tokens)
        figures = medians(contestants, options.rounds)
    for name, title, target in (
        ("one", "Durable tokens to one HTTP reader", 1),
        ("readers", f"{crowd:,} HTTP readers of one instance, in all", 1),
        ("instances", f"Durable tokens over HTTP from {instances} instances", None),
    ):
        yield Row(title, figures[name], "events/s", BASELINE, figures.get("baseline"), target, note=BATCHING)
