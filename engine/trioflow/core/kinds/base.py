"""What an activity's kind decides. Each hook may raise one of `EVALUATION_ERRORS`, which fails the run."""

from typing import Any

from trioflow.core.flow.routes import complete, fail
from trioflow.core.people.guards import trip
from trioflow.core.run_context import RunContext
from trioflow.core.state import Stored
from trioflow.core.state.family import InstanceState
from trioflow.core.state.jobs import Failure, Job
from trioflow.core.state.tasks import Trip


class Behaviour:
    """The base class completes at once, which is all that START and PASS do."""

    has_deadline = False
    """Whether `timeout` bounds the whole run. Otherwise it bounds each attempt at each of the run's jobs."""

    def begin(self, ctx: RunContext) -> None:
        """Start an attempt."""
        complete(ctx, None)

    def advance(self, ctx: RunContext) -> None:
        """Start whatever comes next within the run."""

    def advance_when_free(self, ctx: RunContext) -> None:
        timers = ctx.decision.family.timers
        if any(timers[timer_id].purpose == "advance" for timer_id in ctx.run.timers):
            return  # One was put off during a pause, and a second would start the same work again.
        if ctx.instance.holds(ctx.run.id):
            ctx.set_timer("advance")
        else:
            self.advance(ctx)

    def job_done(self, ctx: RunContext, job: Job, output: Stored) -> None:
        complete(ctx, output)

    def job_failed(self, ctx: RunContext, job: Job, failure: Failure) -> None:
        """The job has failed, and has no attempt left."""
        fail(ctx, failure, job)

    def job_in_doubt(self, ctx: RunContext, cause: Trip) -> None:
        trip(ctx, cause)

    def child_ended(self, ctx: RunContext, child: InstanceState) -> None:
        """The child has already left the state."""

    def output_so_far(self, ctx: RunContext) -> Any:
        """What SEND takes for the output of an unfinished run, if the person gives none."""
        return None
