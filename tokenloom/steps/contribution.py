"""What a source gave to a build, and from where."""

from collections import Counter
from dataclasses import dataclass, field

from tokenloom.recipe.model import Source
from tokenloom.storage.artifacts import Artifact
from tokenloom.storage.store import Record


@dataclass
class Part:
    """A source, or one of its configs, read as far as its budget."""

    config: str | None
    pin: Record
    holdout: Artifact
    tokens: int
    skipped: int  # by skip_docs
    origins: list[Record]
    bad_rows: list[Record]


@dataclass
class Contribution:
    source: Source
    budget: int | None
    used_as: str = "source"  # or fallback, or top_up
    reason: str | None = None  # why a reserve was used
    parts: list[Part] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # that the recipe allows for
    repeated: bool = False

    @property
    def tokens(self) -> int:
        return self.budget if self.repeated and self.budget else sum(part.tokens for part in self.parts)

    @property
    def dropped(self) -> dict[str, int]:
        counts = Counter({"blank": 0})
        for part in self.parts:
            counts.update(part.holdout.meta["dropped"] | ({"skipped": part.skipped} if part.skipped else {}))
        return dict(counts)
