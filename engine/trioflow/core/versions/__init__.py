"""Moving a live family to another version of its flow.

`mapping` pairs the two versions' activities, and `plan` reads the state and says what must change, or why
that is not safe. Only `migrate` records facts. Finished work is never undone, so none of it can run again.
"""
