"""How a build with both dedupes grows: with its pieces and sources, and in the search's memory and files. Linux only.

`growth` compares cold builds in one process. `size` builds many short documents with real pieces and jobs.
"""

import argparse
import json
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from benchmarks.measure import measure
from benchmarks.quiet import QUIET
from tests.growth import costs
from tokenloom.storage.artifacts import Manifests, all_artifact_ids, manifest_path
from tokenloom.storage.store import Store

PIECE_DOCUMENTS = 200
FILE_DOCUMENTS = 1_000_000
REAL_GROUP = 17  # pieces of 4,000 documents that one job takes


def growth(folder: Path) -> None:
    costs(folder / "imports", 1, 1, PIECE_DOCUMENTS)
    small_jobs = REAL_GROUP * PIECE_DOCUMENTS * 15
    cases = {
        "20 to 200 pieces": ((1, 20), (1, 200), None),
        "100 to 1,000 pieces, in jobs shrunken with them": ((1, 100), (1, 1000), small_jobs),
        "3 to 30 sources": ((3, 4), (30, 4), None),
        "10 to 100 sources": ((10, 2), (100, 2), None),
    }
    print("| Case | Reads | Manifest bytes | CPU | Bytes read |\n|---|---:|---:|---:|---:|")
    for number, (name, (*sizes, entries)) in enumerate(cases.items()):
        with patch("tokenloom.steps.search.runs.JOB_ENTRIES", entries) if entries else patch.dict({}):
            small, large = (costs(folder / f"{number}-{size}", *size, PIECE_DOCUMENTS) for size in sizes)
        print(f"| {name} | {' | '.join(f'{large[key] / small[key]:.1f}x' for key in small)} |", flush=True)


def size(folder: Path, count: int, workers: int) -> None:
    """Documents of eight words. Of the last fiftieth, half are copies and half near-copies."""
    distinct = count - count // 50
    (documents := folder / "documents").mkdir()
    for start in range(0, count, FILE_DOCUMENTS):
        with (documents / f"{start:012}.jsonl").open("w") as file:
            for number in range(start, min(count, start + FILE_DOCUMENTS)):
                text = " ".join(f"{word}{number % distinct}" for word in "abcdefgh")
                file.write(f'{{"text": "{text}{"!" * (number >= distinct and number % 2)}"}}\n')
    recipe = {"name": "both", "tokenizer": "bytes", "dedupe": True, "near_dedupe": True}
    (path := folder / "recipe.json").write_text(json.dumps(recipe | {"sources": [{"name": "a", "path": "documents"}]}))
    options = ["--store", folder / "store", "--no-server", "--json", "--workers", workers]
    built = measure([sys.executable, "-m", "tokenloom", "build", path, *options])
    if (found := sum(json.loads(built.output)["sources"][0]["dropped"].values())) != count - distinct:
        sys.exit(f"the build dropped {found:,} documents, not {count - distinct:,}")
    print(f"{count:,} documents: {built.cpu:.0f} s of CPU; the largest process has {built.largest / 1e6:,.0f} MB")

    store = Store(folder / "store")
    jobs, files, manifests = Counter[str](), Counter[str](), Counter[str]()
    for artifact in filter(None, Manifests(store).get(all_artifact_ids(store)).values()):
        if artifact.step in ("measure", "screen", "search", "sketches"):
            name = f"{artifact.step} {artifact.params.get('stage', '')}".strip()
            jobs[name] += 1
            files[name] += sum(file.size for file in artifact.files.values())
            manifests[name] += len(store.files.read(manifest_path(artifact.id)))
    for name, made in jobs.items():
        print(
            f"  {name}: {made} jobs, {files[name] / count:.1f} bytes a document, {manifests[name] // made} a manifest"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__)
    parser.add_argument("--only", choices=["growth", "size"])
    parser.add_argument("--documents", type=int, default=50_000_000, help="for size, which takes 4 kB of disk for each")
    parser.add_argument("--workers", type=int, default=2, help="for size")
    arguments = parser.parse_args()
    os.environ.update(QUIET)
    with tempfile.TemporaryDirectory(prefix="tokenloom-benchmark-") as folder:
        if arguments.only != "size":
            growth(Path(folder))
        if arguments.only != "growth":
            size(Path(folder), arguments.documents, arguments.workers)


if __name__ == "__main__":
    main()
