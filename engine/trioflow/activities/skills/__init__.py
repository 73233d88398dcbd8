"""Skills, which are the user's Python functions.

They are loaded by name, and their annotations become the schemas that arguments and results are checked
against. The `runner` calls them, on trio, on the shared `asyncio_loop` or in a thread, with a `context` if
they ask for one. `lifespans` open what they share.
"""
