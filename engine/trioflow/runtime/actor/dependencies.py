"""What an actor is given. All the actors of an engine share it."""

from collections.abc import Callable

from msgspec import Struct

from trioflow.core.limits import Limits
from trioflow.runtime.actor.admission import Admission
from trioflow.runtime.actor.jobs.dependencies import JobServices
from trioflow.runtime.actor.loader import Loader
from trioflow.runtime.actor.token_batches import TokenBatches
from trioflow.runtime.services.committer import Committer
from trioflow.runtime.services.files import Files
from trioflow.runtime.services.publisher import Publisher
from trioflow.runtime.services.timers import TimerService
from trioflow.store.interface import Store
from trioflow.tracing.interface import Tracing


class ActorServices(Struct, frozen=True, kw_only=True):
    store: Store
    loader: Loader
    committer: Committer
    token_batches: TokenBatches
    publisher: Publisher
    timers: TimerService
    files: Files
    admission: Admission
    limits: Limits
    now_ms: Callable[[], int]
    owns: Callable[[str], bool]
    """Whether this process is still the one to run the family with that root."""
    jobs: JobServices
    tracing: Tracing | None
