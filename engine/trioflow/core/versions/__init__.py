"""Moving a live family to another version of its flow, and forking one.

`mapping` pairs the two versions' activities, and `plan` reads the state and says what must change, or why
that is not safe. `migrate` carries that out. Finished work is never undone, so none of it can run again.
"""
