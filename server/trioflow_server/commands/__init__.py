"""The server's sub-commands of `trioflow`.

`serve` runs a server, with `processes` and `reloading` for its options. `remote` and `versions` ask a running
server, and `upkeep` has `token`, `prune` and `backup`.
"""

from trioflow_server.commands.serve import demo, serve
from trioflow_server.commands.upkeep import backup, prune, token

__all__ = ["backup", "demo", "prune", "serve", "token"]
