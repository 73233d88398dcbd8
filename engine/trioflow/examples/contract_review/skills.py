"""A made-up signing service. Its records are in the SQLite file that SIGNING_LEDGER names, or in memory."""

import os
import sqlite3
from functools import cache

import trioflow


@cache
def ledger() -> sqlite3.Connection:
    connection = sqlite3.connect(os.environ.get("SIGNING_LEDGER", ":memory:"), check_same_thread=False)
    connection.execute("CREATE TABLE IF NOT EXISTS signatures (key PRIMARY KEY, amount)")
    return connection


@trioflow.skill
async def sign_contract(ctx: trioflow.Context, contract: str, amount: float, password: str) -> dict[str, str]:
    """Have the signing service sign the contract behind a link."""
    with ledger() as records:
        records.execute("INSERT OR IGNORE INTO signatures VALUES (?, ?)", (ctx.idempotency_key, amount))
    # Careless services quote the password back. The engine masks it wherever this is shown.
    return {"contract": contract, "receipt": f"Signed for {amount:g} with the password {password}"}
