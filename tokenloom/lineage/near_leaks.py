"""The documents that one version holds out and that are near-copies of what another trains on.

It goes by the sketches that both keep. As in a build, a band in common names a candidate, and the sketches decide.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from tokenloom.curation import minhash
from tokenloom.curation.minhash import Likeness, Sketches
from tokenloom.lineage.answers import NearLeak
from tokenloom.storage.contents import Contents
from tokenloom.storage.layout import SPLITS, sketch_files
from tokenloom.storage.sketches import read_sketches
from tokenloom.storage.spilling import Hashes, Rows, in_order

_BAND = np.dtype([("key", "u8"), ("hash", "u8"), ("brief", "u1", minhash.BRIEF_BYTES), ("is_held", "?")])
_PAIR = np.dtype([("held", "u8"), ("trained", "u8")])
_DOCUMENTS_AT_ONCE = 1 << 12
_SIEVE_BITS = 29  # 64 MB
_CANDIDATES = 16  # held-out documents for each band. One that more of them have comes from a template


class _Sieve:
    """A set of keys in fixed memory. It lets through each key that was added, and a few others."""

    def __init__(self) -> None:
        self._bytes = np.zeros(1 << (_SIEVE_BITS - 3), np.uint8)

    def add(self, keys: Hashes) -> None:
        np.bitwise_or.at(self._bytes, *self._bits(keys))

    def passes(self, keys: Hashes) -> NDArray[np.bool_]:
        places, bits = self._bits(keys)
        passing: NDArray[np.bool_] = self._bytes[places] & bits > 0
        return passing

    def _bits(self, keys: Hashes) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
        numbers = (keys >> np.uint64(64 - _SIEVE_BITS)).astype(np.int64)
        return numbers >> 3, (1 << (numbers & 7)).astype(np.uint8)


def near_leak(held: Contents, trained: Contents, listed: int) -> NearLeak:
    """The documents that `held` holds out and `trained` has near-copies of, naming the first `listed`.

    Of the two versions' thresholds, the lower counts.
    """
    near = min(_likeness(held), _likeness(trained), key=lambda each: each.least)
    sieve = _Sieve()  # the held-out bands fill it, so that most training bands need never be sorted
    bands = chain(_held_bands(held, near, sieve), _trained_bands(trained, near, sieve))
    pairs = _alike(in_order(bands, "key"), near)

    leak = NearLeak(trained_in=trained.ref, held_out_in=held.ref, documents=0, hashes=[], matches=[])
    for found in _one_for_each(in_order(pairs, "held")):
        leak["documents"] += len(found)
        for held_hash, trained_hash in found[: listed - len(leak["hashes"])].tolist():
            leak["hashes"].append(f"{held_hash:016x}")
            leak["matches"].append(f"{trained_hash:016x}")
    return leak


def _likeness(dataset: Contents) -> Likeness:
    setting = dataset.artifact.params["recipe"]["near_dedupe"]
    return Likeness.of(None if setting is True else setting["threshold"])


def _sketches(dataset: Contents, *, held_out: bool) -> Iterator[tuple[Hashes, Sketches]]:
    """The hashes and sketches of the documents that have words, on one side of the holdout."""
    for file in sketch_files(dataset.artifact):
        for table in read_sketches(dataset.store.files, file):
            is_held = table["side"] != SPLITS.index("train")
            wanted = np.flatnonzero((is_held == held_out) & (table["sketch"][:, 0] != 0))
            for start in range(0, len(wanted), _DOCUMENTS_AT_ONCE):
                some = wanted[start : start + _DOCUMENTS_AT_ONCE]
                yield table["hash"][some], table["sketch"][some]


def _held_bands(dataset: Contents, near: Likeness, sieve: _Sieve) -> Iterator[Rows]:
    for hashes, sketches in _sketches(dataset, held_out=True):
        keys = near.banding.keys(sketches).ravel()
        sieve.add(keys)
        owners = np.arange(len(keys)) // near.bands
        yield _bands(keys, hashes[owners], minhash.brief(sketches)[owners], is_held=True)


def _trained_bands(dataset: Contents, near: Likeness, sieve: _Sieve) -> Iterator[Rows]:
    for hashes, sketches in _sketches(dataset, held_out=False):
        keys = near.banding.keys(sketches).ravel()
        passing = np.flatnonzero(sieve.passes(keys))
        owners = passing // near.bands
        yield _bands(keys[passing], hashes[owners], minhash.brief(sketches[owners]), is_held=False)


def _bands(keys: Hashes, hashes: Hashes, briefs: NDArray[np.uint8], *, is_held: bool) -> Rows:
    bands = np.empty(len(keys), _BAND)
    bands["key"] = keys
    bands["hash"] = hashes
    bands["brief"] = briefs
    bands["is_held"] = is_held
    return bands


def _alike(batches: Iterable[Rows], near: Likeness) -> Iterator[Rows]:
    """The pairs of different texts that are near-copies, from sorted bands. Each key's held-out bands come first."""
    carried = np.empty(0, _BAND)  # of a key that may go on in the next batch
    for batch in batches:
        held = np.concatenate([carried, batch.compress(batch["is_held"])])
        trained = batch.compress(~batch["is_held"])
        firsts = held["key"].searchsorted(trained["key"], "left")
        ends = held["key"].searchsorted(trained["key"], "right")
        for number in range(_CANDIDATES):
            has_more = firsts + number < ends
            yield _pairs(held.take(firsts[has_more] + number), trained.compress(has_more), near)
        carried = held.compress(held["key"] == batch["key"][-1])[:_CANDIDATES]


def _pairs(held: Rows, trained: Rows, near: Likeness) -> Rows:
    pairs = np.empty(len(held), _PAIR)
    pairs["held"] = held["hash"]
    pairs["trained"] = trained["hash"]
    return pairs.compress(near.holds(held["brief"], trained["brief"]) & (held["hash"] != trained["hash"]))


def _one_for_each(batches: Iterable[Rows]) -> Iterator[Rows]:
    """Of sorted pairs, the first for each held-out document."""
    last = None
    for pairs in batches:
        _, firsts = np.unique(pairs["held"], return_index=True)
        goes_on = pairs["held"][0] == last
        yield pairs.take(firsts[int(goes_on) :])
        last = pairs["held"][-1]
