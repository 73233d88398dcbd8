"""The tasks in an actor's nursery.

The `supervisor` matches them to the committed state. A `worker` does one job at a time, and the activity sees
that job as a `running_job`. A job changes no state: it posts its events and its result to the mailbox.
`timeouts`, `heartbeats` and `trials` each have a task of their own, so none waits for another. `generators`
cleans up after skills.
"""
