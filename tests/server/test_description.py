"""The OpenAPI description and the metrics, against what the server really does."""

import jsonschema
from prometheus_client.parser import text_string_to_metric_families

from tests.server.support import serving


async def test_replies_and_events_fit_the_openapi_description():
    async with serving() as server:
        description = (await server.get("/openapi.json")).json()

        def check(value, schema):
            jsonschema.Draft202012Validator({**schema, "components": description["components"]}).validate(
                value
            )

        async def fits(method, route, body=None, **values):
            operation = description["paths"][route][method]
            if body is not None:
                check(body, operation["requestBody"]["content"]["application/json"]["schema"])
            response = await server.http.request(method, route.format(**values), json=body)
            described = operation["responses"][
                str(response.status_code) if response.is_success else "default"
            ]
            check(response.json(), described["content"][response.headers["Content-Type"]]["schema"])

        for schema in description["components"]["schemas"].values():
            jsonschema.Draft202012Validator.check_schema(schema)
        instance_id = await server.start("scene")
        confirm_id = (await server.state(instance_id))["tasks"][0]["confirmId"]
        for route in ("/v1/instances", "/v1/tasks", "/v1/flows", "/v1/event-types", "/v1/session", "/readyz"):
            await fits("get", route)
        await fits("post", "/v1/instances", {"flowId": "talk"})
        await fits("post", "/v1/signals", {"name": "go"})
        await fits("get", "/v1/flows/{id}", id="scene")
        await fits("get", "/v1/instances/{id}", id=instance_id)
        await fits("get", "/v1/instances/{id}", id="nothing")
        await fits(
            "post",
            "/v1/instances/{id}/operations",
            {"operation": "SEND", "confirmId": confirm_id},
            id=instance_id,
        )
        for event in await server.events(instance_id):
            check(event, {"$ref": "#/components/schemas/Event"})


async def test_metrics_count_what_happened_under_a_bounded_set_of_labels():
    async with serving() as server:
        events = await server.events(await server.start("talk"))
        for path in ("/v1/instances/a", "/v1/instances/b", "/c"):
            await server.get(path)
        families = text_string_to_metric_families((await server.get("/metrics")).text)
        found = {
            (each.name, *each.labels.values()): each.value for family in families for each in family.samples
        }
    assert found["trioflow_events_total",] == len(events)
    assert found["trioflow_instances_started_total",] == 1
    requests = {key[1:]: count for key, count in found.items() if key[0] == "trioflow_request_seconds_count"}
    assert requests == {
        ("start", "201"): 1,
        ("subscribe", "200"): 1,
        ("getInstance", "404"): 2,
        ("none", "404"): 1,
    }
