"""The webhooks' backlogs."""

from trioflow.runtime.webhooks.service import WebhookView
from trioflow_server.http.endpoints import Call, Input, endpoint


class OneWebhook(Input):
    name: str


@endpoint("GET /v1/webhooks")
async def list_webhooks(call: Call) -> list[WebhookView]:
    """Each webhook with its backlog. For admins."""
    return await call.engine.webhooks(call.caller)


@endpoint("POST /v1/webhooks/<name>/retry")
async def retry_webhook(call: Call, params: OneWebhook) -> WebhookView:
    """Send a webhook's whole backlog now, also what it has given up on. For admins."""
    return await call.engine.retry_webhook(params.name, call.caller)


@endpoint("POST /v1/webhooks/<name>/discard")
async def discard_webhook(call: Call, params: OneWebhook) -> WebhookView:
    """Delete what a webhook has given up on, or all its backlog if it has left the settings. For admins."""
    return await call.engine.discard_webhook(params.name, call.caller)
