"""The ways in which `sweep` runs a case to its end. Each gives the result, or None if it cannot."""

import json
import sys
import uuid
from contextlib import nullcontext
from pathlib import Path

import httpx2
import trio

import trioflow
from benchmarks.support.measure import ROOT, WrongResult
from benchmarks.support.sweep_cases import Case


class Embedded:
    """An engine in this process, with the methods of the client."""

    def __init__(self, engine: trioflow.Engine) -> None:
        self._engine = engine
        self.signal, self.read_path = engine.signal, engine.read_path
        self.tasks, self.instances = engine.tasks, engine.instances

    async def start(self, *arguments, **options) -> str:
        return (await self._engine.start(*arguments, **options)).id

    async def operate(self, instance_id: str, *arguments, **options):
        return await self._engine.instance(instance_id).operate(*arguments, **options)

    async def result(self, instance_id: str):
        return await self._engine.instance(instance_id).result()

    def events(self, instance_id: str):
        return nullcontext(self._engine.instance(instance_id).events())

    async def upload(self, path: Path):
        return await self._engine.files.upload(path.name, path.read_bytes(), trioflow.Caller("admin"))


async def follow(client, case: Case, size: int) -> str:
    """Start an instance, read all its events, and give it what it waits for. Returns its id."""
    instance_id = await client.start(case.flow, case.variables(size), histories=case.histories(size))
    async with client.events(instance_id) as events:
        async for event in events:
            if event.event_type == "human_confirm":
                await client.operate(instance_id, "SEND", confirm_id=event.confirm_id)
            elif event.event_type == "flow_hook" and event.stage == "onRegistered":
                await client.signal("go", instance_id=instance_id)
            elif event.event_type == "guard_escalation":
                raise WrongResult(f"{case.flow} escalated: {event.message}")
    return instance_id


async def through_client(client, case: Case, size: int):
    return await client.result(await follow(client, case, size))


async def through_agui(http: httpx2.AsyncClient, case: Case, size: int):
    if case.flow == "signals":
        return None
    said = [*case.histories(size), {"role": "user", "content": "Go."}]
    messages = [{"id": str(number), **each} for number, each in enumerate(said)]
    body = {"threadId": uuid.uuid4().hex, "messages": messages, "state": case.variables(size)}
    while True:
        run = {"runId": uuid.uuid4().hex, "tools": [], "context": [], "forwardedProps": {}}
        response = await http.post(f"/v1/agui/{case.flow}", json=body | run)
        lines = response.raise_for_status().text.split("\n")
        last = [json.loads(line[5:]) for line in lines if line.startswith("data:")][-1]
        if not (interrupts := last.get("outcome", {}).get("interrupts")):
            return last.get("result", last)
        if not case.waits:
            raise WrongResult(f"{case.flow} escalated: {interrupts}")
        body["resume"] = [{"interruptId": interrupts[0]["id"], "status": "resolved", "payload": {}}]


async def command(*arguments) -> str:
    """What `trioflow` prints on standard output."""
    line = [sys.executable, "-m", "trioflow", *map(str, arguments)]
    done = await trio.run_process(line, cwd=ROOT, capture_stdout=True, capture_stderr=True, check=False)
    if done.returncode:
        raise WrongResult(f"`trioflow {arguments[0]}` failed: {done.stderr.decode()[-1000:]}")
    return done.stdout.decode()


async def through_command_line(project: Path, case: Case, size: int):
    if case.flow == "signals" or case.has_histories:
        return None
    scratch = project.parent / uuid.uuid4().hex
    scratch.mkdir()
    options = ['--answer=step={"operation": "SEND"}'] * size * case.waits
    for name, value in case.variables(size).items():
        (scratch / name).write_text(value if isinstance(value, str) else json.dumps(value))
        options.append(f"--var={name}=@{scratch / name}")
    flow = project / f"{case.flow}.json"
    return json.loads(await command("run", flow, "--data", scratch / "data", *options))
