"""Peak memory of `fresh_from` and `dedupe`, through the build's own Sieve and Exclusion over files in a real store.

Each case runs in a process of its own, checks how many documents it dropped, and reports the kernel's peak RSS.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import numpy as np
from tokenloom.steps.sieve import Exclusion, Rules, Sieve

from tokenloom.hashing import BUCKETS
from tokenloom.steps.holdout import HASHES
from tokenloom.storage import tables
from tokenloom.storage.artifacts import Artifact, Draft
from tokenloom.storage.hashset import Hashes
from tokenloom.storage.reasons import Reason
from tokenloom.storage.store import Store

BATCH = 250_000  # the documents of a shard, or of a piece of short rows
TARGET_BYTES = 2_000_000_000


def batches(start: int, stop: int) -> Iterator[Hashes]:
    """Scattered and distinct, since an odd multiplier permutes 64-bit numbers."""
    for first in range(start, stop, BATCH):
        yield np.arange(first, min(stop, first + BATCH), dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)


def dropped(sieve: Sieve, start: int, stop: int) -> int:
    count = 0
    for hashes in batches(start, stop):
        fate, length = np.full(len(hashes), Reason.KEPT, np.uint8), np.ones(len(hashes), np.uint32)
        count += int(
            np.count_nonzero(sieve.sift({"hash": hashes, "fate": fate, "length": length})["fate"] != Reason.KEPT)
        )
    return count


def committed(draft: Draft) -> Artifact:
    return draft.commit(Artifact("benchmark/hashes", {}, [], draft.files, {}, "", "", {}))


def fresh_from(store: Store, count: int) -> Sieve:
    draft = Draft(store)
    for number, hashes in enumerate(batches(0, count)):
        with draft.open(f"{number}.parquet") as writer:
            tables.write_table(writer, {"hash": hashes})
    earlier = Exclusion.of_tables(Reason.NOT_FRESH, store.files, list(committed(draft).files.values()))
    return Sieve(Rules(None, BUCKETS, False, [earlier]))


def dedupe_within(store: Store, count: int) -> Sieve:
    sieve = Sieve(Rules(None, BUCKETS, True, []))
    if dropped(sieve, 0, count):
        sys.exit("dedupe dropped distinct documents")
    return sieve


def dedupe_across(store: Store, count: int) -> Sieve:
    draft = Draft(store)
    with draft.open(HASHES) as writer:
        for hashes in batches(0, count):
            writer.write(hashes.tobytes())
    earlier = Exclusion.of_file(Reason.DUPLICATE, store.files, committed(draft).files[HASHES])
    return Sieve(Rules(None, BUCKETS, True, [earlier]))


CASES = {case.__name__: case for case in (fresh_from, dedupe_within, dedupe_across)}


def run_case(name: str, count: int) -> None:
    started, overlap = time.perf_counter(), count // 50
    with tempfile.TemporaryDirectory() as folder:
        found = dropped(CASES[name](Store.create(folder), count), count - overlap, count + overlap)
    if found != overlap:
        sys.exit(f"{name} dropped {found:,} documents, not {overlap:,}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{name}: {count:,} hashes, peak RSS {peak / 1e6:,.0f} MB, {time.perf_counter() - started:.0f} s")
    if peak >= TARGET_BYTES:
        sys.exit(f"{name} is over the target of {TARGET_BYTES / 1e9:.0f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hashes", type=int, default=50_000_000)
    parser.add_argument("--case", choices=CASES)
    options = parser.parse_args()
    if options.case:
        run_case(options.case, options.hashes)
    else:
        command = [sys.executable, "-m", "benchmarks.hashes", "--hashes", str(options.hashes), "--case"]
        sys.exit(max(abs(subprocess.run([*command, name]).returncode) for name in CASES))
