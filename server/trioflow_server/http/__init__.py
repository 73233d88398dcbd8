"""What carries the endpoints, from the socket up.

`transport` accepts connections. `ordinary` speaks the usual HTTP/1.1 on them, and `hypercorn_adapter` all
else. Both reach the application through `asgi`, and `exchange` is one request there.
`endpoints` is the table that `openapi` describes. `streams` and `problems` are the two forms of a reply
besides plain JSON.
"""
