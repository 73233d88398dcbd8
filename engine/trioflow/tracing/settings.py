"""OpenTelemetry's variables, as far as its SDK does not read them itself."""

import os

EXPORTER_VARIABLE = "OTEL_TRACES_EXPORTER"
INSTALLING = "Install trioflow with its extra `otel`."
_SWITCHES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", EXPORTER_VARIABLE)


def _word(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def is_disabled() -> bool:
    return _word("OTEL_SDK_DISABLED") == "true"


def asking_variable() -> str | None:
    """The name of a variable that asks for traces to be exported."""
    return None if _word(EXPORTER_VARIABLE) == "none" else next(filter(_word, _SWITCHES), None)


def exporter_names() -> list[str]:
    return [name.strip() for name in (_word(EXPORTER_VARIABLE) or "otlp").split(",")]


def otlp_protocol() -> str:
    given = _word("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or _word("OTEL_EXPORTER_OTLP_PROTOCOL")
    return given or "http/protobuf"


def captures_content() -> bool:
    """Earlier instrumentations take `true`, and later ones the place that content goes to."""
    value = _word("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    return value in ("true", "span_only", "span_and_event")
