"""Times `search` against decoding each document with the tokenizers library and looking in it, as whole commands.

The corpus is built with GPT-2's tokenizer on the first run, and kept in the work folder. For each exact phrase, both
must give the same count, and the same documents for the occurrences that are listed. A missed target exits with 1.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

import tokenizers

import tokenloom
from benchmarks.bench import Bench, gpt2_file
from benchmarks.measure import Measurement

TARGET = 10
LISTED = 1000
SENTENCE = "is free software; you can redistribute it"
# Each phrase, and whether the target holds for it. The last is in nearly every document, many times.
PHRASES = {SENTENCE: True, "операционной системы": True, "of the": True, "the": False}


def plain_loop(store: Path, phrase: str) -> dict[str, Any]:
    data = tokenloom.load("benchmark", store, check=False)
    decoder = tokenizers.Tokenizer.from_file(gpt2_file())
    decoder = decoder.compile() if hasattr(decoder, "compile") else decoder
    count, rows = 0, list[list[Any]]()
    for split in (data.train, data.validation):
        for document in split.documents().to_pylist():
            ids = split.tokens(document["start"], document["start"] + document["length"] - 1)
            text = decoder.decode(ids.tolist(), skip_special_tokens=False)
            at = text.find(phrase)
            while at >= 0:
                count += 1
                if count <= LISTED:
                    rows.append([split.name, document["file"], document["row"]])
                at = text.find(phrase, at + 1)
    return {"count": count, "rows": rows}


def searched(bench: Bench, runs: int, *words: str) -> Measurement:
    """The run of median length."""
    command = ["tokenloom", "search", "benchmark", *words, "--limit", LISTED, "--store", bench.store, "--json"]
    return sorted((bench.run(*command) for _ in range(runs)), key=lambda run: run.seconds)[runs // 2]


def report(name: str, ours: Measurement, plain: Measurement, target: int | None) -> bool:
    """Print a case, and say whether it missed its target."""
    ratio = plain.seconds / ours.seconds
    missed = ratio < (target or 0)
    print(
        f"{name}: {json.loads(ours.output)['count']:,} found in {ours.seconds:.2f} s ({ours.cpu:.2f} s of CPU, "
        f"peak RSS {ours.rss / 1e6:,.0f} MB); the plain loop {plain.seconds:.1f} s ({plain.cpu:.1f} s of CPU): "
        f"{ratio:.1f}x" + (f", target {target}x" if target else "") + " MISSED" * missed,
        flush=True,
    )
    return missed


def main(corpus: Path, work: Path, runs: int) -> int:
    work.mkdir(parents=True, exist_ok=True)
    bench = Bench("phrases", corpus, work, os.cpu_count() or 1)
    bench.build("--no-server")
    data = tokenloom.load("benchmark", bench.store)
    print(f"{data.train.num_tokens + data.validation.num_tokens:,} tokens, tokenizers {tokenizers.__version__}")
    missed = False
    for phrase, has_target in PHRASES.items():
        plain = bench.run("benchmarks.phrases", corpus, work, "--plain-loop", phrase)
        ours = searched(bench, runs, phrase)
        found = json.loads(ours.output)
        rows = [[match["split"], match["file"], match["row"]] for match in found["matches"]]
        if {"count": found["count"], "rows": rows} != json.loads(plain.output):
            sys.exit(f'search and the plain loop disagree on "{phrase}"')
        missed |= report(f'"{phrase}"', ours, plain, TARGET if has_target else None)
        # The plain loop normalises nothing, so it has less to do than this.
        report(f'"{phrase}" --ignore-case', searched(bench, runs, phrase, "--ignore-case"), plain, None)
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    return int(missed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.phrases", description=__doc__)
    parser.add_argument("corpus", type=Path, help="made by benchmarks.corpus; with --copies 10 it has 400M tokens")
    parser.add_argument("work", type=Path, help="a folder for the store")
    parser.add_argument("--runs", type=int, choices=range(1, 10), default=3, help="of search; the median is reported")
    parser.add_argument("--plain-loop", metavar="PHRASE", help="only run the plain loop, and print what it finds")
    options = parser.parse_args()
    if options.plain_loop:
        print(json.dumps(plain_loop(options.work / "store", options.plain_loop)))
    else:
        sys.exit(main(options.corpus.resolve(), options.work.resolve(), options.runs))
