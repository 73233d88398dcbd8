"""Many instances at once: `filters` say which, `search` finds and counts them, and `batches` act on them.

`task_stream` follows one caller's tasks over all instances.
"""
