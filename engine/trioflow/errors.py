"""What trioflow says when it will not do something. A refused request has changed nothing."""

from collections.abc import Sequence

from msgspec import Struct


class FieldError(Struct, frozen=True, omit_defaults=True):
    """What is wrong with one variable, field or argument. `code` is `required` or `invalid`."""

    field: str
    code: str
    message: str
    rule: str | None = None
    """For a tool's argument: a JSON Schema keyword, or `validator` if the skill's own code refused it."""
    bound: str | None = None
    """That keyword's value."""


class Refused(Exception):
    """The message names the cause for a person, and `code` names it for a program."""

    code = "refused"

    def __init__(self, message: str, *, code: str | None = None, errors: Sequence[FieldError] = ()) -> None:
        super().__init__(message)
        self.errors = list(errors)
        if code is not None:
            self.code = code


class InvalidInput(Refused):
    code = "invalid_input"


class NotCalled(InvalidInput):
    """A skill is missing or its arguments do not fit, so none of its code ran."""


class NotFound(Refused):
    code = "not_found"


class Forbidden(Refused):
    code = "forbidden"


class Conflict(Refused):
    """Too late, or not possible now."""

    code = "conflict"


class PreconditionFailed(Conflict):
    """The request was made for a version that is no longer the present one."""


class TooLarge(Refused):
    code = "too_large"


class Overloaded(Refused):
    code = "overloaded"


class Unavailable(Exception):
    """The store did not answer, so the request may or may not have taken effect.

    Repeating it with the same idempotency key is safe.
    """

    code = "unavailable"


class InstanceFailed(Exception):
    """The instance whose result was asked for has failed or was terminated."""

    def __init__(self, message: str, status: str, reason_code: str | None) -> None:
        super().__init__(message)
        self.status = status
        self.reason_code = reason_code


class FinalError(Exception):
    """A skill raises this when nothing took effect, and another attempt cannot mend the failure."""


class RetryableError(Exception):
    """A skill raises this when nothing took effect, so that another attempt is safe."""


def no_such_instance(instance_id: str) -> NotFound:
    return NotFound(f"There is no instance {instance_id!r:.100}.")
