"""Skills, which are the user's Python functions.

They are loaded by name, and their annotations become the schemas that arguments and results are checked
against. The `runner` calls them, on the event loop or in a thread, with a `context` if they ask for one.
"""
