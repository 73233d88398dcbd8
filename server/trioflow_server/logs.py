"""The server's log, on standard error: a line of JSON for each record, or plain text."""

import logging
import sys
from datetime import UTC, datetime

import msgspec

from trioflow_server.settings import LogFormat, LogLevel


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


def configure_logs(log_format: LogFormat, level: LogLevel | None = None) -> None:
    """Call it once the skills are loaded. What they have set up stands, and this adds what is missing."""
    root, own = logging.getLogger(), logging.getLogger("trioflow")
    if not any(
        getattr(each, "stream", None) in (sys.stderr, sys.stdout) for each in root.handlers + own.handlers
    ):
        handler = logging.StreamHandler()
        text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
        handler.setFormatter(_JsonFormatter() if log_format == "json" else text)
        root.addHandler(handler)
    # Libraries keep their levels: an HTTP client's notes would quote URLs, and a URL can hold a password.
    if level is not None or own.level == logging.NOTSET:
        own.setLevel((level or "info").upper())
    # By default `dictConfig` and `fileConfig` switch off every logger that they do not name.
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] == "trioflow":
            logging.getLogger(name).disabled = False
    logging.captureWarnings(True)
