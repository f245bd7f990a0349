"""Sorting and matching give the same answers through temporary files as in memory, and hold only a few rows."""

import errno
import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenloom.errors import TokenloomError
from tokenloom.randomness import sort_keys
from tokenloom.storage import spilling

HASHES = st.integers(0, 2**64 - 1) | st.integers(0, 40) | st.integers(2**64 - 3, 2**64 - 1)
SHARES = st.floats(0, 1) | st.sampled_from([0.0, 1e-30, 2e-30, 0.5, 1.0])
LIMITS = st.sampled_from([64, 400, 1 << 20])


def batches_of(values):
    return st.lists(st.lists(values, max_size=20), max_size=5)


def numbered(batches, key, kind):
    """Each value as a row, with its place among them all."""
    places = iter(range(10_000))
    return [np.array([(value, next(places)) for value in batch], [(key, kind), ("place", "i8")]) for batch in batches]


def as_hashes(batches):
    return [np.array(batch, np.uint64) for batch in batches]


@pytest.mark.parametrize(("values", "kind"), [(HASHES, "u8"), (SHARES, "f8")], ids=["hashes", "shares"])
@given(data=st.data(), limit=LIMITS)
def test_rows_are_sorted_and_ties_keep_their_order(values, kind, data, limit):
    batches = numbered(data.draw(batches_of(values)), "key", kind)
    with patch.object(spilling, "HELD_BYTES", limit):
        found = [row for rows in spilling.in_order(batches, "key") for row in rows.tolist()]
    assert found == sorted(row for rows in batches for row in rows.tolist())


@given(batches_of(HASHES), batches_of(HASHES), LIMITS)
def test_hashes_are_matched_as_sets_match_them(ours, theirs, limit):
    ours = [*ours, *theirs[:1]]
    others = {value for batch in theirs for value in batch}
    rows = numbered(ours, "hash", "u8")
    with patch.object(spilling, "HELD_BYTES", limit):
        both = [value for found in spilling.in_both(as_hashes(theirs), as_hashes(ours)) for value in found.tolist()]
        marked = [
            pair
            for some, marks in spilling.marked(rows, among=as_hashes(theirs))
            for pair in zip(some.tolist(), marks.tolist(), strict=True)
        ]
    assert both == sorted(others.intersection(value for batch in ours for value in batch))
    assert sorted(marked) == sorted((row, row[0] in others) for batch in rows for row in batch.tolist())


def distinct(count):
    return (sort_keys(start, start + 10_000, 0) for start in range(0, count, 10_000))


def copies(count):
    return (np.full(10_000, 7, np.uint64) for _ in range(0, count, 10_000))


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (lambda count: spilling.in_both(distinct(count), distinct(count)), 2_000_000),
        (lambda count: spilling.in_both(copies(count), copies(count)), 1),
        (lambda count: spilling.in_order((keys.view([("key", "u8")]) for keys in distinct(count)), "key"), 2_000_000),
        (lambda count: spilling.in_order((keys.view([("key", "u8")]) for keys in copies(count)), "key"), 2_000_000),
    ],
    ids=["matching", "matching the copies of one hash", "sorting", "sorting the copies of one key"],
)
def test_16_megabytes_of_rows_pass_through_2(monkeypatch, work, expected):
    monkeypatch.setattr(spilling, "HELD_BYTES", 200_000)
    monkeypatch.setattr(spilling, "_READ_BYTES", 50_000)
    tracemalloc.start()
    try:
        found = sum(map(len, work(2_000_000)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found == expected
    assert peak < 2_000_000


def test_a_full_temporary_folder_is_explained(monkeypatch):
    def refuse(**options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spilling, "HELD_BYTES", 64)
    monkeypatch.setattr("tempfile.TemporaryFile", refuse)
    with pytest.raises(TokenloomError, match=r"No space left.*TMPDIR"):
        list(spilling.in_both(distinct(10_000), distinct(10_000)))
