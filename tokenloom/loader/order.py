"""A training order: from a global sample number to a sequence, and from a sequence to its tokens. It needs no torch."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from tokenloom.errors import ResumeError, UsageError, at_least, one_of
from tokenloom.hashing import json_digest
from tokenloom.loader.packing import Packing, packing_of
from tokenloom.loader.shuffles import SHUFFLES
from tokenloom.storage.contents import Runs, Span
from tokenloom.storage.shards import Numbers, ranges

STATE_FORMAT = 1
MIXED_STATE_FORMAT = 2
Windows = Literal["shared", "disjoint", "packed"]
LongDocuments = Literal["split", "cut", "drop"]
SETTINGS = ("seq_len", "seed", "shuffle", "windows", "within_shards")
_WHY = {
    "data": ": it has other tokens, or another shard_tokens; load the version that the run began with",
    "order": ": its shards are cut elsewhere (shard_tokens)",
}


@dataclass(frozen=True)
class Order:
    """One split, cut into sequences, and the order in which each epoch gives them."""

    split: Span
    seq_len: int
    seed: int
    shuffle: str
    windows: str
    within_shards: bool  # no sequence spans two shards, as the affine order has it
    keeps_unlabelled: bool = False  # packed rows with no label, for a run whose saved state had them

    def __post_init__(self) -> None:
        at_least(1, seq_len=self.seq_len)
        at_least(0, seed=self.seed)
        one_of(SHUFFLES, shuffle=self.shuffle)
        one_of(["shared", "disjoint", "packed", "packed:cut", "packed:drop"], windows=self.windows)
        if self.is_packed and self.shuffle in ("affine", "blocks"):
            raise UsageError('a packed row has documents from all shards, so shuffle must be "feistel" or "none"')
        is_held_out = self.split.whole_name in ("validation", "test")
        advice = " (build it with a larger holdout)" if is_held_out else ""
        if not self.split.num_tokens:
            raise UsageError(f"{self.split.name} has 0 tokens{advice}")
        if self.is_packed and not self.count:
            if self.packing.counts["rows_with_no_label"]:
                raise UsageError(f"{self.split.name} has no packed row of {self.seq_len} with a label: raise seq_len")
            raise UsageError(f"{self.split.name} has no document of up to {self.seq_len} tokens")
        if not self.count:
            where = " in any one shard" if self.within_shards else ""
            fault = f"no sequence of {self.seq_len} + 1{where}{advice}"
            raise UsageError(f"{self.split.name} has {self.split.num_tokens:,} tokens: {fault}")

    @property
    def is_packed(self) -> bool:
        return self.windows.startswith("packed")

    @cached_property
    def packing(self) -> Packing:
        long = self.windows.partition(":")[2] or "split"
        return packing_of(self.split, self.seq_len, long, keeps_unlabelled=self.keeps_unlabelled)

    @property
    def stride(self) -> int:
        return self.seq_len + (self.windows == "disjoint")

    @property
    def count(self) -> int:
        """The number of sequences in an epoch."""
        return int(self.firsts[-1])

    @cached_property
    def firsts(self) -> Numbers:
        """The first sequence of each shard, and then the count of all."""
        if self.is_packed:
            return np.array([0, self.packing.counts["rows"]])
        edges = self.split.edges
        if self.within_shards:
            return np.concatenate([[0], np.cumsum(self._fitting(np.diff(edges)))])
        return np.minimum(-(-edges // self.stride), self._fitting(edges[-1:]))

    def _fitting(self, tokens: Numbers) -> Numbers:
        """How many sequences fit in so many tokens."""
        return np.maximum(0, (tokens - self.seq_len - 1) // self.stride + 1)

    def sequences(self, samples: Numbers) -> Numbers:
        """The sequence that each sample is."""
        epochs, positions = np.divmod(samples, self.count)
        return SHUFFLES[self.shuffle](self.seed, self.firsts, epochs, positions)

    def starts(self, sequences: Numbers) -> Numbers:
        """Where in the split each sequence's seq_len + 1 tokens begin, or a packed row's first document."""
        if self.is_packed:
            return self.packing.starts[self.packing.firsts[sequences]]
        if not self.within_shards:
            return sequences * self.stride
        shards = self.firsts.searchsorted(sequences, "right") - 1
        starts: Numbers = self.split.edges[shards] + (sequences - self.firsts[shards]) * self.stride
        return starts

    def runs(self, sequences: Numbers) -> Runs:
        """Where the sequences' tokens lie in the whole split. A packed row has fewer than seq_len + 1."""
        if not self.is_packed:
            return self.split.runs(self.starts(sequences), np.full(len(sequences), self.seq_len + 1))
        rows, documents = ranges(self.packing.firsts[sequences], self.packing.firsts[sequences + 1])
        runs = self.split.runs(self.packing.starts[documents], self.packing.sizes[documents].astype(np.int64))
        return runs._replace(owners=rows[runs.owners])

    # What it shares with a mixture's order, as one with a single part.

    @property
    def parts(self) -> list["Order"]:
        return [self]

    def draw(self, samples: Numbers) -> tuple[Numbers, Numbers]:
        """Each sample's part, and its sequence there."""
        return np.zeros(len(samples), np.int64), self.sequences(samples)

    def refuse_beyond(self, samples: int) -> None:
        """Refuse nothing, since a split has any number of epochs."""

    def for_evaluation(self) -> "Order":
        return replace(self, shuffle="none", seed=0, keeps_unlabelled=False)

    def as_saved(self, state: dict[str, Any]) -> "Order":
        """This order, or the one that differs only in its packed rows with no label, if the state is of that."""
        if self.is_packed and isinstance(state, dict) and state.get("order") != self.identity["order"]:
            other = replace(self, keeps_unlabelled=not self.keeps_unlabelled)
            if state.get("order") == other.identity["order"]:
                return other
        return self

    @cached_property
    def description(self) -> str:
        """A line that tells one loader's batches from another's, without the cost of a plain file's fingerprint."""
        settings = ", ".join(f"{name} {getattr(self, name)}" for name in SETTINGS)
        settings += ", with rows that have no label" * self.keeps_unlabelled
        return f"{self.split.name} of {self.split.num_tokens:,} tokens ({settings})"

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The part of a saved state that must be the same to resume."""
        settings = {name: getattr(self, name) for name in SETTINGS}
        # Under these shuffles the order depends on where the shards are cut.
        edges = self.split.edges.tolist() if self.within_shards or self.shuffle == "blocks" else None
        order = json_digest(settings | {"sequences": self.count, "shards": edges})
        return {
            "format": STATE_FORMAT,
            "split": self.split.name,
            "data": self.split.fingerprint,
            "order": order,
        } | settings

    def position(self, state: dict[str, Any]) -> int:
        """The samples consumed, if the state was saved from this order."""
        check_state(state, mixed=False)
        for name in ("data", *SETTINGS, "order"):
            if state[name] != self.identity[name]:
                raise ResumeError(
                    f"cannot resume: the state was saved with {name} {state[name]}, "
                    f"and this loader has {name} {self.identity[name]}{_WHY.get(name, '')}"
                )
        return int(state["samples"])

    @classmethod
    def of_state(cls, split: Span, state: dict[str, Any]) -> "Order":
        check_state(state, mixed=False)
        order = cls(split, **{name: state[name] for name in SETTINGS}).as_saved(state)
        order.position(state)
        return order


def windows_of(windows: str, long_documents: str) -> str:
    """Join `windows` and `long_documents` into the one setting that a state has, such as `packed:cut`."""
    one_of(["shared", "disjoint", "packed"], windows=windows)
    one_of(["split", "cut", "drop"], long_documents=long_documents)
    if long_documents != "split" and windows != "packed":
        raise UsageError('long_documents needs windows="packed"')
    return windows if long_documents == "split" else f"{windows}:{long_documents}"


def is_mixed(state: dict[str, Any]) -> bool:
    return isinstance(state, dict) and "parts" in state


def check_state(state: dict[str, Any], *, mixed: bool) -> None:
    """Refuse what is not a state that this release can read, of a mixture's loader or else of a split's."""
    given = state if isinstance(state, dict) else {}
    newest = MIXED_STATE_FORMAT if is_mixed(given) else STATE_FORMAT
    if isinstance(given.get("format"), int) and given["format"] > newest:
        raise ResumeError(f"the state has format {given['format']}, newer than {newest}: upgrade Tokenloom")
    if is_mixed(given) != mixed and "samples" in given:
        saved, now = ("a split", "a mixture") if mixed else ("a mixture", "a split")
        raise ResumeError(f"cannot resume: the state was saved from {saved}, and this loader reads {now}")
    own_keys = ("parts", "stages") if mixed else ("split", "data", "order")
    keys = ("format", "samples", *own_keys, *SETTINGS)
    if missing := [key for key in keys if key not in given]:
        raise ResumeError(f"this is not a loader's state: it has no {', '.join(missing)}")
    at_least(0, samples=state["samples"])
