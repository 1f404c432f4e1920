"""The consumer's own metrics. A released name never changes."""

from prometheus_client import CollectorRegistry, Counter, Gauge

_PREFIX = "streamcoco_consumer_"


class Metrics:
    """`source` is the name of the stream or topic that is read."""

    def __init__(self, source: str, feedback_from: str | None) -> None:
        self.registry = CollectorRegistry()
        self.messages = self._counter("messages", "Messages acknowledged, dead letters included.")
        self.dead_letters = self._counter("dead_letters", "Messages written to the dead letters.")
        self.unknown_labels = self._counter("unknown_labels", "Labels whose item was not found.")
        self.finalized = self._counter("finalized", "Finalized labels written.")
        self.lag = Gauge(
            _PREFIX + "lag", "Messages not yet acknowledged.", ["source"], registry=self.registry
        )
        self.waiting = Gauge(
            _PREFIX + "waiting",
            "1 while the consumer waits for the broker or the service to come back.",
            ["party"],
            registry=self.registry,
        )
        # A series that starts at 0 shows its first increase.
        for name in filter(None, (source, feedback_from)):
            self.messages.labels(name)
            self.dead_letters.labels(name)
        if feedback_from:
            self.unknown_labels.labels(feedback_from)
        self.finalized.labels(source)
        for party in ("broker", "service"):
            self.waiting.labels(party)

    def _counter(self, name: str, help: str) -> Counter:
        return Counter(f"{_PREFIX}{name}_total", help, ["source"], registry=self.registry)
