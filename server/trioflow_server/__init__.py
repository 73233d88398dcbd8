"""The server: an engine behind HTTP, a WebSocket and AG-UI, with the console and a Python client.

`serving` runs the `app` on a socket. `api` holds the endpoints, `http` carries them, and `auth` says who is
calling. What a caller may do is decided by the engine.
"""
