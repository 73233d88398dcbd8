"""The simulated world around one engine.

`world` holds what all instances share, and `trace` follows one instance and informs its observers.
`faulty_store` and `fake_services` replace the engine's store and executor. `simulation` joins these and runs
them.
"""
