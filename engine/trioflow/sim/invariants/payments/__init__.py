"""Which payments a case intends, judged by what its people, routes and models are seen to do.

Any call that changes the world counts as a payment. A bank that honours idempotency keys should make each
intended one exactly once, unless a person was asked. So the engine's keys are only ever judged here, and its
own ledger is never read.

A call is taken to repeat an earlier payment only where the manual says that it does. Where the facts leave
room for two readings, the earlier payment is `unclear`, and both its key and a new one are accepted.

`payment` is the record, `following` keeps the records up to date, `moves_back` reads a move as rework or a
loop, and `rules` judges a call against the records.
"""

from trioflow.sim.invariants.payments.following import WATCHED, Payments

__all__ = ["WATCHED", "Payments"]
