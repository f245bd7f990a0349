"""Builds against their baselines, on a small and a large corpus, as a Markdown table that grows row by row.

A case is a function from a Suite to its rows, and a line in CASES.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.bench import Bench, gpt2_file, total
from benchmarks.measure import Measurement
from benchmarks.variants import TIMES, variant

Command = Callable[[], Measurement]
Row = tuple[str, Measurement, str]  # the corpus, what was measured, and how that compares with its baseline


def typical(runs: Sequence[Measurement]) -> Measurement:
    """The median times and the highest peaks."""
    peaks = {kind: max(getattr(run, kind) for run in runs) for kind in ("rss", "pss", "largest")}
    times = {kind: median(getattr(run, kind) for run in runs) for kind in ("seconds", "cpu", "own_cpu")}
    return replace(runs[0], **times, **peaks)


class Comparison(NamedTuple):
    result: Measurement
    baseline: Measurement
    ratios: list[float]

    def __str__(self) -> str:
        spread = f" ({min(self.ratios):.2f} to {max(self.ratios):.2f})" if len(self.ratios) > 1 else ""
        return f"{median(self.ratios):.2f}x{spread}"


@dataclass
class Suite:
    small: Bench
    large: Bench
    scratch: Path
    runs: int

    def derived(self, case: str) -> Bench:
        return replace(self.large, title=case, corpus=variant(case, self.large.corpus, self.scratch))

    def repeated(self, command: Command) -> Measurement:
        return typical([command() for _ in range(self.runs)])

    def compared(self, command: Command, baseline: Command, start_ups: tuple[float, float] = (0, 0)) -> Comparison:
        """A machine's speed drifts, so each run stands between two of the baseline, and is divided by their mean."""
        results, baselines = [], [baseline()]
        for _ in range(self.runs):
            results.append(command())
            baselines.append(baseline())
        ratios = [
            (result.seconds - start_ups[0]) / ((before.seconds + after.seconds) / 2 - start_ups[1])
            for result, (before, after) in zip(results, pairwise(baselines), strict=True)
        ]
        return Comparison(typical(results), typical(baselines), ratios)


def same(what: str, found: int, expected: int) -> None:
    if found != expected:
        sys.exit(f"the build made {found:,} {what}, not {expected:,}, so it does not compare with its baseline")


def against_bare(suite: Suite, build: Command, bench: Bench) -> Row:
    found = suite.compared(build, bench.bare)
    same("tokens", tokens := total(found.result, "tokens"), int(found.baseline.output))
    return bench.title, found.result, f"{found} the bare loop's {found.baseline.seconds:.2f} s; {tokens:,} tokens"


def no_server(suite: Suite) -> Iterator[Row]:
    for bench in (suite.small, suite.large):
        yield against_bare(suite, bench.cold, bench)


def reshaped(suite: Suite, case: str) -> Iterator[Row]:
    yield against_bare(suite, suite.derived(case).cold, suite.large)


def default(suite: Suite) -> Iterator[Row]:
    bench = suite.large
    empty_flow = partial(bench.run, "benchmarks.empty_flow")
    suite.small.cold(server=True)  # makes Prefect's database
    runs = [(bench.cold(server=True), bench.cold(), empty_flow()) for _ in range(suite.runs)]
    served, plain, empty = map(typical, zip(*runs, strict=True))
    extra, allowed = served.seconds - plain.seconds, empty.seconds + 0.05 * served.seconds
    comparison = f"{extra:.1f} s more than no-server, which is {extra / allowed:.2f}x an empty flow's"
    yield "large", served, f"{comparison} {empty.seconds:.1f} s and 5% of the build"


def flow_share(suite: Suite) -> Iterator[Row]:
    start_up = suite.repeated(suite.derived("near-empty").cold)
    for bench in (suite.large, suite.derived("gzip")):
        found = suite.repeated(bench.cold)
        own, whole = found.own_cpu - start_up.own_cpu, found.cpu - start_up.cpu
        yield (
            bench.title,
            found,
            f"the flow's process took {own / whole:.1%} of {whole:.1f} CPU seconds, start-up aside",
        )


def first_start(suite: Suite) -> Iterator[Row]:
    def build() -> Measurement:
        shutil.rmtree(suite.large.prefect_home, ignore_errors=True)
        return suite.large.cold(server=True)

    yield against_bare(suite, build, suite.large)


def seed(suite: Suite) -> Iterator[Row]:
    found = suite.compared(partial(suite.large.build, "--no-server", "--set", "seed=1"), suite.large.cold)
    same("tokens", total(found.result, "tokens"), total(found.baseline, "tokens"))
    yield "large", found.result, f"{found} the cold build's {found.baseline.seconds:.2f} s"


def quick(suite: Suite) -> Iterator[Row]:
    bench = suite.large
    bench.cold()
    yield "large", suite.repeated(bench.build), "a repeat"
    yield "large", suite.repeated(partial(bench.run, "tokenloom", "ls", "--store", bench.store)), "ls"
    yield "none", suite.repeated(partial(bench.run, "tokenloom", "--help")), "--help"


def one_worker(suite: Suite) -> Iterator[Row]:
    empty = suite.derived("near-empty")
    start_ups = suite.repeated(replace(empty, workers=1).cold).seconds, suite.repeated(empty.cold).seconds
    found = suite.compared(replace(suite.large, workers=1).cold, suite.large.cold, start_ups)
    same("tokens", total(found.result, "tokens"), total(found.baseline, "tokens"))
    aside = f"start-ups of {start_ups[0]:.2f} and {start_ups[1]:.2f} s aside"
    yield "large", found.result, f"{found} the {found.baseline.seconds:.2f} s of {empty.workers} workers, {aside}"


def tiny_documents(suite: Suite) -> Iterator[Row]:
    bench = suite.derived("tiny-documents")
    yield against_bare(suite, bench.cold, bench)


def ten_times(suite: Suite) -> Iterator[Row]:
    result, baseline, _ = found = suite.compared(suite.derived("ten-times").cold, suite.large.cold)
    same("documents", total(result, "documents"), TIMES * total(baseline, "documents"))
    memory = f"{result.rss / baseline.rss:.2f}x its RSS, {result.pss / baseline.pss:.2f}x its PSS"
    yield "ten-times", result, f"{found} the large build's {baseline.seconds:.2f} s; {memory}"


CASES: dict[str, Callable[[Suite], Iterator[Row]]] = {
    "no-server": no_server,
    "one-file": partial(reshaped, case="one-file"),
    "parquet": partial(reshaped, case="parquet"),
    "gzip": partial(reshaped, case="gzip"),
    "flow-share": flow_share,
    "default": default,
    "first-start": first_start,
    "seed": seed,
    "quick": quick,
    "one-worker": one_worker,
    "tiny-documents": tiny_documents,
    "ten-times": ten_times,
}


def report(suite: Suite, names: list[str]) -> None:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("tokenizers", "prefect", "pyarrow"))
    print(f"Workers: {suite.large.workers}. Runs: {suite.runs}. {libraries}.\n")
    print("| Case | Corpus | Time | RSS | PSS | Comparison |\n|---|---|---:|---:|---:|---|", flush=True)
    for name in names:
        for corpus, result, comparison in CASES[name](suite):
            peaks = [f"{peak / 1e6:,.0f} MB" if peak else "too brief" for peak in (result.rss, result.pss)]
            print(f"| {' | '.join([name, corpus, f'{result.seconds:.2f} s', *peaks, comparison])} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.build", description=__doc__)
    parser.add_argument("small", type=Path, help="a corpus from benchmarks.corpus")
    parser.add_argument("large", type=Path, help="the same with more copies")
    parser.add_argument("--only", default=",".join(CASES), help="the cases to run: %(default)s")
    parser.add_argument("--runs", type=int, default=1, help="report the median time and highest peak of this many")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--scratch", type=Path, help="a folder that keeps derived inputs; by default a temporary one")
    arguments = parser.parse_args()
    chosen = set(arguments.only.split(","))
    if unknown := chosen - set(CASES):
        parser.error(f"there is no case {', '.join(sorted(unknown))}; the cases are {', '.join(CASES)}")
    if min(arguments.runs, arguments.workers) < 1:
        parser.error("--runs and --workers must be at least 1")
    corpora = {"small": arguments.small.resolve(), "large": arguments.large.resolve()}
    for corpus in corpora.values():
        if not any(corpus.glob("*/*.jsonl")):
            parser.error(f"{corpus} holds no <source>/*.jsonl: make it with python -m benchmarks.corpus")

    if arguments.scratch:
        arguments.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="tokenloom-benchmark-", dir=arguments.scratch) as folder:
        work = Path(folder).resolve()
        small, large = (Bench(*named, work, arguments.workers) for named in corpora.items())
        gpt2_file()  # so that no case pays for the download
        suite = Suite(small, large, (arguments.scratch or work).resolve(), arguments.runs)
        report(suite, [name for name in CASES if name in chosen])


if __name__ == "__main__":
    main()
