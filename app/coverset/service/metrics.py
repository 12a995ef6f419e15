"""Prometheus metrics. Their labels are model names, route templates and fixed words, never users' text."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.latency = Histogram(
            "coverset_request_seconds", "Time to answer a request.", ["operation", "status"], registry=registry
        )
        self.queued = Gauge("coverset_queued", "Work admitted and not yet finished.", ["kind"], registry=registry)
        self.alarms = Gauge("coverset_alarms", "Drift alarms that are ringing.", ["model", "kind"], registry=registry)
        self.batch_size = Histogram(
            "coverset_batch_size",
            "Images in each call of an engine.",
            ["model"],
            buckets=[1, 2, 4, 8, 16, 32, 64, 128],
            registry=registry,
        )
        self.set_size = Histogram(
            "coverset_set_size", "Labels in each set.", ["model"], buckets=[0, 1, 2, 3, 5, 10], registry=registry
        )
        self.decisions = Counter("coverset_decisions", "Answers by decision.", ["model", "decision"], registry=registry)
