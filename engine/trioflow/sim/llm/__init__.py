"""Uses of the simulated model in `trioflow.sim.model`.

`server` serves it over HTTP, with one `wire_` module for each provider's format. `invented` gives it replies
for a simulation without a script, and `demo` gives it those of the bundled examples.
"""
