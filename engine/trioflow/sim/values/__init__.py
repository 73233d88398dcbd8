"""The values that matter to a flow, for everything that comes into it from outside.

`tracing` follows each expression back to the inputs, outputs, answers and payloads that it reads, and notes
on their `slots` what it asks of them. `boundaries` turns comparisons of computed values into such notes.
`candidates` then gives, for one slot, values that fit its type and that make each test go both ways.
`unchecked` changes them into values that only the declared type allows.
`drawing` picks one at random, for chaos.
"""

from trioflow.sim.values.candidates import Candidates
from trioflow.sim.values.slots import Slot
from trioflow.sim.values.tracing import Values

__all__ = ["Candidates", "Slot", "Values"]
