"""Where families are kept: one `interface`, met by `memory`, `sqlite` and `postgres`.

A store holds each family's log and events as bytes, and the rows that find tasks, timers and subscriptions.
It knows nothing of flows. What the two databases share is in `sql`.
"""
