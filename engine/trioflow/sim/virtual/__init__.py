"""An engine on a virtual clock, which can be killed and started again.

Nothing here knows of scenarios or faults, so `trioflow.testing` and the simulator both build on it.
"""
