"""What carries the endpoints, from the socket up.

`transport` accepts connections, on which `hypercorn_adapter` speaks HTTP, and `exchange` is one request.
`endpoints` is the table that `openapi` describes. `streams` and `problems` are the two forms of a reply
besides plain JSON.
"""
