"""From a flow's file to the graph that the core runs.

`reading` parses text into the `structs`, `checks` finds every problem in them, and `graph` compiles what
passes. `loading` does all three. Conditions and templates are in `expressions`.
"""
