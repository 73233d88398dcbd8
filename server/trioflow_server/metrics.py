"""Prometheus metrics. Most are read from the engine when they are asked for, and so cost a step nothing."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import get_args

import trio
from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from trioflow.core.state.usage import Tally
from trioflow.errors import Unavailable
from trioflow.events.contract import ReasonCode
from trioflow.runtime.engine import Engine
from trioflow.runtime.services.lookup import roots_with
from trioflow.runtime.webhooks.service import WebhookView
from trioflow.store.interface import StoreError
from trioflow_server.http.streams import Streams

_NAMED_INSTANCES = 100
_STORE_SECONDS = 1
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10)


class Metrics(Collector):
    def __init__(self, engine: Engine, streams: Streams) -> None:
        host, self._engine = engine.host, engine
        self._webhooks: list[WebhookView] = []
        self._readings: list[tuple[str, str, Callable[[], int]]] = []
        self._store = host.store
        self._usage = host.publisher.usage
        self._set_aside: list[str] = []
        self._open_tasks: tuple[int, dict[str, int]] | None = None
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self._requests = Histogram(
            "trioflow_request_seconds",
            "From a request or a WebSocket command to the start of its reply.",
            ["endpoint", "status"],
            buckets=_BUCKETS,
            registry=self._registry,
        )
        self.add(
            "instances_started_total", "Root instances started.", lambda: host.publisher.instances_started
        )
        self.add("events_total", "Events committed.", lambda: host.publisher.events)
        self.add("executing_instances", "Root instances in memory.", lambda: len(host.actors))
        self.add("waiting_starts", "Starts that wait their turn.", lambda: len(host.admission.waiting_starts))
        self.add("loop_stalls_total", "Times that the event loop was held.", lambda: host.loop_stalls)
        self.add(
            "abandoned_threads",
            "Threads whose attempt has ended.",
            lambda: host.executor.runner.abandoned_threads,
        )
        self.add("set_aside_instances", "Root instances that are set aside.", lambda: len(self._set_aside))
        self.add("open_streams", "Event streams, WebSockets and subscriptions.", lambda: len(streams.slots))

    def add(self, name: str, description: str, read: Callable[[], int]) -> None:
        """As Prometheus has it, a name that ends in `_total` is a counter."""
        self._readings.append((f"trioflow_{name}", description, read))

    def observe(self, endpoint: str, status: int, seconds: float) -> None:
        self._requests.labels(endpoint, status).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        for name, description, read in self._readings:
            family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            yield family(name, description, value=read())
        named = GaugeMetricFamily(
            "trioflow_set_aside_instance", "The newest that are set aside.", labels=["id"]
        )
        for root in self._set_aside[:_NAMED_INSTANCES]:
            named.add_metric([root], 1)
        yield named
        if self._open_tasks is not None:
            yield from _task_metrics(*self._open_tasks)
        yield from _usage_metrics(self._usage)
        yield from _backlogs(self._webhooks, self._engine.host.now_ms())

    async def render(self) -> bytes:
        # Metrics matter most when the store is down, and then the last answer stands.
        with trio.move_on_after(_STORE_SECONDS), suppress(Unavailable, StoreError):
            self._set_aside = await roots_with(self._store, "set_aside")
            self._open_tasks = await self._store.count_open_tasks()
            self._webhooks = await self._engine.webhooks()
        return generate_latest(self._registry)


def _task_metrics(total: int, by_reason: Mapping[str, int]) -> list[Metric]:
    """Every reason is given, so that an alert sees its first escalation as a rise from zero."""
    escalations = GaugeMetricFamily("trioflow_open_escalations", "In the whole store.", labels=["reason"])
    for reason in get_args(ReasonCode):
        escalations.add_metric([reason], by_reason.get(reason, 0))
    description = "In the whole store, escalations included."
    return [GaugeMetricFamily("trioflow_open_tasks", description, value=total), escalations]


def _usage_metrics(usage: Mapping[tuple[str, str], Tally]) -> list[Metric]:
    def counter(name: str, description: str, *labels: str) -> CounterMetricFamily:
        return CounterMetricFamily(f"trioflow_model_{name}", description, labels=["flow", "model", *labels])

    calls = counter("calls", "Calls to models that may have been billed.", "usage")
    unpriced = counter("unpriced_calls", "Calls with tokens that had no price.")
    tokens = counter("tokens", "Tokens. Each is of one type.", "type")
    reasoning = counter("reasoning_tokens", "The output tokens that were reasoning.")
    cost = counter("cost", "In the currency of the prices in the settings.")
    for key, tally in usage.items():
        calls.add_metric([*key, "reported"], tally.calls - tally.estimated_calls - tally.unreported_calls)
        calls.add_metric([*key, "estimated"], tally.estimated_calls)
        calls.add_metric([*key, "unreported"], tally.unreported_calls)
        unpriced.add_metric(key, tally.unpriced_calls)
        cached, written = tally.cached_tokens, tally.cache_write_tokens
        tokens.add_metric([*key, "input"], tally.prompt_tokens - cached - written)
        tokens.add_metric([*key, "cached_input"], cached)
        tokens.add_metric([*key, "cache_write"], written)
        tokens.add_metric([*key, "output"], tally.completion_tokens)
        reasoning.add_metric(key, tally.reasoning_tokens)
        if tally.costed_calls:
            cost.add_metric(key, tally.cost)
    return [calls, unpriced, tokens, reasoning, cost]


def _backlogs(webhooks: list[WebhookView], now_ms: int) -> Iterator[Metric]:
    readings: tuple[tuple[str, str, Callable[[WebhookView], float]], ...] = (
        ("pending_events", "Events that will be sent, or sent again.", lambda each: each.pending),
        (
            "lag_seconds",
            "The age of the oldest pending event.",
            lambda each: (now_ms - (each.pending_since or now_ms)) / 1000,
        ),
        ("given_up_events", "Events that wait for an admin.", lambda each: each.given_up),
        ("dropped_events_total", "Events lost to max_backlog.", lambda each: each.dropped),
    )
    for name, description, read in readings if webhooks else ():
        family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        metric = family(f"trioflow_webhook_{name}", description, labels=["webhook"])
        for each in webhooks:
            metric.add_metric([each.name], read(each))
        yield metric
