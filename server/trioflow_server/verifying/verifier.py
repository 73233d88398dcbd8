"""The server's side: how many searches run, for how long, and the process of each."""

import math
import subprocess
import sys
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

import msgspec
import trio

from trioflow.activities.skills.loading import Skills
from trioflow.definition.loading import LoadedFlow
from trioflow.errors import InvalidInput, NotCalled, Overloaded
from trioflow.runtime.engine import Engine
from trioflow.runtime.flows.missing_skills import skills_of
from trioflow_server.settings import ServerSettings
from trioflow_server.verifying.messages import ArgumentsToCheck, Declined, Finished, Order, VerificationView

# Without -P, a file in the working folder could take the place of a module.
_COMMAND = [sys.executable, "-P", "-m", "trioflow_server.verifying.search"]
_QUEUE_SECONDS = 3
"""An editor drops one search as it asks for the next, and the first may not have ended yet."""
_SPARE_SECONDS = 30
"""Beyond the search's processor time, for starting, for shortening stories and for a busy machine."""
_decode = msgspec.json.Decoder(ArgumentsToCheck | Finished | Declined).decode


class Verifier:
    def __init__(self, engine: Engine, settings: ServerSettings) -> None:
        self._engine = engine
        self._most_seconds = settings.verify_seconds
        self._places = trio.CapacityLimiter(settings.verifications)

    @property
    def running(self) -> int:
        return self._places.borrowed_tokens

    async def verify(self, flow_id: str, text: str, given: dict[str, Any]) -> VerificationView:
        """`given` are some of the search's bounds. Cancelling it ends the process."""
        bounds = await trio.to_thread.run_sync(self._bounds, given)
        with trio.move_on_after(_QUEUE_SECONDS) as waiting:
            await self._places.acquire()
        if waiting.cancelled_caught:
            message = f"{self.running} flows are being verified (server.verifications). Try again shortly."
            raise Overloaded(message)
        try:
            flows = await self._engine.flows.draft(flow_id, text)
            report = await self._search(flow_id, flows, bounds)
        finally:
            self._places.release()
        report.definitions = {key: flow.definition for key, flow in flows.items()}
        return report

    def _bounds(self, given: dict[str, Any]) -> dict[str, Any]:
        # The simulator is slow to import, and most servers never need it. So this runs in a thread.
        from trioflow.sim.verify.flows.search import Bounds

        most = Bounds(seconds=self._most_seconds)
        bounds: dict[str, Any] = msgspec.to_builtins(most) | given
        if bounds["seconds"] > most.seconds or bounds["states"] > most.states:
            raise InvalidInput(
                f"The server searches for up to {most.seconds:g} seconds (server.verify_seconds) and"
                f" {most.states:,} states. `trioflow verify` can go further."
            )
        return bounds

    async def _search(
        self, flow_id: str, flows: dict[str, LoadedFlow], bounds: dict[str, Any]
    ) -> VerificationView:
        from trioflow.sim.verify.flows.skills import describe

        skills, seconds = self._engine.flows.skills, bounds["seconds"] + _SPARE_SECONDS
        used = {name for flow in flows.values() for name in skills_of(flow.definition.activities)}
        described = await trio.to_thread.run_sync(lambda: [describe(skills[name]) for name in used if name])
        named = {key: flow._replace(file=key) for key, flow in flows.items()}
        order = Order(flow_id, named, described, self._engine.settings.limits, bounds, math.ceil(seconds) + 1)
        with trio.move_on_after(seconds):
            return await _run(order, skills)
        return VerificationView(
            flow_id=flow_id,
            verdict="incomplete",
            states=0,
            seconds=seconds,
            bounds=bounds,
            cut_short="seconds",
            unusual_done=None,
            findings=[],
        )


async def _run(order: Order, skills: Skills) -> VerificationView:
    # In a session of its own, Ctrl+C reaches only the server, which then ends it.
    process = await trio.lowlevel.open_process(
        _COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    )
    assert process.stdin is not None and process.stdout is not None
    try:
        async with process.stdin, process.stdout, aclosing(_lines(process.stdout)) as lines:
            with suppress(trio.BrokenResourceError):
                await process.stdin.send_all(msgspec.json.encode(order) + b"\n")
                async for line in lines:
                    match _decode(line):
                        case Finished(report):
                            return report
                        case Declined(message, code):
                            raise InvalidInput(message, code=code)
                        case ArgumentsToCheck(name, arguments):
                            answer = msgspec.json.encode(_refusal(skills, name, arguments))
                            await process.stdin.send_all(answer + b"\n")
        raise RuntimeError(f"The search ended with status {await process.wait()} and no report.")
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()


def _refusal(skills: Skills, name: str, arguments: dict[str, Any]) -> str | None:
    try:
        skills[name].checked(arguments)
    except NotCalled as error:
        return str(error)
    return None


async def _lines(stream: trio.abc.ReceiveStream) -> AsyncGenerator[bytearray]:
    """The process writes one line, and then waits or ends."""
    line = bytearray()
    async for chunk in stream:
        line += chunk
        if line.endswith(b"\n"):
            yield line
            line = bytearray()
