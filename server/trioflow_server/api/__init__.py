"""The endpoints. Importing this package fills in their table."""

from trioflow_server.api import files, flows, instances, probes, session

__all__ = ["files", "flows", "instances", "probes", "session"]
