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
from tokenloom.loader import Loader

ROWS, LENGTH = 64, 1024
ROUND_SECONDS = 0.1
BASELINE = "row-by-row memmap loop"
Batches = Iterator[Any]


def build(folder: Path, tokens: int, document_tokens: int) -> tokenloom.Split:
    from tokenloom.flows import build_without_server

    generator = np.random.default_rng(0)
    with open(folder / "texts.jsonl", "w") as texts:
        for length in generator.geometric(1 / document_tokens, tokens // document_tokens):
            print(json.dumps({"text": generator.integers(97, 123, length, np.uint8).tobytes().decode()}), file=texts)
    recipe = tokenloom.Recipe(name="bench", tokenizer="bytes", sources=[{"name": "texts", "path": texts.name}])
    build_without_server(recipe, store=str(folder / "store"), workers=1)
    return tokenloom.load("bench", store=str(folder / "store")).train


def draws(count: int) -> Iterator[np.ndarray]:
    return itertools.cycle(np.random.default_rng(0).permutation(count)[: count // ROWS * ROWS].reshape(-1, ROWS))


def row_by_row(path: Path) -> Batches:
    ids = np.memmap(path, "<u2", "r")
    for numbers in draws((len(ids) - 1) // LENGTH):
        rows = [ids[n * LENGTH : (n + 1) * LENGTH + 1].astype(np.int64) for n in numbers.tolist()]
        block = torch.from_numpy(np.stack(rows))
        yield block[:, :-1].contiguous(), block[:, 1:].contiguous()


def bare_gather(path: Path) -> Batches:
    ids = np.asarray(np.memmap(path, "<u2", "r"))
    windows = np.lib.stride_tricks.sliding_window_view(ids, LENGTH + 1)[::LENGTH]
    for numbers in draws(len(windows)):
        yield windows[numbers].astype(np.int64)


def datatrove(path: Path) -> Batches:
    from datatrove.utils.dataset import DatatroveFileDataset

    rows = DatatroveFileDataset(str(path), LENGTH, token_size=2)
    for numbers in draws(len(rows)):
        block = torch.stack([rows[number]["input_ids"] for number in numbers.tolist()])
        yield block[:, :-1].contiguous(), block[:, 1:].contiguous()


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
        block = torch.from_numpy(np.stack(list(itertools.islice(rows, ROWS))).astype(np.int64))
        yield block[:, :-1].contiguous(), block[:, 1:].contiguous()


def rate(batches: Batches) -> float:
    count, started = 0, time.process_time()
    while (seconds := time.process_time() - started) < ROUND_SECONDS:
        for _ in range(32):
            next(batches)
        count += 32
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
        split, path = build(Path(name), args.tokens, args.document_tokens), Path(name) / "ids.ds"
        split.tokens().tofile(path)
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        readers = {
            BASELINE: row_by_row(path),
            "bare gather, one array": bare_gather(path),
            "Loader": iter(Loader(split, LENGTH, ROWS)),
            "Loader, shifted": iter(Loader(split, LENGTH, ROWS, labels="shifted")),
            "Loader, documents": iter(Loader(split, LENGTH, ROWS, documents=True)),
        }
        for peer in (litdata, datatrove):
            try:
                readers[f"{peer.__name__} {importlib.metadata.version(peer.__name__)}"] = peer(path)
            except importlib.metadata.PackageNotFoundError:
                print(f"{peer.__name__} is not installed, so it is left out")
        rounds = [{reader: rate(batches) for reader, batches in readers.items()} for _ in range(args.rounds)]
    best = {reader: max(rates[reader] for rates in rounds) for reader in readers}
    print("| Reader | M tokens/s | Against the loop |\n|---|---|---|")
    for reader, speed in best.items():
        print(f"| {reader} | {speed / 1e6:,.0f} | {speed / best[BASELINE]:.2f}x |")


if __name__ == "__main__":
    main()
