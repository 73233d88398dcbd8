"""The server's sub-commands of `trioflow`."""

from trioflow_server.commands.serve import demo, serve
from trioflow_server.commands.upkeep import backup, prune, token

__all__ = ["backup", "demo", "prune", "serve", "token"]
