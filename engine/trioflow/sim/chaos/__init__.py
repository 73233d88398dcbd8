"""`trioflow chaos`: a flow under seeded faults, judged by the invariants.

A trial is one seed, and a campaign is many. A failed trial is shrunk to its fewest faults and shown as a
timeline.
"""
