"""Whole cold builds beside transformers, against the same builds on the fast path, in turn.

Run it with the Python that has tokenizers 1.0. It stops if the two environments build different data.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks.bench import Bench
from benchmarks.measure import Measurement, measure
from benchmarks.quiet import QUIET

TOKENIZERS = {"GPT-2": "gpt2", "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct"}


@dataclass(frozen=True)
class Environment(Bench):
    """A corpus, and the Python that builds it."""

    python: str
    library: str  # how the tokenizer's library must begin in what it builds

    def run(self, *arguments: object) -> Measurement:
        environment = os.environ | QUIET | {"TOKENLOOM_CACHE": str(self.store / "cache")}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has bytecode, but a checkout may not
        os.sync()  # or this command would pay for the last one's writes
        return measure([self.python, "-m", *arguments], environment)

    def cold_with(self, tokenizer: str) -> Measurement:
        self.reset()
        built = self.build("--no-server", "--set", f"tokenizer={tokenizer}")
        library = json.loads(built.output)["tokenizer"]["library"]
        if not library.startswith(self.library):
            sys.exit(f"{self.python} built with {library}, and not with {self.library}")
        return built


def ratio(beside: list[Measurement], fast: list[Measurement], cost: Callable[[Measurement], float]) -> str:
    """A machine's speed drifts, so each run is divided by the mean of the two fast ones around it."""
    means = [(cost(before) + cost(after)) / 2 for before, after in pairwise(fast)]
    ratios = [cost(run) / mean for run, mean in zip(beside, means, strict=True)]
    return f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def summary(runs: list[Measurement]) -> str:
    seconds = median(run.seconds for run in runs)
    cpu = median(run.cpu for run in runs)
    return f"{seconds:.1f} s, {cpu:.1f} CPU s, {max(run.pss for run in runs) / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.engines", description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with a sub-folder of .jsonl files for each source")
    parser.add_argument("--beside", default=".venv-peers/bin/python", help="a Python with transformers and Tokenloom")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    print("| Tokenizer | Fast path | Beside transformers | Time | CPU time |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as work:
        shared = (arguments.corpus.resolve(), Path(work), arguments.workers)
        fast = Environment("fast", *shared, sys.executable, "tokenizers 1.x")
        beside = Environment("beside", *shared, arguments.beside, "tokenizers 0.x")
        for title, tokenizer in TOKENIZERS.items():
            fast_runs = [fast.cold_with(tokenizer)]
            beside_runs = []
            for _ in range(arguments.runs):
                beside_runs.append(beside.cold_with(tokenizer))
                fast_runs.append(fast.cold_with(tokenizer))
            if len({json.loads(run.output)["fingerprint"] for run in fast_runs + beside_runs}) > 1:
                sys.exit(f"with {title}, the builds' fingerprints differ")
            time = ratio(beside_runs, fast_runs, lambda run: run.seconds)
            cpu = ratio(beside_runs, fast_runs, lambda run: run.cpu)
            print(f"| {title} | {summary(fast_runs)} | {summary(beside_runs)} | {time} | {cpu} |", flush=True)


if __name__ == "__main__":
    main()
