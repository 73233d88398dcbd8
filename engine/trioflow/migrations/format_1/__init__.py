"""All that trioflow knows of stored format 1.

That format routed by `tokens`. `translation` rewrites a family's log: `runs` puts its runs into slots,
`calls` enters its calls in the ledger, and `handover` settles the routes that still wait.
"""
