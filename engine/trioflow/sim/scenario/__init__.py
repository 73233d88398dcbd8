"""How the simulated world behaves: inputs, outputs, latencies, answers and fault rates.

`structs` is the scenario file as data, and `plan` checks it against the flow. For values that the file leaves
out, `inference` works out a shape from the flow's declarations and expressions, and `shapes` invents one to
fit.
"""
