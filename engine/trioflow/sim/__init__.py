"""The real engine on a virtual clock, with its store, services, models and people simulated.

From the bottom up: `virtual` runs an engine without real time, `scenario` says how the world behaves,
`harness` surrounds the engine with that world, `actors` send it requests, and `invariants` judge what it
stores. `chaos`, `capacity` and `verify` are the commands built on those, and `reports` shows what they find.
`model` is the simulated model, which `llm` also serves over HTTP.
"""
