"""Tokens a second for shuffled batches of 64 x 1024 from a warm local store, on one core.

Readers take turns, and each is given its best round by CPU time, so that other work on the machine matters little.
"""

import argparse
import importlib.metadata
import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch

import tokenloom
from benchmarks.quiet import QUIET
from tokenloom.loader import Loader, Mixture

ROWS, LENGTH, PARTS, SHARDS = 64, 1024, 8, 40
ROUND_SECONDS = 0.1
BASELINE = "the plain loop"
Batches = Iterator[Any]


def build(
    folder: Path, name: str, tokens: int, document_tokens: int, sources: int = 1, shards: int = 1
) -> tokenloom.Split:
    """A training split of random letters, in about so many shards."""
    from tokenloom.flows import build_without_server

    generator = np.random.default_rng(list(name.encode()))
    paths = [folder / f"{name}-{number}.jsonl" for number in range(sources)]
    for path in paths:
        lengths = generator.geometric(1 / document_tokens, tokens // document_tokens // sources)
        texts = (generator.integers(97, 123, length, np.uint8).tobytes().decode() for length in lengths)
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    listed = [{"name": f"s{number}", "path": path} for number, path in enumerate(paths)]
    sizes = {"shard_tokens": tokens // shards} if shards > 1 else {}
    recipe = tokenloom.Recipe(name=name, tokenizer="bytes", sources=listed, **sizes)
    build_without_server(recipe, str(folder / "store"), workers=1)
    return tokenloom.load(name, store=str(folder / "store")).train


def mixed(parts: list[tokenloom.Split]) -> Loader:
    named = {str(number): part for number, part in enumerate(parts)}
    return Loader(Mixture(named, {name: 1 + int(name) for name in named}), LENGTH, ROWS)


def seek_seconds(parts: list[tokenloom.Split], step: int) -> float:
    """A new loader's first batch, so that nothing is planned yet."""
    loader, started = mixed(parts), time.process_time()
    loader.batch_at(step)
    return time.process_time() - started


def to_gpu(split: tokenloom.Split) -> None:
    """By wall time, up to the last batch's arrival. Then the longest `next`, while the device has seconds of work."""
    for options in ({}, {"documents": True}):
        batches, speeds = iter(Loader(split, LENGTH, ROWS, device="cuda", **options)), []
        for _ in range(5):
            started = time.perf_counter()
            for _ in range(4096):
                next(batches)
            torch.cuda.synchronize()
            speeds.append(4096 * ROWS * LENGTH / (time.perf_counter() - started))
        matrix, waits = torch.randn(16384, 16384, device="cuda"), []
        for _ in range(10):
            matrix @ matrix
        for _ in range(300):
            started = time.perf_counter()
            next(batches)
            waits.append(time.perf_counter() - started)
        busy = not torch.cuda.current_stream().query()
        torch.cuda.synchronize()
        print(f"\nTo {torch.cuda.get_device_name()} {options}: {np.median(speeds) / 1e6:,.0f}M tokens/s.", end=" ")
        print(f"The longest of 300 next() took {max(waits) * 1e3:.1f} ms; the device was still busy after them: {busy}")


def draws(count: int) -> Iterator[np.ndarray]:
    return itertools.cycle(np.random.default_rng(0).permutation(count)[: count // ROWS * ROWS].reshape(-1, ROWS))


def inputs_and_labels(block: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """What the loops and the peers make of their rows. Only the labels are copied, since a loss needs them flat."""
    return block[:, :-1], block[:, 1:].contiguous()


def row_by_row(ids: np.ndarray) -> Batches:
    """The loop that a user would write: slice each row, stack them, and widen once."""
    for numbers in draws((len(ids) - 1) // LENGTH):
        rows = [ids[n * LENGTH : (n + 1) * LENGTH + 1] for n in numbers.tolist()]
        yield inputs_and_labels(torch.from_numpy(np.stack(rows).astype(np.int64)))


def bare_gather(path: Path) -> Batches:
    ids = np.asarray(np.memmap(path, "<u2", "r"))
    windows = np.lib.stride_tricks.sliding_window_view(ids, LENGTH + 1)[::LENGTH]
    for numbers in draws(len(windows)):
        yield windows[numbers].astype(np.int64)


def datatrove(path: Path) -> Batches:
    from datatrove.utils.dataset import DatatroveFileDataset

    rows = DatatroveFileDataset(str(path), LENGTH, token_size=2)
    for numbers in draws(len(rows)):
        yield inputs_and_labels(torch.stack([rows[number]["input_ids"] for number in numbers.tolist()]))


def litdata(path: Path) -> Batches:
    from litdata.streaming import Cache, StreamingDataset, TokensLoader

    folder, ids = path.parent / "litdata", np.fromfile(path, "<u2")
    folder.mkdir()
    cache = Cache(str(folder), chunk_bytes="64MB", item_loader=TokensLoader())
    for number, part in enumerate(np.array_split(ids, 64)):
        cache[number] = part
    cache.done()
    cache.merge()
    dataset = StreamingDataset(str(folder), item_loader=TokensLoader(LENGTH + 1), shuffle=True)
    rows = (row for _ in itertools.count() for row in dataset)
    while True:
        block = np.stack(list(itertools.islice(rows, ROWS)))
        yield inputs_and_labels(torch.from_numpy(block.astype(np.int64)))


def rate(batches: Batches) -> float:
    count, started = 0, time.process_time()
    while (seconds := time.process_time() - started) < ROUND_SECONDS:
        for _ in range(256):  # as many as the loader plans at once
            next(batches)
        count += 256
    return count * ROWS * LENGTH / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=40_000_000)
    parser.add_argument("--document-tokens", type=int, default=1000, help="the mean; 1,000 is near web text's")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name, redirect_stdout(sys.stderr):
        os.environ.update(QUIET, TOKENLOOM_CACHE=f"{name}/cache", PREFECT_HOME=f"{name}/prefect")
        split = build(Path(name), "whole", args.tokens, args.document_tokens, PARTS)
        sharded = build(Path(name), "sharded", args.tokens, args.document_tokens, shards=SHARDS)
        parts = [build(Path(name), f"part{n}", args.tokens // PARTS, args.document_tokens) for n in range(PARTS)]
        path = Path(name) / "ids.ds"
        split.tokens().tofile(path)
        mapped = np.memmap(path, "<u2", "r")
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        readers = {
            BASELINE: row_by_row(mapped),
            "the loop, on np.asarray(memmap)": row_by_row(np.asarray(mapped)),  # a memmap's own slices are slow
            "bare gather, one array": bare_gather(path),
            "Loader": iter(Loader(split, LENGTH, ROWS)),
            f"Loader, {SHARDS} shards": iter(Loader(sharded, LENGTH, ROWS)),
            "Loader, shifted": iter(Loader(split, LENGTH, ROWS, labels="shifted")),
            "Loader, documents": iter(Loader(split, LENGTH, ROWS, documents=True)),
            "Loader, packed": iter(Loader(split, LENGTH, ROWS, windows="packed")),
            f"a mixture of {PARTS} splits": iter(mixed(parts)),
            f"a mixture of {PARTS} sources of one split": iter(mixed([split.source(f"s{n}") for n in range(PARTS)])),
        }
        for peer in (litdata, datatrove):
            try:
                readers[f"{peer.__name__} {importlib.metadata.version(peer.__name__)}"] = peer(path)
            except importlib.metadata.PackageNotFoundError:
                print(f"{peer.__name__} is not installed, so it is left out")
        rounds = [{reader: rate(batches) for reader, batches in readers.items()} for _ in range(args.rounds)]
        best = {reader: max(rates[reader] for rates in rounds) for reader in readers}
        with redirect_stdout(sys.__stdout__):
            print("| Reader | M tokens/s | Against the loop | Against the Loader |\n|---|---:|---:|---:|")
            for reader, speed in best.items():
                print(
                    f"| {reader} | {speed / 1e6:,.0f} | {speed / best[BASELINE]:.2f}x | {speed / best['Loader']:.2f}x |"
                )
            near, far = np.min([[seek_seconds(parts, step) for step in (0, 10**9)] for _ in range(args.rounds)], axis=0)
            print(f"\nA mixture's batch_at(10**9) takes {far * 1e3:.2f} ms, {far / near:.2f}x its batch_at(0).")
            if torch.cuda.is_available():
                to_gpu(split)


if __name__ == "__main__":
    main()
