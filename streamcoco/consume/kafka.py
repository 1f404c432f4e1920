"""Kafka, through confluent-kafka. An offset is committed only once its answer was delivered."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from streamcoco.consume.broker import ConsumeError, Message, Outgoing, Settled
from streamcoco.consume.options import Options
from streamcoco.consume.waiting import TransientError, Waiter

logger = logging.getLogger("streamcoco.consume")

_CONNECT_SECONDS = 10.0
_CALL_SECONDS = 2.0
# Each client warns of the settings that only the other one uses.
logging.getLogger("streamcoco.consume.librdkafka").addFilter(
    lambda record: "CONFWARN" not in record.getMessage()
)
_SASL_DEFAULTS = {"security.protocol": "SASL_SSL", "sasl.mechanisms": "PLAIN"}
_DEFAULTS = {
    "client.id": "streamcoco",
    "auto.offset.reset": "earliest",
    "session.timeout.ms": "10000",  # How long a killed consumer keeps its partitions.
    "auto.commit.interval.ms": "250",
    "topic.metadata.refresh.interval.ms": "5000",  # How soon a topic is found once it is created.
    "fetch.queue.backoff.ms": "10",
    "fetch.wait.max.ms": "100",
    "partitioner": "murmur2_random",  # As Java's clients have it, so a key keeps its partition.
}
# The promises rest on these.
_FIXED = {
    "enable.auto.commit": "true",
    "enable.auto.offset.store": "false",
    "enable.idempotence": "true",
    "message.timeout.ms": "0",
}
_REFUSALS = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
)


class KafkaBroker:
    def __init__(self, options: Options, waiter: Waiter) -> None:
        self._options = options
        self._waiter = waiter
        self._settings = _client_settings(options) | {
            "logger": logging.getLogger("streamcoco.consume.librdkafka"),
            "error_cb": self._note_error,
        }
        self._last_error: Any = None
        self._undelivered: str | None = None
        self._cursors = self._read_cursors()
        self._on_close = ExitStack()
        self._producer = _client(Producer, self._settings | {"on_delivery": self._note_delivery})
        self._on_close.callback(self._producer.purge)
        try:
            self._producer.list_topics(options.to, timeout=_CONNECT_SECONDS)
        except KafkaException as error:
            self._producer.poll(0)
            cause = (self._last_error or error.args[0]).str()
            raise ConsumeError(f"Cannot connect to {options.source}: {cause}") from None

    def inbox(self, name: str, group: str) -> "KafkaInbox":
        settings = self._settings | {"group.id": group, "on_commit": self._note_commit}
        consumer = _client(Consumer, settings)
        self._on_close.callback(consumer.close)  # Commits, and hands the partitions over.
        return KafkaInbox(self, consumer, name)

    def cursors(self) -> Mapping[str, int]:
        return self._cursors

    def publish(self, stream: str, before: int | None, after: int, out: Sequence[Outgoing]) -> int:
        self.write(out)
        self._cursors[stream] = after
        if state := self._options.state:
            state.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = state / f"cursors.{os.getpid()}.partial"
            with draft.open("w", encoding="utf-8") as file:
                json.dump({"to": self._options.finalized_to, "cursors": self._cursors}, file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(state / "cursors.json")
        return after

    def close(self) -> None:
        self._on_close.close()

    def write(self, outgoing: Sequence[Outgoing]) -> None:
        """Return once the brokers have all of it."""
        for to, data, key in outgoing:
            try:
                try:
                    self._producer.produce(to, data, key)
                except BufferError:
                    self._waiter.retry("broker", self._flush)
                    self._producer.produce(to, data, key)
            except KafkaException as error:
                raise ConsumeError(f"Cannot write to {to!r}: {error.args[0].str()}") from None
        self._waiter.retry("broker", self._flush)

    def require_health(self) -> None:
        if self._last_error is not None and self._last_error.fatal():
            raise ConsumeError(f"The Kafka client failed: {self._last_error.str()}")

    def _flush(self) -> None:
        left = self._producer.flush(_CALL_SECONDS)
        self.require_health()
        if self._undelivered:
            raise ConsumeError(self._undelivered)
        if left:
            raise TransientError(f"{left:,} messages are not delivered yet.")

    def _read_cursors(self) -> dict[str, int]:
        state = self._options.state
        if not (self._options.finalized_to and state and (state / "cursors.json").exists()):
            return {}
        try:
            stored = json.loads((state / "cursors.json").read_bytes())
            return dict(stored["cursors"]) if stored["to"] == self._options.finalized_to else {}
        except (ValueError, KeyError, TypeError):
            raise ConsumeError(
                f"{state / 'cursors.json'} is damaged. Delete it, and the finalized labels that "
                "are still kept will be written again."
            ) from None

    def _note_error(self, error: Any) -> None:
        """The library logs these, and reconnects by itself."""
        is_summary = error.code() == KafkaError._ALL_BROKERS_DOWN
        if self._last_error is None or not (is_summary or self._last_error.fatal()):
            self._last_error = error

    def _note_delivery(self, error: Any, message: Any) -> None:
        if error:
            self._undelivered = f"Cannot write to {message.topic()!r}: {error.str()}"

    def _note_commit(self, error: Any, _partitions: Any) -> None:
        if error and error.code() != KafkaError._NO_OFFSET:
            logger.warning("A commit failed, so messages may be answered again: %s", error.str())


class KafkaInbox:
    def __init__(self, broker: KafkaBroker, consumer: Any, name: str) -> None:
        self.name = name
        self._broker = broker
        self._consumer = consumer
        # For each partition: its unsettled messages in order, and the offset after all it gave.
        self._held: dict[int, dict[int, Message]] = {}
        self._ends: dict[int, int] = {}
        consumer.subscribe([name], on_revoke=self._release, on_lost=self._release)

    def fetch(self, count: int, seconds: float) -> list[Message]:
        messages: list[Message] = []
        while len(messages) < count:
            record = self._consumer.poll(0 if messages else seconds)
            if record is None:
                break
            if error := record.error():
                if error.fatal() or error.code() in _REFUSALS:
                    raise ConsumeError(f"Cannot read {self.name!r}: {error.str()}")
                logger.warning("Reading %r: %s", self.name, error.str())
                break
            place = partition, offset = record.partition(), record.offset()
            position = f"{self.name}:{partition}:{offset}"
            sent = record.timestamp()[1] / 1000
            message = Message(position, record.value() or b"", record.key(), sent, place)
            self._held.setdefault(partition, {})[offset] = message
            self._ends[partition] = offset + 1
            messages.append(message)
        self._broker.require_health()
        return messages

    def holds(self, message: Message) -> bool:
        partition, offset = message.receipt
        return partition in self._held and self._held[partition].get(offset) is message

    def settle(self, settled: Sequence[Settled]) -> None:
        settled = [entry for entry in settled if self.holds(entry[0])]
        self._broker.write([out for _, out in settled if out])
        for message, _ in settled:
            del self._held[message.receipt[0]][message.receipt[1]]
        partitions = {message.receipt[0] for message, _ in settled}
        offsets = [TopicPartition(self.name, each, self._done(each)) for each in partitions]
        try:
            if offsets:
                self._consumer.store_offsets(offsets=offsets)
        except KafkaException as error:
            if error.args[0].code() != KafkaError._STATE:  # A rebalance took the partition.
                raise ConsumeError(f"Cannot acknowledge: {error.args[0].str()}") from None

    def lag(self) -> int | None:
        """Of this member's partitions."""
        consumer = self._consumer
        try:
            positions = consumer.position(consumer.assignment())
            if not positions:
                return None
            unread = [each for each in positions if each.offset < 0]
            committed = consumer.committed(unread, timeout=_CALL_SECONDS) if unread else []
            lag = sum(map(len, self._held.values()))
            for each in [*(each for each in positions if each.offset >= 0), *committed]:
                low, high = consumer.get_watermark_offsets(each, cached=True)
                lag += max(high - max(each.offset, low, 0), 0)
                if high < 0:
                    return None
        except KafkaException:
            return None
        return lag

    def is_drained(self) -> bool:
        consumer = self._consumer
        if self.lag() != 0:
            return False
        try:
            topic = consumer.list_topics(self.name, timeout=_CALL_SECONDS).topics[self.name]
            places = [TopicPartition(self.name, number) for number in topic.partitions]
            for each in consumer.committed(places, timeout=_CALL_SECONDS):
                ends = consumer.get_watermark_offsets(each, timeout=_CALL_SECONDS)
                if ends is None or max(each.offset, ends[0]) < ends[1]:
                    return False
        except KafkaException:
            return False
        return True

    def _done(self, partition: int) -> int:
        """The offset before which every message is settled."""
        return next(iter(self._held[partition]), self._ends[partition])

    def _release(self, _consumer: Any, partitions: list[Any]) -> None:
        for each in partitions:
            self._held.pop(each.partition, None)


def _client_settings(options: Options) -> dict[str, Any]:
    given = dict(options.source.settings)
    fixed = {*_FIXED, "delivery.timeout.ms", "group.id", "transactional.id"}
    for key in sorted(given.keys() & fixed):
        advice = "Use --group." if key == "group.id" else "Leave it out."
        raise ConsumeError(f"streamcoco chooses the client's {key}. {advice}")
    if "sasl.mechanism" in given:  # Java's name for it, which librdkafka also takes.
        given["sasl.mechanisms"] = given.pop("sasl.mechanism")
    defaults = _DEFAULTS | (_SASL_DEFAULTS if "sasl.username" in given else {})
    if any(key.startswith("ssl.") for key in given):
        defaults.setdefault("security.protocol", "SSL")
    if given.get("group.protocol") == "consumer":  # The broker then sets the session's timeout.
        del defaults["session.timeout.ms"]
    return defaults | given | _FIXED | {"bootstrap.servers": options.source.servers}


def _client(kind: Any, settings: Mapping[str, Any]) -> Any:
    try:
        return kind(dict(settings))
    except KafkaException as error:
        raise ConsumeError(f"librdkafka refuses the settings: {error.args[0].str()}") from None
