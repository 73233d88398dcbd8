"""`serve --processes`: several nodes that accept from one socket, under a parent that keeps them running."""

import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait

from trioflow.errors import InvalidInput, Refused, Unavailable
from trioflow.store.interface import StoreError
from trioflow.user_code import STOP_SIGNALS

Announce = Callable[[str], None]
RunNode = Callable[[socket.socket, Announce], None]
"""Serves until SIGTERM, and announces its URL once it is ready. It must be possible to pickle it."""

_RESTART_SECONDS = 1
_logger = logging.getLogger("trioflow.server")


class _Node:
    def __init__(self, run: RunNode, listener: socket.socket) -> None:
        # Forking is not safe on macOS, nor beside threads.
        context = multiprocessing.get_context("spawn")
        self._news, theirs = context.Pipe(duplex=False)
        self.process = context.Process(target=_run_node, args=(run, listener, theirs))
        with theirs:
            self.process.start()

    def url(self) -> str:
        """Waits until the node is ready, or raises what kept it from starting."""
        try:
            news: str | Exception = self._news.recv()
        except EOFError:
            news = Unavailable("A node ended before it was ready.")
        if isinstance(news, Exception):
            raise news
        return news


def run_nodes(run: RunNode, count: int, listener: socket.socket, announce: Announce) -> None:
    """Returns after SIGINT or SIGTERM, once every node has stopped."""
    nodes: list[_Node] = []
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    try:
        # The first starts alone, so that there is one first token, and a mistake is named once.
        nodes.append(_Node(run, listener))
        url = nodes[0].url()
        nodes.extend(_Node(run, listener) for _ in range(count - 1))
        for node in nodes[1:]:
            node.url()
        announce(url)
        _replace_ended(nodes, run, listener)
    except KeyboardInterrupt:
        pass
    finally:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        listener.close()  # Otherwise new connections would wait for nodes that no longer accept them.
        for node in nodes:
            node.process.terminate()
        for node in nodes:
            node.process.join()


def _replace_ended(nodes: list[_Node], run: RunNode, listener: socket.socket) -> None:
    while True:
        wait([node.process.sentinel for node in nodes])
        time.sleep(_RESTART_SECONDS)
        for place, node in enumerate(nodes):
            if (status := node.process.exitcode) is not None:
                _logger.error("The node %s ended with status %d. Starting another.", node.process.pid, status)
                nodes[place] = _Node(run, listener)
                try:
                    nodes[place].url()
                except (Refused, Unavailable) as error:
                    _logger.error("A node could not start: %s", error)


def _run_node(run: RunNode, listener: socket.socket, news: Connection) -> None:
    # Ctrl+C then reaches only the parent, which stops the nodes and does not replace them.
    os.setpgrp()
    threading.Thread(target=_stop_with_parent, daemon=True).start()

    def announce(url: str) -> None:
        with news:
            news.send(url)

    try:
        run(listener, announce)
    except* (Refused, Unavailable, StoreError, OSError) as group:
        if news.closed:
            raise
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        with suppress(BrokenPipeError):
            news.send((InvalidInput if isinstance(error, Refused) else Unavailable)(str(error)))
        raise SystemExit(1) from None


def _stop_with_parent() -> None:
    """A node whose parent was killed would otherwise keep the port."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
