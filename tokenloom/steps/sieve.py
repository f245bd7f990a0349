"""Each row's fate, in source order: training, validation, or dropped for a reason, until the budget is met.

The flow sifts to learn when it may stop reading, and the holdout step sifts to write the result down.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tokenloom.hashing import BUCKETS
from tokenloom.storage.artifacts import File, read_chunks
from tokenloom.storage.files import Files
from tokenloom.storage.hashset import Hashes, HashSet
from tokenloom.storage.reasons import Reason
from tokenloom.storage.tables import Columns, read_columns


@dataclass
class Exclusion:
    """Documents to drop. Their hashes are read on first use, and then shared by all sources."""

    fate: Reason
    identity: list[str]  # for the key
    batches: Callable[[], Iterable[Hashes]]
    _set: HashSet | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def of_tables(cls, fate: Reason, files: Files, tables: Sequence[File]) -> "Exclusion":
        identity = [table.sha256 for table in tables]
        return cls(fate, identity, lambda: (read_columns(files, table, ["hash"])["hash"] for table in tables))

    @classmethod
    def of_file(cls, fate: Reason, files: Files, file: File) -> "Exclusion":
        """From a file of bare hashes, which unlike a table can be checked without being held whole."""
        return cls(fate, [file.sha256], lambda: (np.frombuffer(chunk, "<u8") for chunk in read_chunks(files, file)))

    def holds(self, hashes: Hashes) -> NDArray[np.bool_]:
        with self._lock:
            self._set = self._set or HashSet(self.batches())
        return self._set.holds(hashes)


@dataclass(frozen=True)
class Rules:
    budget: int | None
    first_validation_bucket: int
    dedupe: bool
    exclusions: Sequence[Exclusion]


class Sieve:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._seen = HashSet()
        self.tokens = 0  # for training, the last document uncut

    @property
    def full(self) -> bool:
        return self._rules.budget is not None and self.tokens >= self._rules.budget

    def reaches(self, index: Columns, hashes: list[int]) -> bool:
        """Whether the next piece holds one of these documents within the extent."""
        held = (index["fate"] == Reason.KEPT) & np.isin(index["hash"], np.array(hashes, np.uint64))
        return bool(
            held.any() and held[: len(deepcopy(self, {id(self._rules): self._rules}).sift(index)["hash"])].any()
        )

    def sift(self, index: Columns) -> Columns:
        """The next piece's rows that lie within the extent, with their `fate` and whether they are `held` out."""
        hashes, fate = index["hash"], index["fate"].copy()
        for exclusion in self._rules.exclusions:
            fate[(fate == Reason.KEPT) & exclusion.holds(hashes)] = exclusion.fate
        if self._rules.dedupe:
            kept = np.flatnonzero(fate == Reason.KEPT)
            first = kept[np.unique(hashes[kept], return_index=True)[1]]
            first = first[~self._seen.holds(hashes[first])]
            fate[kept], fate[first] = Reason.DUPLICATE, Reason.KEPT
            self._seen.add(hashes[first])
        held = hashes % np.uint64(BUCKETS) >= self._rules.first_validation_bucket
        totals = self.tokens + np.cumsum(index["length"] * ((fate == Reason.KEPT) & ~held), dtype=np.int64)
        extent = len(totals) if self._rules.budget is None else int(totals.searchsorted(self._rules.budget)) + 1
        self.tokens = int(totals[:extent].max(initial=self.tokens))
        return {name: column[:extent] for name, column in (index | {"fate": fate, "held": held}).items()}
