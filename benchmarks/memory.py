"""The largest process of `build`, `verify` and `diff`, on a fifth of the documents and on all of them. Linux only.

The documents have 13 tokens each, so that a shard's index is larger than its ids. Each answer is checked, and a missed
target exits with 1.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import measure
from benchmarks.quiet import QUIET
from benchmarks.scale import alone, usage
from tokenloom.steps import order
from tokenloom.storage.store import Record

TARGET_BYTES = 700_000_000
FILES = 50


def write_files(folder: Path, documents: int) -> list[str]:
    """One more than a version reads."""
    rows, paths = documents // FILES, []
    for number in range(FILES + 1):
        paths.append(str(folder / f"{number:02}.jsonl"))
        with open(paths[-1], "w") as file:
            file.writelines(f'{{"text":"page {row:07x}"}}\n' for row in range(number * rows, (number + 1) * rows))
    return paths


def peaks(folder: Path, documents: int, fields: Record) -> dict[str, int]:
    """The second version drops the first file, adds another, and has a new seed."""
    found: dict[str, int] = {}

    def run(title: str, *words: object) -> Record:
        result = measure([sys.executable, "-m", "tokenloom", *words, "--store", folder / "store", "--json"])
        found[title] = result.largest
        print(
            f"{documents:,} documents, {title}: {result.largest / 1e6:,.0f} MB, {result.cpu:.0f} s of CPU", flush=True
        )
        return json.loads(result.output)

    paths, recipe = write_files(folder, documents), folder / "recipe.json"
    for seed, title in enumerate(["first build", "second build"]):
        sources = [{"name": "web", "path": paths[seed : seed + FILES]}]
        recipe.write_text(json.dumps({"name": "big", "tokenizer": "bytes", "seed": seed, "sources": sources} | fields))
        report = run(title, "build", recipe, "--no-server", "--workers", 2)
        if sum(split["documents"] for split in report["splits"].values()) != documents:
            sys.exit(f"the {title} did not keep every document: {report['sources']}")

    run("verify", "verify", "big")  # which exits with 1 if it finds a fault
    changes = run("diff", "diff", "big@v1", "big@v2")["sources"]
    if any(sum(each[kind]["documents"] for each in changes) != documents // FILES for kind in ("added", "removed")):
        sys.exit(f"diff gave a wrong answer: {changes}")
    return found


def shuffle_blocks(millions: int) -> Record:
    """What `deal` does for a dataset far larger than one that could be built here."""
    count, batch = millions * 1_000_000, 10_000
    firsts = (np.arange(start, start + batch) for start in range(0, count, batch))
    blocks = (order.Edges(each, each * order.BLOCK_TOKENS) for each in firsts)
    source = order.Sizes(count, count * order.BLOCK_TOKENS, np.empty(0, np.int64), blocks)
    if sum(map(len, order.ORDERS["shuffle"].windows([source], 0))) != count:
        sys.exit("the shuffle lost blocks")
    return usage()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, nargs="*", default=[10, 50], help="of documents, for each round")
    parser.add_argument("--dedupe", action="store_true", help="with dedupe and near_dedupe")
    parser.add_argument("--blocks", type=int, nargs="*", default=[3, 30], help="millions, for the order alone")
    options = parser.parse_args()
    os.environ.update(QUIET)
    largest = 0
    for millions in options.blocks:
        used = alone(shuffle_blocks, millions)
        largest = max(largest, used["rss"])
        print(f"the order of {millions}M blocks: {used['rss'] / 1e6:,.0f} MB, {used['cpu']:.0f} s of CPU", flush=True)
    for millions in options.millions:
        with tempfile.TemporaryDirectory() as folder:
            found = peaks(Path(folder), millions * 1_000_000, {"dedupe": options.dedupe, "near_dedupe": options.dedupe})
        largest = max(largest, *found.values())
    missed = largest >= TARGET_BYTES
    print(f"the largest has {largest / 1e6:,.0f} MB, and the target is {TARGET_BYTES / 1e6:.0f}" + ": MISSED" * missed)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
