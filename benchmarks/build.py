"""Builds against the bare loop, on a small and a large corpus, as a Markdown table that grows row by row.

A case is a function from a Suite to its rows, and a line in CASES. Baselines are measured once, when first needed.
"""

import argparse
import itertools
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from statistics import median

from huggingface_hub import hf_hub_download

from benchmarks.measure import Measurement, measure
from benchmarks.quiet import QUIET
from benchmarks.variants import MAKERS, TIMES, files, variant


def total(build: Measurement, what: str) -> int:
    return sum(split[what] for split in json.loads(build.output)["splits"].values())


def gpt2_file() -> str:
    return hf_hub_download("openai-community/gpt2", "tokenizer.json")


@dataclass
class Bench:
    """One corpus, and the store that is built from it."""

    title: str
    corpus: Path
    work: Path
    workers: int
    runs: int = 1

    @property
    def home(self) -> Path:
        return self.work / self.title

    @property
    def store(self) -> Path:
        return self.home / "store"

    @property
    def prefect_home(self) -> Path:
        return self.work / "prefect"

    def run(self, *arguments: object) -> Measurement:
        environment = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT_")}
        environment |= QUIET | {"PREFECT_HOME": str(self.prefect_home), "TOKENLOOM_CACHE": str(self.home / "cache")}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has bytecode, but a checkout may not
        os.sync()  # or this case would pay for the last one's writes
        return measure([sys.executable, "-m", *arguments], environment)

    def typical(self, once: Callable[[], Measurement]) -> Measurement:
        """The median time and the highest peaks."""
        runs = [once() for _ in range(self.runs)]
        peaks = {kind: max(getattr(run, kind) for run in runs) for kind in ("rss", "pss")}
        return replace(runs[0], seconds=median(run.seconds for run in runs), **peaks)

    def warm(self) -> None:
        """Read the corpus into the page cache, so that no case pays for it."""
        for path in files(self.corpus):
            with path.open("rb") as file:
                while file.read(1 << 20):
                    pass

    def clear(self) -> None:
        shutil.rmtree(self.home, ignore_errors=True)

    def build(self, *options: str) -> Measurement:
        """Build with one source for each sub-folder of the corpus."""
        globs = {path.parent.name: str(path.parent / f"*{path.suffix}") for path in files(self.corpus)}
        sources = [{"name": name, "path": glob} for name, glob in globs.items()]
        self.home.mkdir(exist_ok=True)
        recipe = self.home / "recipe.json"
        recipe.write_text(json.dumps({"name": "benchmark", "tokenizer": "gpt2", "sources": sources}))
        options = ("--json", "--workers", str(self.workers), *options)
        return self.run("tokenloom", "build", recipe, "--store", self.store, *options)

    def cold_build(self, *options: str, first_start: bool = False) -> Measurement:
        def once() -> Measurement:
            self.clear()
            if first_start:
                shutil.rmtree(self.prefect_home, ignore_errors=True)
            self.warm()
            return self.build(*options)

        return self.typical(once)

    @cached_property
    def cold(self) -> Measurement:
        return self.cold_build("--no-server")

    @cached_property
    def bare(self) -> Measurement:
        def once() -> Measurement:
            self.warm()
            out = self.work / "bare"
            result = self.run("benchmarks.bare_loop", self.corpus, gpt2_file(), out, "--workers", self.workers)
            shutil.rmtree(out)
            return result

        return self.typical(once)

    def built(self) -> "Bench":
        """This bench, with a cold build in its store."""
        if not self.store.exists():
            self.cold = self.cold_build("--no-server")
        return self


@dataclass
class Suite:
    small: Bench
    large: Bench
    scratch: Path

    def __iter__(self) -> Iterator[Bench]:
        return iter((self.small, self.large))

    def derived(self, case: str) -> Bench:
        return replace(self.large, title=case, corpus=variant(case, self.large.corpus, self.scratch))


Row = tuple[Bench, Measurement, str]  # the string compares the measurement with its baseline


def same(what: str, found: int, expected: int) -> None:
    if found != expected:
        sys.exit(f"the build made {found:,} {what}, not {expected:,}, so it does not compare with its baseline")


def against_bare(build: Measurement, bench: Bench) -> str:
    same("tokens", total(build, "tokens"), int(bench.bare.output))
    return f"{build.seconds / bench.bare.seconds:.2f}x the bare loop ({bench.bare.seconds:.2f} s)"


def memory(result: Measurement, baseline: Measurement) -> str:
    if not baseline.pss:
        return "unsampled memory"
    return f"{result.rss / baseline.rss:.2f}x the RSS and {result.pss / baseline.pss:.2f}x the PSS"


def on_both(suite: Suite, build: Callable[[Bench], Measurement]) -> Iterator[Row]:
    small = build(suite.small)
    yield suite.small, small, against_bare(small, suite.small)
    large = build(suite.large)
    yield suite.large, large, f"{against_bare(large, suite.large)}; {memory(large, small)} of the small"


def bare_loop(suite: Suite) -> Iterator[Row]:
    for bench in suite:
        size = sum(path.stat().st_size for path in files(bench.corpus))
        yield bench, bench.bare, f"{size / 1e6:,.0f} MB, {int(bench.bare.output) / 1e6:,.1f}M tokens"


def no_server(suite: Suite) -> Iterator[Row]:
    return on_both(suite, lambda bench: bench.cold)


def first_start(suite: Suite) -> Iterator[Row]:
    return on_both(suite, lambda bench: bench.cold_build(first_start=True))


def default(suite: Suite) -> Iterator[Row]:
    if not suite.small.prefect_home.joinpath("prefect.db").exists():
        suite.derived("one-worker").build()
    return on_both(suite, Bench.cold_build)


def repeat(suite: Suite) -> Iterator[Row]:
    bench = suite.large.built()
    yield bench, bench.typical(bench.build), ""


def ls(suite: Suite) -> Iterator[Row]:
    bench = suite.large.built()
    yield bench, bench.typical(lambda: bench.run("tokenloom", "ls", "--store", bench.store)), ""


def help_page(suite: Suite) -> Iterator[Row]:
    bench = replace(suite.small, title="none")
    yield bench, bench.typical(lambda: bench.run("tokenloom", "--help")), ""


def seed(suite: Suite) -> Iterator[Row]:
    bench, seeds = suite.large.built(), itertools.count(1)
    result = bench.typical(lambda: bench.build("--no-server", "--set", f"seed={next(seeds)}"))
    same("tokens", total(result, "tokens"), total(bench.cold, "tokens"))
    yield bench, result, f"{result.seconds / bench.cold.seconds:.2f} of the cold build ({bench.cold.seconds:.2f} s)"


def reshaped(suite: Suite, case: str) -> Iterator[Row]:
    bench = suite.derived(case)
    yield suite.large, bench.cold, against_bare(bench.cold, suite.large)
    bench.clear()


def one_worker(suite: Suite) -> Iterator[Row]:
    many, empty = suite.large, suite.derived("one-worker")
    one = replace(many, title="alone", workers=1)
    same("tokens", total(one.cold, "tokens"), total(many.cold, "tokens"))
    starts = replace(empty, workers=1).cold.seconds, empty.cold.seconds
    ratio = (one.cold.seconds - starts[0]) / (many.cold.seconds - starts[1])
    sums = f"({one.cold.seconds:.2f} - {starts[0]:.2f}) / ({many.cold.seconds:.2f} - {starts[1]:.2f})"
    yield many, one.cold, f"{many.workers} workers are {ratio:.2f}x as fast, start-up aside: {sums}"
    one.clear()


def tiny_documents(suite: Suite) -> Iterator[Row]:
    bench = suite.derived("tiny-documents")
    yield bench, bench.cold, f"{against_bare(bench.cold, bench)}; {total(bench.cold, 'documents'):,} documents"
    bench.clear()


def ten_times(suite: Suite) -> Iterator[Row]:
    bench, baseline = suite.derived("ten-times"), suite.large.cold
    same("documents", total(bench.cold, "documents"), TIMES * total(baseline, "documents"))
    time = f"{bench.cold.seconds / baseline.seconds:.2f}x the time"
    yield bench, bench.cold, f"{time}, {memory(bench.cold, baseline)} of the large ({baseline.seconds:.2f} s)"
    bench.clear()


CASES: dict[str, Callable[[Suite], Iterator[Row]]] = {
    "bare": bare_loop,
    "no-server": no_server,
    "repeat": repeat,
    "ls": ls,
    "help": help_page,
    "seed": seed,
    "one-file": lambda suite: reshaped(suite, "one-file"),
    "parquet": lambda suite: reshaped(suite, "parquet"),
    "first-start": first_start,
    "default": default,
    "one-worker": one_worker,
    "tiny-documents": tiny_documents,
    "ten-times": ten_times,  # last, because it empties the page cache
}


def report(suite: Suite, names: list[str]) -> None:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("tokenizers", "prefect", "pyarrow"))
    print(f"Workers: {suite.large.workers}. Runs: {suite.large.runs}. {libraries}.\n")
    print("| Case | Corpus | Time | RSS | PSS | Comparison |\n|---|---|---:|---:|---:|---|", flush=True)
    for name in names:
        for bench, result, comparison in CASES[name](suite):
            peaks = [f"{peak / 1e6:,.0f} MB" if peak else "too brief" for peak in (result.rss, result.pss)]
            print(f"| {' | '.join([name, bench.title, f'{result.seconds:.2f} s', *peaks, comparison])} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.build", description=__doc__)
    parser.add_argument("small", type=Path, help="a corpus from benchmarks.corpus")
    parser.add_argument("large", type=Path, help="the same with more copies")
    parser.add_argument("--only", default=",".join(CASES), help="the cases to run: %(default)s")
    parser.add_argument("--runs", type=int, default=1, help="report the median time and highest peak of this many")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--scratch", type=Path, help="a folder that keeps derived inputs; by default a temporary one")
    parser.add_argument("--prepare", action="store_true", help="make the derived inputs in --scratch, and stop")
    arguments = parser.parse_args()
    chosen = set(arguments.only.split(","))
    if unknown := chosen - set(CASES):
        parser.error(f"there is no case {', '.join(sorted(unknown))}; the cases are {', '.join(CASES)}")
    if min(arguments.runs, arguments.workers) < 1:
        parser.error("--runs and --workers must be at least 1")
    if arguments.prepare and not arguments.scratch:
        parser.error("--prepare needs --scratch, the folder that keeps what it makes")
    corpora = {"small": arguments.small.resolve(), "large": arguments.large.resolve()}
    for corpus in corpora.values():
        if not any(corpus.glob("*/*.jsonl")):
            parser.error(f"{corpus} holds no <source>/*.jsonl: make it with python -m benchmarks.corpus")

    if arguments.scratch:
        arguments.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="tokenloom-benchmark-", dir=arguments.scratch) as folder:
        work = Path(folder).resolve()
        scratch = (arguments.scratch or work).resolve()
        if arguments.prepare:
            for name in (name for name in MAKERS if name in chosen):
                print(variant(name, corpora["large"], scratch), flush=True)
            return
        small, large = (Bench(*named, work, arguments.workers, arguments.runs) for named in corpora.items())
        gpt2_file()  # so that no case pays for the download
        report(Suite(small, large, scratch), [name for name in CASES if name in chosen])


if __name__ == "__main__":
    main()
