"""A cold `tokenloom build --no-server` against other projects' pipelines, as a Markdown table."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks.bench import Bench, gpt2_file, total
from benchmarks.measure import Measurement, measure
from benchmarks.peers_pipelines import PEERS
from benchmarks.quiet import QUIET


def run_peer(name: str, python: str, bench: Bench, tokenizer: str) -> tuple[Measurement, int, str]:
    """The measurement, the token count and the versions."""
    out = bench.work / name
    out.mkdir()
    # The peers' environment is installed without bytecode, which their first import must be free to write.
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    environment |= QUIET | {"HF_HUB_OFFLINE": "1", "TMPDIR": str(out), "HF_HOME": str(out / "hub")}
    bench.reset()
    os.sync()
    arguments = [name, bench.corpus, tokenizer, out, "--workers", bench.workers]
    result = measure([python, "-m", "benchmarks.peers_pipelines", *arguments], environment)
    record = json.loads((out / "result.json").read_text())
    shutil.rmtree(out)
    return result, record["tokens"], record["versions"]


def print_row(versions: str, result: Measurement, build: Measurement, tokens: int, settings: str) -> None:
    figures = f"{result.seconds:.2f} s | {result.seconds / build.seconds:.1f}x | {result.pss / 1e6:,.0f} MB"
    print(f"| {versions} | {figures} | {tokens:,} | {settings} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("corpus", type=Path, help="a corpus from benchmarks.corpus")
    parser.add_argument("--only", default=",".join(PEERS), help="the peers to run: %(default)s")
    parser.add_argument("--peers-python", default=".venv-peers/bin/python", help="their Python: %(default)s")
    parser.add_argument("--workers", type=int, default=2, help="worker processes, and cores, for each")
    arguments = parser.parse_args()
    names = arguments.only.split(",")
    if unknown := set(names) - set(PEERS):
        parser.error(f"there is no peer {', '.join(sorted(unknown))}; the peers are {', '.join(PEERS)}")
    if arguments.workers < 1:
        parser.error("--workers must be at least 1")
    if not any(arguments.corpus.glob("*/*.jsonl")):
        parser.error(f"{arguments.corpus} holds no <source>/*.jsonl: make it with python -m benchmarks.corpus")
    if not shutil.which(arguments.peers_python):
        parser.error(f"there is no {arguments.peers_python}: run make setup-peers, or name one with --peers-python")

    # Threads are left free, so it is the cores that are made equal.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.workers])
    tokenizer, differing = gpt2_file(), []
    with tempfile.TemporaryDirectory(prefix="tokenloom-") as work:
        bench = Bench("tokenloom", arguments.corpus.resolve(), Path(work), arguments.workers)
        build = sorted((bench.cold() for _ in range(3)), key=lambda run: run.seconds)[1]
        expected = total(build, "tokens")
        print(f"Workers and cores: {arguments.workers}.\n")
        print("| Pipeline | Time | / Tokenloom | PSS | Tokens | Settings |\n|---|---:|---:|---:|---:|---|")
        ours = ", ".join(f"{name} {version(name)}" for name in ("tokenloom", "tokenizers"))
        print_row(ours, build, build, expected, "build --no-server, the recipe's defaults; the median of three")
        for name in names:
            result, tokens, versions = run_peer(name, arguments.peers_python, bench, tokenizer)
            print_row(versions, result, build, tokens, PEERS[name].__doc__)
            if tokens != expected:
                differing.append(name)
    if differing:
        sys.exit(f"the token count of {', '.join(differing)} is not Tokenloom's, so the times do not compare")


if __name__ == "__main__":
    main()
