"""The event contract and its encoding.

Events are what readers see of a run, while facts stay internal. `contract` declares each event once, and
`encoding` makes the one line of JSON that the store and every reader get.
"""
