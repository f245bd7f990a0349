"""`export --format text` against the cold build of the same corpus, and its peak memory. Linux only.

Give it a corpus and one of ten times the size. Each export is read back and compared with the corpus, and a missed
target exits with 1.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq
import xxhash

from benchmarks.bench import Bench
from benchmarks.measure import Measurement
from benchmarks.variants import files

TARGET_RATIO = 1.0
TARGET_BYTES = 1_000_000_000


def digest(texts: Iterable[str]) -> int:
    """The same in any order."""
    return sum(xxhash.xxh3_128_intdigest(text.encode()) for text in texts)


def corpus_texts(corpus: Path) -> Iterable[str]:
    for path in files(corpus):
        with path.open("rb") as lines:
            yield from filter(str.strip, (json.loads(line)["text"] for line in lines))


def exported_texts(out: Path) -> Iterable[str]:
    for path in out.glob("*/*.parquet"):
        for batch in pq.ParquetFile(path).iter_batches(columns=["text"]):
            yield from batch["text"].to_pylist()


def cold_build(bench: Bench, further: dict[str, object]) -> Measurement:
    """As `Bench.cold`, with further keys for each source."""
    folders = sorted({path.parent for path in files(bench.corpus)})
    sources = [{"name": folder.name, "path": str(folder / "*.jsonl"), **further} for folder in folders]
    recipe = bench.work / "recipe.json"
    recipe.write_text(json.dumps({"name": "benchmark", "tokenizer": "gpt2", "sources": sources}))
    bench.reset()
    return bench.run("tokenloom", "build", recipe, "--store", bench.store, "--workers", bench.workers, "--no-server")


def compare(bench: Bench, rounds: int, further: dict[str, object]) -> bool:
    """Whether both targets are met. Builds and exports take turns, so that a busy machine slows both."""
    out, builds, exports = bench.work / "out", [], []
    for _ in range(rounds):
        builds.append(cold_build(bench, further))
        shutil.rmtree(out, ignore_errors=True)
        exports.append(bench.run("tokenloom", "export", "benchmark", out, "--format", "text", "--store", bench.store))
    if digest(exported_texts(out)) != digest(corpus_texts(bench.corpus)):
        sys.exit(f"the export of {bench.corpus} does not have its texts")

    ratio = median(export.seconds / build.seconds for export, build in zip(exports, builds, strict=True))
    peak = max(max(export.rss, export.largest) for export in exports)
    is_met = ratio <= TARGET_RATIO and peak < TARGET_BYTES
    for name, runs in (("cold build", builds), ("export", exports)):
        seconds, cpu = median(run.seconds for run in runs), median(run.cpu for run in runs)
        print(f"{bench.title}, {name}: {seconds:.1f} s, {cpu:.1f} s of CPU")
    print(f"{bench.title}: {ratio:.2f} of the build's time, in {peak / 1e6:,.0f} MB" + ": MISSED" * (not is_met))
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, nargs="+", help="folders with a sub-folder of JSON Lines for each source")
    parser.add_argument("--workers", type=int, default=2, help="of the build")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep-fields", nargs="+", default=[], help="fields of the rows, to export too")
    parser.add_argument("--signals", action="store_true", help="measure the built-in signals, and export them")
    options = parser.parse_args()
    further = {"keep_fields": options.keep_fields, "quality": ["words >= 0"] * options.signals}
    met = []
    for corpus in options.corpora:
        with tempfile.TemporaryDirectory() as work:
            bench = Bench(corpus.name, corpus.absolute(), Path(work), options.workers)
            met.append(compare(bench, options.rounds, further))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
