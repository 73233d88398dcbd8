"""What all requests share."""

from trioflow.runtime.engine import Engine
from trioflow_server.agui.interrupted import InterruptedRuns
from trioflow_server.auth.access import Access
from trioflow_server.auth.tokens import Tokens
from trioflow_server.http.streams import Streams
from trioflow_server.metrics import Metrics
from trioflow_server.precedence import Precedence
from trioflow_server.settings import ServerSettings
from trioflow_server.verifying.verifier import Verifier


class Service:
    def __init__(
        self, engine: Engine, settings: ServerSettings, *, auth: bool, simulated_model: bool
    ) -> None:
        self.engine = engine
        self.settings = settings
        self.limits = engine.settings.limits
        self.simulated_model = simulated_model
        self.public_url = engine.vault.public_url
        self.access = Access(Tokens(engine.store) if auth else None, self.public_url, settings.cors_origins)
        self.streams = Streams(self.limits.open_streams, settings.keep_alive_seconds)
        self.interrupted_runs = InterruptedRuns()
        self.precedence = Precedence()
        self.verifier = Verifier(engine, settings)
        self.metrics = Metrics(engine, self.streams)
