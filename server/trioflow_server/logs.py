"""The server's log, on standard error: a line of JSON for each record, or plain text."""

import logging
from datetime import UTC, datetime

import msgspec

from trioflow_server.settings import LogFormat


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().encode(errors="replace").decode(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info).encode(errors="replace").decode()
        return msgspec.json.encode(line).decode()


def configure_logs(log_format: LogFormat) -> None:
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_JsonFormatter() if log_format == "json" else text)
    # Libraries stay at warnings: an HTTP client's notes would quote URLs, and a URL can hold a password.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("trioflow").setLevel(logging.INFO)
    logging.captureWarnings(True)
