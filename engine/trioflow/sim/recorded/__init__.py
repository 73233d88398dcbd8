"""What real runs have left in a store, put to use. Nothing here writes to the store or calls anything real.

`recording` reads one log as the waits that the outside world ended. `replay` plays those through another
flow, and `steps` shows where the two part. `learning` makes a scenario from many recordings.
"""
