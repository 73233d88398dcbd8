"""The endpoints. Importing their modules fills in the table."""

from trioflow_server.api import agui, batches, chats, files, flows, instances, probes, session, webhooks
from trioflow_server.http.endpoints import ENDPOINTS

__all__ = [
    "ENDPOINTS",
    "agui",
    "batches",
    "chats",
    "files",
    "flows",
    "instances",
    "probes",
    "session",
    "webhooks",
]
