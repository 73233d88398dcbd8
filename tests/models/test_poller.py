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


@pytest.mark.parametrize("answer", [b"0", b"1", b"x"], ids=["wants more", "is done", "fails"])
async def test_a_read_may_cancel_its_own_caller_and_others(answer):
    """A token that passes `limits.emitted_bytes` cancels its job."""
    poller, ended = Poller(), []

    async def listen(near):
        def read():
            callers.cancel()
            return int(near.recv(1)) == 1

        try:
            await poller.read_until(near.fileno(), read)
            ended.append(b"1")
        except ValueError:
            ended.append(b"x")
        except trio.Cancelled:
            ended.append(b"0")
            raise

    pairs = [socket.socketpair() for _ in range(3)]
    with trio.fail_after(60):
        async with trio.open_nursery() as nursery:
            callers = nursery.cancel_scope
            for near, _ in pairs:
                nursery.start_soon(listen, near)
            await trio.testing.wait_all_tasks_blocked()
            for _, far in pairs[:2]:
                far.send(answer)
        assert sorted(ended) == [b"0", answer, answer]
        near, far = pairs[0]
        far.send(b"1")
        await poller.read_until(near.fileno(), lambda: near.recv(1) == b"1")
    poller.close()
    for each in sum(pairs, ()):
        each.close()
