"""Three real `trioflow serve --database` nodes."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from tests.server.process import ServerProcess
from tests.store.postgres_server import run_sql

LEASE_SECONDS = 3

SKILLS = """
import os, trio, trioflow

@trioflow.skill
async def work(ctx: trioflow.Context) -> str:
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(f"{ctx.idempotency_key} {ctx.attempt}\\n")
    await ctx.progress(50, "working")
    await trio.sleep(0.1)
    return f"{ctx.idempotency_key} {ctx.attempt}"
"""


def wait_until(check, seconds=30):
    """Returns how long it took."""
    began = time.monotonic()
    while not check():
        assert time.monotonic() - began < seconds, "it did not happen in time"
        time.sleep(0.05)
    return time.monotonic() - began


def shares(url):
    """By process id, how many shards each live node holds."""
    rows = run_sql(
        url, "SELECT node, count(*) FROM trioflow.shards JOIN trioflow.live_nodes USING (node) GROUP BY 1"
    )
    return {int(node.split("-")[-2]): count for node, count in rows}


def are_sharing(url, nodes):
    held = shares(url)
    counts = [held.get(node.pid, 0) for node in nodes]
    return sum(counts) == 64 and max(counts) - min(counts) <= 1


@contextmanager
def three_nodes(folder, url, flow):
    (folder / "main.json").write_text(flow.text)
    (folder / "skills.py").write_text(SKILLS)
    (folder / "trioflow.toml").write_text(f"lease_seconds = {LEASE_SECONDS}")
    arguments = ("serve", folder, "--database", url, "--no-auth")
    nodes = [ServerProcess(*arguments, env={"LEDGER": str(folder / "ledger")}) for _ in range(3)]
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        list(pool.map(stack.enter_context, nodes))
        wait_until(lambda: are_sharing(url, nodes))
        yield nodes
