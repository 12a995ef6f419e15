"""Prometheus metrics. Their labels are model names, route templates and fixed words, never users' text."""

import os
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, values
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from coverset.service.team import Team


class Metrics:
    """Whichever process is asked gives the totals of them all."""

    def __init__(self, team: Team, queued: Callable[[], Mapping[str, float]]) -> None:
        self.registry = CollectorRegistry()
        self.registry.register(_Queued(queued))
        ProcessCollector(pid=os.getppid if team.number else os.getpid, registry=self.registry)
        registry = None if team.folder else self.registry
        if team.folder:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(team.folder)
            # By number, so that a process that replaces another goes on from its counts.
            values.ValueClass = values.MultiProcessValue(lambda: team.number)
            MultiProcessCollector(self.registry)
        self.latency = Histogram(
            "coverset_request_seconds", "Time to answer a request.", ["operation", "status"], registry=registry
        )
        self.alarms = Gauge(
            "coverset_alarms",
            "Drift alarms that are ringing.",
            ["model", "kind"],
            registry=registry,
            multiprocess_mode="mostrecent",
        )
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


class _Queued(Collector):
    def __init__(self, queued: Callable[[], Mapping[str, float]]) -> None:
        self._queued = queued

    def collect(self) -> Iterator[GaugeMetricFamily]:
        family = GaugeMetricFamily("coverset_queued", "Work admitted and not yet finished.", labels=["kind"])
        for kind, count in self._queued().items():
            family.add_metric([kind], count)
        yield family
