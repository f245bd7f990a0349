"""Sorting and matching any number of rows in bounded memory.

Rows that are too many are spread over temporary files by the leading bits of their keys. Each file is then treated
in the same way, by the next bits. So keys must be even: hashes, or numbers all over the range from 0 to 1.
"""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.errors import TokenloomError

Rows = NDArray[Any]  # with named columns
Hashes = NDArray[np.uint64]

HELD_BYTES = 32 << 20  # of rows that are sorted or searched in memory
_READ_BYTES = 4 << 20
_BITS = 5  # of the key, for each pass over the files
_HASH = np.dtype([("hash", "<u8")])


def in_order(batches: Iterable[Rows], key: str, used_bits: int = 0) -> Iterator[Rows]:
    """The rows, sorted by a column, in batches that are never empty. Those with equal keys keep their order."""
    batches = iter(batches)
    held, size = [], 0
    for rows in filter(len, batches):
        if used_bits >= 64 and rows[key].dtype.kind == "u":  # all have the same key
            yield rows
            continue
        held.append(rows)
        size += rows.nbytes
        if size > HELD_BYTES and used_bits < 64:
            with _spread(chain(_emptying(held), batches), key, used_bits) as parts:
                for part in parts:
                    yield from in_order(part, key, used_bits + _BITS)
            return
    if held:
        rows = np.concatenate(list(_emptying(held)))
        rows = rows.take(np.argsort(rows[key], kind="stable"))
        yield rows


def marked(batches: Iterable[Rows], among: Iterable[Hashes]) -> Iterator[tuple[Rows, NDArray[np.bool_]]]:
    """The rows in any order, and for each whether its `hash` is among the others."""
    for members, part in _by_range(among, batches):
        for rows in part:
            order = np.argsort(rows["hash"])  # sorted probes stay in the processor's cache
            rows = rows.take(order)
            yield rows, _search(members, rows["hash"])[1]


def in_both(few: Iterable[Hashes], many: Iterable[Hashes]) -> Iterator[Hashes]:
    """The hashes that both have, each once and in ascending order."""
    for members, part in _by_range(few, map(_as_rows, many)):
        if not len(members):
            continue
        met = np.zeros(len(members), np.bool_)
        for rows in part:
            places, found = _search(members, np.sort(rows["hash"]))
            met[places[found]] = True
        if met.any():
            yield members[met]


def _by_range(
    members: Iterable[Hashes], batches: Iterable[Rows], used_bits: int = 0
) -> Iterator[tuple[Hashes, Iterable[Rows]]]:
    """For each range of hashes: its members, distinct and sorted, and the rows whose hash lies in it."""
    members = iter(members)
    held, size = [np.empty(0, np.uint64)], 0
    for hashes in members:
        held.append(hashes)
        size += hashes.nbytes
        if size <= HELD_BYTES:
            continue
        held.append(_distinct(held))  # the copies of one hash could never be spread
        size = held[0].nbytes
        if size > HELD_BYTES // 2 and used_bits < 64:
            every = map(_as_rows, chain(_emptying(held), members))
            with _spread(every, "hash", used_bits) as member_parts, _spread(batches, "hash", used_bits) as parts:
                for member_part, part in zip(member_parts, parts, strict=True):
                    yield from _by_range((rows["hash"] for rows in member_part), part, used_bits + _BITS)
            return
    yield _distinct(held), batches


def _distinct(held: list[Hashes]) -> Hashes:
    """The distinct hashes, sorted. It empties the list."""
    hashes = np.concatenate(list(_emptying(held)))
    hashes.sort()
    is_first = np.ones(len(hashes), np.bool_)
    is_first[1:] = hashes[1:] != hashes[:-1]
    return hashes[is_first]


def _search(members: Hashes, probes: Hashes) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Each probe's place among the members, and whether it is there."""
    places = np.minimum(members.searchsorted(probes), len(members) - 1)
    found = members[places] == probes if len(members) else np.zeros(len(probes), np.bool_)
    return places, found


def _as_rows(hashes: Hashes) -> Rows:
    return np.ascontiguousarray(hashes).view(_HASH)


def _emptying(held: list[Rows]) -> Iterator[Rows]:
    """Each batch, which the list then no longer keeps in memory."""
    held.reverse()
    while held:
        yield held.pop()


@contextmanager
def _spread(batches: Iterable[Rows], key: str, used_bits: int) -> Iterator[list[Iterable[Rows]]]:
    """The rows for each value of their keys' next bits, in the order in which they came."""
    files: dict[int, IO[bytes]] = {}
    kind = _HASH
    with ExitStack() as stack:
        for rows in batches:
            kind = rows.dtype
            for number, data in _parted(rows, key, used_bits):
                if number not in files:
                    files[number] = stack.enter_context(temporary_file())
                append(files[number], data)
        rows, data = np.empty(0, kind), b""  # or each deeper pass would keep one more batch in memory
        yield [_read_back(files[number], kind) if number in files else () for number in range(1 << _BITS)]


def _parted(rows: Rows, key: str, used_bits: int) -> Iterator[tuple[int, bytes]]:
    """Each value that the keys' next bits have, and its rows."""
    unused = _as_bits(rows[key]) << np.uint64(used_bits)
    numbers = (unused >> np.uint64(64 - _BITS)).astype(np.uint8)
    ends = np.cumsum(np.bincount(numbers))
    parts = np.split(rows.take(np.argsort(numbers, kind="stable")), ends[:-1])
    return ((number, part.tobytes()) for number, part in enumerate(parts) if len(part))


def _as_bits(keys: NDArray[Any]) -> Hashes:
    if keys.dtype.kind == "f":
        below_one = np.minimum(keys, np.nextafter(1, 0))
        keys = (below_one * 2.0**64).astype(np.uint64)
    return keys


def _read_back(file: IO[bytes], kind: np.dtype[Any]) -> Iterator[Rows]:
    file.seek(0)
    while data := file.read(_READ_BYTES // kind.itemsize * kind.itemsize):
        yield np.frombuffer(data, kind)
    file.close()  # which frees its space


def temporary_file() -> IO[bytes]:
    """A temporary file with no name, so that not even a killed process leaves it behind."""
    with _explained():
        return tempfile.TemporaryFile(buffering=0)


def append(file: IO[bytes], data: bytes) -> None:
    left = memoryview(data)
    with _explained():
        while left:
            left = left[file.write(left) :]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TokenloomError(
            f"cannot write a temporary file ({error.strerror}): set TMPDIR to a folder with more room"
        ) from error
