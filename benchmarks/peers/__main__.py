"""`python -m benchmarks.peers MODULE WORKLOAD JSON` prints what that workload returns."""

import asyncio
import inspect
import json
import sys
from importlib import import_module

module, workload, arguments = sys.argv[1:]
reply = getattr(import_module(f"benchmarks.peers.{module}"), workload)(**json.loads(arguments))
print(json.dumps(asyncio.run(reply) if inspect.iscoroutine(reply) else reply))
