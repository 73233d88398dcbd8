"""What an activity's kind decides. Each hook may raise one of `EVALUATION_ERRORS`, which fails the run."""

from typing import Any

from trioflow.core.guards import trip
from trioflow.core.routing import complete, fail
from trioflow.core.state import Failure, Instance, Job, Trip
from trioflow.core.step import Step


class Behaviour:
    """By itself, it is START and PASS."""

    has_deadline = False
    """Whether `timeout` bounds the whole run. Otherwise it bounds each attempt at each of the run's jobs."""

    def begin(self, step: Step) -> None:
        """Start an attempt."""
        complete(step, None)

    def advance(self, step: Step) -> None:
        """Start whatever comes next within the run."""

    def advance_when_free(self, step: Step) -> None:
        timers = step.case.family.timers
        if any(timers[timer_id].purpose == "advance" for timer_id in step.run.timers):
            return  # One was put off during a pause, and a second would start the same work again.
        if step.instance.holds(step.run.id):
            step.set_timer("advance")
        else:
            self.advance(step)

    def job_done(self, step: Step, job: Job, output: Any) -> None:
        """`output` is in its stored form."""
        complete(step, output)

    def job_failed(self, step: Step, job: Job, failure: Failure) -> None:
        """It has had all its attempts."""
        fail(step, failure, job)

    def job_in_doubt(self, step: Step, cause: Trip) -> None:
        trip(step, cause)

    def child_ended(self, step: Step, child: Instance) -> None:
        """The child has already left the state."""

    def output_so_far(self, step: Step) -> Any:
        """What SEND takes for the output of an unfinished run, if the person gives none."""
        return None
