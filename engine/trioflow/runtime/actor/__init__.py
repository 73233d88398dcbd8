"""One actor for each family in memory: a task that owns the state, with a mailbox and a nursery.

The `registry` makes an `actor` when a command comes, once `admission` has room, and the `loader` gives it its
state. Commands arrive in the `mailbox`, `intake` prepares callers' requests, and the `journal` turns what was
decided into a log entry. The nursery holds the `jobs`. A family that cannot go on is `set_aside`.

Seven shortcuts depart from the plainest trio code. Each figure is how many more machine instructions a step
of the durable chain benchmark takes without that shortcut. One that saves under 5% is not worth keeping.

- A worker goes on to its instance's next job, and no new task is started (19%).
- A worker whose job ends while the actor is idle takes the turn in its place, which saves two task switches
  (11%). The actor is not woken until that turn is over, so only one task at a time touches the state.
- Before a worker takes a turn or another job, it reads trio's private `Task._cancel_status` to see whether it
  is cancelled or a skill left a cancel scope open. The public way is a cancel scope around each job (11%).
- The heartbeat loop starts only once the actor has worked for a whole interval (9%).
- A long time-out becomes a trio deadline only if its job is still running at the next sweep (8%).
- `Waker` and `Future` stand in for `trio.Event` on the paths of a step or a token (4%, and 7% in memory).
  They make no message or outcome for trio's scheduler (another 7%, in CPU time).
- At its family's end, the actor stays until those who wait for the result have asked for it (7% in CPU time,
  where callers use `result`).
"""
