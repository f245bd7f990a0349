"""Conversations and packed rows, beside datasets with transformers, TRL and OLMo-core."""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tokenloom
from benchmarks.bench import Bench, total
from benchmarks.choosing import texts_of
from benchmarks.measure import Measurement, measure
from benchmarks.quiet import QUIET
from tokenloom.loader.packing import pack

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROW = 2048


def peer(python: str, *arguments: object) -> Measurement:
    return measure([python, "-m", "benchmarks.chat_peer", *arguments], os.environ | QUIET)


def write_chats(corpus: Path, path: Path) -> None:
    """All of the corpus, as one to three exchanges of about 300 and 1,200 characters."""
    text, generator, at = "\n".join(texts_of(corpus)), random.Random(0), 0
    with path.open("w") as file:
        while at < len(text):
            messages = []
            for role, size in [("user", 300), ("assistant", 1200)] * generator.randint(1, 3):
                start, at = at, at + 20 + int(generator.expovariate(1 / size))
                messages.append({"role": role, "content": text[start:at].strip() or "Yes."})
            print(json.dumps({"messages": messages}), file=file)


def build(bench: Bench, python: str) -> np.ndarray:
    """It gives the conversations' lengths."""
    write_chats(bench.corpus, path := bench.work / "chats.jsonl")
    source = {"name": "chat", "path": str(path), "messages_field": "messages"}
    (recipe := bench.work / "chat.json").write_text(
        json.dumps({"name": "chat", "tokenizer": MODEL, "sources": [source]})
    )
    runs = []
    for _ in range(3):
        bench.reset()
        runs.append(
            bench.run(
                "tokenloom",
                "build",
                recipe,
                "--store",
                bench.store,
                "--json",
                "--no-server",
                "--workers",
                bench.workers,
            )
        )
    ours = sorted(runs, key=lambda run: run.seconds)[1]
    theirs = peer(python, "map", path, MODEL, bench.work / "datasets", bench.workers)
    if (
        abs((tokens := total(ours, "tokens")) / int(theirs.output) - 1) > 1e-4
    ):  # the libraries differ on rare characters
        sys.exit(f"the build made {tokens:,} tokens, and datasets.map {int(theirs.output):,}")
    print(
        f"A chat build of {tokens:,} tokens: {ours.seconds:.1f} s. datasets.map: {theirs.seconds / ours.seconds:.1f}x"
    )
    print(f"In CPU time: {ours.cpu:.1f} s. datasets.map: {theirs.cpu / ours.cpu:.1f}x")
    return tokenloom.load("chat", bench.store).train.documents()["length"].to_numpy().astype(np.uint32)


def fill(lengths: np.ndarray, work: Path, python: str) -> None:
    np.save(path := work / "fitting.npy", fitting := lengths[lengths <= ROW])
    rows = {"Tokenloom": pack(fitting, ROW, "split").counts["rows"]} | json.loads(
        peer(python, "rows", path, ROW).output
    )
    print(
        f"Fill of {len(fitting):,} documents:",
        ", ".join(f"{name} {fitting.sum() / ROW / n:.3%}" for name, n in rows.items()),
    )


def first_batch(work: Path, python: str, count: int) -> None:
    """Documents of 150 tokens on average, so that their store is only 3 GB."""
    lengths = np.minimum(np.random.default_rng(0).lognormal(4.5, 1, count) + 2, ROW).astype(np.uint32)
    with (work / "many.jsonl").open("w") as file:
        file.writelines(f'{{"text": "{"a" * (length - 1)}"}}\n' for length in lengths.tolist())
    recipe = {"name": "many", "tokenizer": "bytes", "holdout": 0, "sources": [{"name": "a", "path": file.name}]}
    (work / "many.json").write_text(json.dumps(recipe))
    measure([sys.executable, "-m", "tokenloom", "build", work / "many.json", "--store", work / "many", "--no-server"])
    ours = measure([sys.executable, "-m", "benchmarks.chat", "--first-batch-of", work / "many", "."])
    np.save(path := work / "lengths.npy", lengths)
    seconds, theirs = float(ours.output), float(peer(python, "olmo", path, ROW).output)
    print(
        f"The first packed batch of {count:,} documents: {seconds:.1f} s, in {ours.largest / 1e6:,.0f} MB with torch."
    )
    print(f"OLMo-core's packer alone: {theirs:.0f} s, which is {theirs / seconds:.0f}x")


def time_first_batch(store: Path) -> None:
    from tokenloom.loader import Loader

    started = time.perf_counter()
    next(iter(Loader(tokenloom.load("many", store).train, ROW, 8, windows="packed")))
    print(time.perf_counter() - started)
    time.sleep(0.3)  # for the last sample of its memory


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chat", description=__doc__)
    parser.add_argument("corpus", type=Path, help="a corpus from benchmarks.corpus")
    parser.add_argument("--only", default="build,first-batch")
    parser.add_argument("--documents", type=int, default=10_000_000)
    parser.add_argument("--peers-python", default=".venv-peers/bin/python")
    parser.add_argument("--first-batch-of", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.first_batch_of:
        return time_first_batch(arguments.first_batch_of)
    with tempfile.TemporaryDirectory(prefix="tokenloom-benchmark-") as folder:
        work, python = Path(folder), arguments.peers_python
        if "build" in arguments.only:
            fill(build(Bench("", arguments.corpus.resolve(), work, 2), python), work, python)
        if "first-batch" in arguments.only:
            first_batch(work, python, arguments.documents)
    return None


if __name__ == "__main__":
    main()
