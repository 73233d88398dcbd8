"""The OpenAPI 3.1 description, made from the table of endpoints and their structs."""

from importlib.metadata import version
from types import UnionType
from typing import Any, get_args

import msgspec
from quart import Response

from trioflow.events.contract import EVENT_TYPES, SceneEvent
from trioflow_server.api import ENDPOINTS
from trioflow_server.auth.access import COOKIE_NAME
from trioflow_server.http.endpoints import JSON, PATH_VALUE, Endpoint, Subscription
from trioflow_server.http.problems import PROBLEM, ProblemDetails
from trioflow_server.http.streams import EVENT_STREAM

Schema = dict[str, Any]
_EVENTS = [*EVENT_TYPES.values(), SceneEvent]


def _header(name: str, **schema: Any) -> Schema:
    return {"name": name, "in": "header", "required": False, "schema": schema}


def _replies(endpoint: Endpoint) -> tuple[Any, ...]:
    reply = endpoint.described.get("reply", endpoint.reply)
    return get_args(reply) if isinstance(reply, UnionType) else (reply,)


def describe_api() -> Schema:
    used = [kind for each in ENDPOINTS.values() for kind in (each.params, each.body, *_replies(each))]
    kinds = list(dict.fromkeys([ProblemDetails, *_EVENTS, *used]))
    kinds = [kind for kind in kinds if kind not in (None, Response, Subscription)]
    references, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(kinds, references, strict=True))
    # A scene event's type is its flow's to choose, so no list of them can be given here.
    components["SceneEvent"]["properties"]["eventType"] = {"type": "string", "pattern": "^flow_"}
    components["Event"] = {"anyOf": [schemas[kind] for kind in _EVENTS]}
    paths: Schema = {}
    for endpoint in ENDPOINTS.values():
        operation = _operation(endpoint, schemas, components)
        paths.setdefault(PATH_VALUE.sub(r"{\1}", endpoint.path), {})[endpoint.method.lower()] = operation
    for endpoint in ENDPOINTS.values():
        components.pop(getattr(endpoint.params, "__name__", ""), None)
    return {
        "openapi": "3.1.0",
        "info": {"title": "trioflow", "version": version("trioflow")},
        "paths": paths,
        "security": [{"token": []}, {"cookie": []}],
        "components": {
            "schemas": components,
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer"},
                "cookie": {"type": "apiKey", "in": "cookie", "name": COOKIE_NAME},
            },
        },
    }


def _operation(endpoint: Endpoint, schemas: dict[Any, Schema], components: Schema) -> Schema:
    operation: Schema = {
        "operationId": endpoint.name,
        "summary": endpoint.handler.__doc__,
        "parameters": _parameters(endpoint, components),
        "responses": _responses(endpoint, schemas),
    }
    content = endpoint.described.get("takes")
    if endpoint.body is not None:
        content = {"text/plain" if endpoint.body is str else JSON: {"schema": schemas[endpoint.body]}}
    if content is not None:
        operation["requestBody"] = {"required": True, "content": content}
    return operation | {"security": []} if endpoint.public else operation


def _parameters(endpoint: Endpoint, components: Schema) -> list[Schema]:
    in_path = PATH_VALUE.findall(endpoint.path)
    fields = components[endpoint.params.__name__]["properties"] if endpoint.params else {}
    parameters = [
        {
            "name": name,
            "in": "path" if name in in_path else "query",
            "required": name in in_path,
            # A query cannot say null. It leaves the parameter out.
            "schema": next(each for each in schema.get("anyOf", [schema]) if each != {"type": "null"}),
        }
        for name, schema in fields.items()
    ]
    if endpoint.method == "POST" and not endpoint.public:
        parameters.append(_header("Idempotency-Key", type="string", minLength=1, maxLength=255))
    if endpoint.reply is Subscription and "after" in fields:
        parameters.append(_header("Last-Event-ID", **fields["after"]))
    return parameters


def _responses(endpoint: Endpoint, schemas: dict[Any, Schema]) -> Schema:
    responses = {
        "default": {"description": "A refusal", "content": {PROBLEM: {"schema": schemas[ProblemDetails]}}}
    }
    for kind in _replies(endpoint):
        if kind is Subscription and "stream" in endpoint.described:
            responses["200"] = {"description": endpoint.described["stream"], "content": {EVENT_STREAM: {}}}
        elif kind is Subscription:
            stream = "Server-sent events. The data of each is an `Event`, and its id is that event's `seq`."
            responses["200"] = {"description": stream, "content": {EVENT_STREAM: {}}}
            responses["204"] = {"description": "The instance has ended, and nothing is left to send"}
        else:
            content = (
                endpoint.described.get("replies", {})
                if kind is Response
                else {JSON: {"schema": schemas[kind]}}
            )
            responses[str(endpoint.status)] = {"description": "Done", "content": content}
    return responses
