"""Choosing documents: against datatrove per CPU second, and what a changed rule costs, as a Markdown table."""

import argparse
import json
import os
import random
import sys
import tempfile
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.measure import measure
from benchmarks.quiet import QUIET
from benchmarks.variants import files

ITEMS, ITEM_WORDS = 3000, 50
SAMPLE_BYTES = 2_000_000  # all that datatrove has time for


def texts_of(corpus: Path) -> list[str]:
    return [json.loads(line)["text"] for path in files(corpus) for line in path.read_bytes().splitlines()]


def write(path: Path, texts: list[str]) -> Path:
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def everywhere(bench: Bench, setting: str) -> list[str]:
    return [f"--set=sources.{name}.{setting}" for name in sorted({path.parent.name for path in files(bench.corpus)})]


def against_datatrove(bench: Bench, python: str) -> None:
    """Ours is a whole build's CPU time on a store that has the pieces' ids, and that less a build with a new seed."""
    texts, generator = texts_of(bench.corpus), random.Random(0)
    size = sum(len(text.encode()) for text in texts)
    words = " ".join(generator.sample(texts, 100)).split()
    items = write(bench.work / "items.jsonl", [" ".join(generator.sample(words, ITEM_WORDS)) for _ in range(ITEMS)])
    sample = write(bench.work / "sample.jsonl", texts[:: -(-size // SAMPLE_BYTES)])
    cases = {
        "quality": everywhere(bench, "quality=[gopher, repetition]"),
        "near_dedupe": ["--set=near_dedupe=true"],
        "decontaminate": [f"--set=decontaminate=[{{name: items, path: '{items}'}}]"],
    }
    print("| Case | datatrove, MB a CPU second | The rule alone | The whole build |\n|---|---:|---:|---:|")
    for name, options in cases.items():
        bench.cold()
        rest, whole = (bench.build("--no-server", *each).cpu for each in (["--set=seed=1"], options))
        command = [python, "-m", "benchmarks.choosing_peer", name, sample, items, bench.work / name]
        theirs = float(measure(command, os.environ | QUIET).output)
        ours = [f"{(speed := size / 1e6 / cpu):.1f}, {speed / theirs:.0f}x" for cpu in (whole - rest, whole)]
        print(f"| {name} | {theirs:.3f} | {' | '.join(ours)} |", flush=True)


def changes(bench: Bench) -> None:
    """The quality rules are mild, so that nearly all of the corpus is packed again."""
    cold, screened = bench.cold().seconds, everywhere(bench, "quality=words >= 5")
    budgeted = [*screened, *everywhere(bench, "on_short=keep"), *everywhere(bench, "tokens=100M")]
    cases = {
        "a quality rule": (screened, everywhere(bench, "quality=[repetition.top_2gram, words >= 6]")),
        "a budget": (screened, budgeted),
        "a threshold": (["--set=near_dedupe=0.8"], ["--set=near_dedupe=0.9"]),
    }
    print(f"\n| Changed | Time | Of the cold build's {cold:.1f} s | Tokens kept |\n|---|---:|---:|---:|")
    for name, (before, after) in cases.items():
        bench.build("--no-server", *before)
        report = json.loads((again := bench.build("--no-server", *after)).output)
        if redone := {unit["step"] for unit in report["steps"] if not unit["cached"]} & {"tokenize", "measure"}:
            sys.exit(f"changing {name} redid {' and '.join(redone)}")
        tokens = report["splits"]["train"]["tokens"]
        print(f"| {name} | {again.seconds:.1f} s | {again.seconds / cold:.2f} | {tokens:,} |", flush=True)


def memory(work: Path, count: int, workers: int) -> None:
    """Documents of eight words, of which the last fiftieth are near-copies."""
    distinct = count - count // 50
    (folder := work / "documents").mkdir()
    for start in range(0, count, 1_000_000):
        numbers = range(start, min(count, start + 1_000_000))
        texts = [" ".join(f"{word}{n % distinct}" for word in "abcdefgh") + "!" * (n >= distinct) for n in numbers]
        write(folder / f"{start:012}.jsonl", texts)
    recipe = {
        "name": "near",
        "tokenizer": "bytes",
        "near_dedupe": True,
        "sources": [{"name": "a", "path": str(folder)}],
    }
    (path := work / "near.json").write_text(json.dumps(recipe))
    options = ["--store", work / "near", "--no-server", "--json", "--workers", workers]
    built = measure([sys.executable, "-m", "tokenloom", "build", path, *options])
    if (found := json.loads(built.output)["sources"][0]["dropped"]["near_duplicate"]) != count - distinct:
        sys.exit(f"near_dedupe dropped {found:,} documents, not {count - distinct:,}")
    largest = f"the largest process has {built.largest / 1e6:,.0f} MB"
    print(f"\nnear_dedupe of {count:,} documents: {built.seconds:.0f} s; {largest}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.choosing", description=__doc__)
    parser.add_argument("small", type=Path, help="a corpus from benchmarks.corpus")
    parser.add_argument("large", type=Path, help="the same with more copies")
    parser.add_argument("--only", default="datatrove,changes,memory")
    parser.add_argument("--peers-python", default=".venv-peers/bin/python")
    parser.add_argument("--documents", type=int, default=10_000_000, help="for the memory case")
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="tokenloom-benchmark-") as folder:
        small, large = (
            Bench("", path.resolve(), Path(folder), arguments.workers) for path in (arguments.small, arguments.large)
        )
        if "datatrove" in arguments.only:
            against_datatrove(small, arguments.peers_python)
        if "changes" in arguments.only:
            changes(large)
        if "memory" in arguments.only:
            memory(Path(folder), arguments.documents, arguments.workers)


if __name__ == "__main__":
    main()
