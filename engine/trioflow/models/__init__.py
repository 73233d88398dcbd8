"""Calling language models. An agent sees only the `interface`.

The `registry` finds a model's `settings` by its name, and hands the turn to an `endpoint`, which speaks one
of the `protocols` over HTTP.
"""
