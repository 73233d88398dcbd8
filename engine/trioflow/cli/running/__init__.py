"""The parts of `trioflow run`.

`attending` follows the instance, and `progress` shows its events. A task gets an answer that was `prepared`,
or is put to the person at the `terminal` as a `menu` of `questions`.
"""
