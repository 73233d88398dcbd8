"""People who use a served engine over HTTP."""

import json
from contextlib import asynccontextmanager

import httpx2
import trio

from tests.activities.flows import PATIENCE_SECONDS
from trioflow.http_responses import unwinding


class Person:
    def __init__(self, client, name, roles=""):
        self._client = client
        self._headers = {"X-Trioflow-User": name, "X-Trioflow-Roles": roles}

    def colleague(self, name, roles=""):
        return Person(self._client, name, roles)

    async def send(self, method, path, headers=(), **options):
        return await self._client.request(method, path, headers=self._headers | dict(headers), **options)

    async def get(self, path):
        return (await self.send("GET", path)).raise_for_status().json()

    async def post(self, path, **options):
        response = await self.send("POST", path, **options)
        assert response.is_success, response.text
        return response.json()

    async def start(self, flow_id, **variables):
        started = await self.post("/v1/instances", json={"flowId": flow_id, "variables": variables})
        return Tab(self, started["processInstId"])

    async def operate(self, tab, operation, task, **fields):
        body = {"operation": operation, "confirmId": task["confirmId"], **fields}
        return await self.post(f"{tab.path}/operations", json=body)

    async def only_task(self):
        [task] = (await self.get("/v1/tasks"))["items"]
        return task

    def stream(self, path, after):
        return self._client.stream("GET", path, headers=self._headers | {"Last-Event-ID": str(after)})


class Tab:
    """A page that follows one instance, and connects again from its last event."""

    def __init__(self, person, instance_id):
        self.id = instance_id
        self.path = f"/v1/instances/{instance_id}"
        self.events = []
        self._person = person

    def of_type(self, event_type):
        return [event for event in self.events if event["eventType"] == event_type]

    async def until(self, event_type, count=1):
        """The event with that number among those of its type."""
        with trio.fail_after(PATIENCE_SECONDS):
            if len(self.of_type(event_type)) < count:
                await self._read(event_type, count)
        return self.of_type(event_type)[count - 1]

    async def _read(self, event_type, count):
        async with (
            self._person.stream(f"{self.path}/events", len(self.events)) as response,
            unwinding(aiter(httpx2.EventSource(response))) as frames,
        ):
            async for frame in frames:
                if frame.data and "seq" in (event := json.loads(frame.data)):
                    self.events.append(event)
                    if len(self.of_type(event_type)) == count:
                        return
                    assert event["eventType"] != "guard_escalation", event["message"]

    async def history(self, activity_id):
        return await self._person.get(f"/v1/vfs/process-inst/{self.id}/activities/{activity_id}/history.json")


@asynccontextmanager
async def visiting(server, name, roles=""):
    # No connection is kept, since the server may be killed between two requests.
    limits = httpx2.Limits(max_keepalive_connections=0)
    async with httpx2.AsyncClient(base_url=server.url, timeout=PATIENCE_SECONDS, limits=limits) as client:
        yield Person(client, name, roles)
