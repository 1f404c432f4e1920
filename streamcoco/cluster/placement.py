"""Which shard runs a stream. Every process works it out alone, from the stream's name."""

from dataclasses import dataclass, field

from xxhash import xxh3_64_intdigest


def bucket(text: str, count: int) -> int:
    """A number below `count` that is the same in every process and release."""
    return xxh3_64_intdigest(text.encode()) % count


@dataclass(frozen=True)
class Placement:
    shards: int
    splits: dict[str, int] = field(default_factory=dict)  # Window counts of the split streams.

    def parts(self, stream: str) -> list[str]:
        """The streams that share a split stream's calls."""
        return [f"{stream}#{part}" for part in range(self.splits[stream])]

    def shard_of(self, stream: str) -> int:
        whole, _, part = stream.rpartition("#")
        if whole in self.splits and stream in self.parts(whole):
            return (bucket(whole, self.shards) + int(part)) % self.shards  # On distinct shards.
        return bucket(stream, self.shards)
