"""How far a run has come. Displays poll it."""

import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")


@dataclass
class Progress:
    doing: str = "resolve"
    tokens: int = 0  # newly encoded
    rate: float = 0  # tokens a second, up to the last piece
    started: float = field(default_factory=time.monotonic)
    notices: list[str] = field(default_factory=list)
    _read: dict[str, tuple[float, float]] = field(default_factory=dict)
    _packed: float = 0

    def reading(self, source: str, done: float, expected: float) -> None:
        """Both in tokens, or an estimate of them."""
        self._read[source] = (min(done, expected), expected)

    def encoded(self, tokens: int) -> None:
        if tokens:
            self.tokens += tokens
            self.rate = self.tokens / (time.monotonic() - self.started)

    def packing(self, shards: list[Future[T]]) -> list[Future[T]]:
        """The same futures, now watched."""

        def packed(_: object) -> None:
            self._packed = min(1, self._packed + 1 / len(shards))

        for shard in shards:
            shard.add_done_callback(packed)
        return shards

    @property
    def share(self) -> float:
        parts = list(self._read.values())
        read = sum(done for done, _ in parts) / max(1, sum(expected for _, expected in parts))
        return 0.9 * (1 if self._packed else read) + 0.1 * self._packed

    @property
    def seconds_left(self) -> float | None:
        return (time.monotonic() - self.started) * (1 - self.share) / self.share if self.share else None
