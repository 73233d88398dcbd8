"""One task that reads many sockets."""

import socket

import pytest
import trio
import trio.testing

from trioflow.models.poller import Poller


async def test_a_failure_reaches_only_its_own_caller_and_closing_reaches_the_rest():
    poller, outcomes = Poller(), {}

    async def listen(name, near):
        try:
            await poller.read_until(near.fileno(), lambda: int(near.recv(1)) == 1)
            outcomes[name] = "done"
        except Exception as error:
            outcomes[name] = type(error)

    pairs = {name: socket.socketpair() for name in (b"001", b"0x1", b"000")}
    with trio.fail_after(60):
        async with trio.open_nursery() as nursery:
            for name, (near, far) in pairs.items():
                far.send(name)
                nursery.start_soon(listen, name, near)
            await trio.testing.wait_all_tasks_blocked()
            assert outcomes == {b"001": "done", b"0x1": ValueError}
            poller.close()
    assert outcomes[b"000"] is trio.ClosedResourceError
    with pytest.raises(trio.ClosedResourceError):
        await poller.read_until(near.fileno(), bool)
    for each in sum(pairs.values(), ()):
        each.close()
