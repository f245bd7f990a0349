"""From raw pages: speed against datatrove, memory, what a change costs, `like`, and the text against gold texts."""

import argparse
import gzip
import json
import os
import random
import re
import shutil
import sys
import tempfile
from collections import Counter
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any

import yaml
from resiliparse.extract.html2text import extract_plain_text
from w3lib.encoding import html_to_unicode

import tokenloom
from benchmarks.bench import Bench, gpt2_file
from benchmarks.crawl import pages_in
from benchmarks.measure import Measurement, measure
from benchmarks.quiet import QUIET
from benchmarks.variants import files
from tokenloom.curation import edits
from tokenloom.curation.extraction import extract

EDITS = ["web_lines", "repeated_lines", "emails", "ips"]
CLEANING = {"edit": EDITS, "language": "en", "quality": ["gopher", "repetition", "c4", "fineweb"]}


def build(bench: Bench, source: dict[str, Any], workers: int, *, cold: bool = True, **keys: Any) -> Measurement:
    if cold:
        shutil.rmtree(bench.store, ignore_errors=True)
    recipe = bench.work / "pages.json"
    recipe.write_text(
        json.dumps({"name": "pages", "tokenizer": "gpt2", "sources": [{"name": "crawl", **source}], **keys})
    )
    return bench.run(
        "tokenloom", "build", recipe, "--store", bench.store, "--json", "--no-server", "--workers", workers
    )


def speed(bench: Bench, arguments: argparse.Namespace) -> None:
    """With one worker, so that the process which extracts is a child whose CPU time is counted."""
    pages = sum(1 for _ in pages_in(bench.corpus))
    peer = [arguments.peers_python, "-m", "benchmarks.pages_peer", bench.corpus, gpt2_file(), bench.work / "peer", 200]
    theirs = float(measure(peer, os.environ | QUIET).output.split()[-1])
    print(f"datatrove: {theirs:.1f} pages a CPU second")
    for extractor in arguments.extractors.split(","):
        built = build(bench, {"path": str(bench.corpus), "extract": extractor, **CLEANING}, 1, near_dedupe=True)
        print(
            f"extract: {extractor}: {pages / built.cpu:.1f} pages a CPU second, {pages / built.cpu / theirs:.1f}x",
            flush=True,
        )


def memory(bench: Bench, arguments: argparse.Namespace) -> None:
    """A link to the crawl for each of ten files. Their pieces differ for the cache, since `where` names their paths."""
    peaks = []
    for count in (1, 10):
        folder = bench.work / f"crawl-{count}"
        folder.mkdir()
        for number in range(count):
            (folder / f"{number}.warc.gz").symlink_to(bench.corpus)
        source = {"path": str(folder), "where": "__path__ <> ''", **CLEANING}
        peaks.append(build(bench, source, 2, near_dedupe=True).rss)
    print(f"RSS: {peaks[0] / 1e6:.0f} MB, and {peaks[1] / peaks[0]:.2f}x that at ten times the crawl")


def like(bench: Bench, arguments: argparse.Namespace) -> None:
    """Each of the corpus's sources in turn gives 200 examples, which are then left out of a mix of them all."""
    rows = [
        {"text": json.loads(line)["text"], "kind": path.parent.name}
        for path in files(arguments.corpus)
        for line in path.read_bytes().splitlines()
    ]
    for kind in dict.fromkeys(row["kind"] for row in rows):
        chosen = set(random.Random(0).sample([n for n, row in enumerate(rows) if row["kind"] == kind], 200))
        for name, wanted in (("examples", True), ("mix", False)):
            lines = (json.dumps(row) + "\n" for n, row in enumerate(rows) if (n in chosen) == wanted)
            (bench.work / f"{name}.jsonl").write_text("".join(lines))
        source = {"path": "mix.jsonl", "scores": {"mine": {"like": "examples.jsonl"}}, "keep_fields": ["kind"]}
        source |= {"take": "best", "rank_by": "mine", "tokens": "1M"}
        first = build(bench, source, 2)
        documents = tokenloom.load("pages", store=bench.store).train.documents().to_pylist()
        share = sum(each["length"] for each in documents if each["kind"] == kind) / 1e6
        again = build(bench, source | {"rank_by": "mine * words", "quality": "mine > 0.1"}, 2, cold=False)
        made = {unit["step"] for unit in json.loads(again.output)["steps"] if not unit["cached"]}
        if redone := made & {"documents", "edit", "draw", "classifier", "measure", "tokenize"}:
            sys.exit(f"another threshold and rank_by redid {', '.join(redone)}")
        times = f"{first.seconds:.1f} s, and {again.seconds:.1f} s for a change"
        print(f"like {kind}: {share:.1%} of the best 1M tokens; {times}")


def f1(text: str, gold: str) -> float:
    found, wanted = (Counter(re.findall(r"\w+", each.lower())) for each in (text, gold))
    return 2 * (found & wanted).total() / max(1, found.total() + wanted.total())


def gold(bench: Bench, arguments: argparse.Namespace) -> None:
    golds = {each["url"]: each for each in map(json.loads, gzip.decompress(arguments.gold.read_bytes()).splitlines())}
    pages = {url: html_to_unicode("text/html", body)[1] for url, body in pages_in(bench.corpus) if url in golds}
    articles = [url for url in pages if golds[url]["kind"] == "article"]

    def score(texts: dict[str, str], urls: Any = pages) -> float:
        return mean(f1(texts[url], golds[url]["text"] or "") for url in urls)

    names = ("alt_texts", "comments", "post_meta")
    settings = [dict(zip(names, values, strict=True)) for values in product([False, True], repeat=len(names))]
    best = max(
        score(
            {
                url: extract_plain_text(html, main_content=True, list_bullets=False, **each)
                for url, html in pages.items()
            }
        )
        for each in settings
    )
    extracted = {url: extract(html, "main") for url, html in pages.items()}
    plain = edited = {url: each.text for url, each in extracted.items()}
    for name in EDITS:
        edited = {url: edits.BUILT_IN[name](text, extracted[url].code) for url, text in edited.items()}
    print(f"F1 with resiliparse's best settings: {best:.3f}")
    print(f"F1: {score(plain):.3f}, and {score(edited):.3f} after the edits")
    print(f"F1 of articles: {score(plain, articles):.3f}, and {score(edited, articles):.3f} after the edits")

    bench.run("tokenloom", "init", bench.corpus, "--output", bench.work / "drafted.yaml")
    [drafted] = yaml.safe_load((bench.work / "drafted.yaml").read_text())["sources"]
    build(bench, drafted, 2, dedupe=True, near_dedupe=True)
    data = tokenloom.load("pages", store=bench.store)
    kept = {url for split in (data.train, data.validation) for url in split.documents()["url"].to_pylist()}
    print(f"the drafted recipe keeps {len(kept.intersection(articles))} of {len(articles)} articles")


def main() -> None:
    cases = {each.__name__: each for each in (speed, memory, like, gold)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pages", description=__doc__)
    parser.add_argument("crawl", type=Path, help="a WARC file, such as benchmarks.crawl makes")
    parser.add_argument("--only", default="speed,memory", help=f"some of {', '.join(cases)}")
    parser.add_argument("--extractors", default="main,trafilatura", help="for speed")
    parser.add_argument("--corpus", type=Path, help="for like: one from benchmarks.corpus")
    parser.add_argument("--gold", type=Path, help="for gold: gzipped JSON Lines with each page's url, kind and text")
    parser.add_argument("--peers-python", default=".venv-peers/bin/python")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="tokenloom-benchmark-") as folder:
        bench = Bench("", arguments.crawl.resolve(), Path(folder), 2)
        for name in arguments.only.split(","):
            cases[name](bench, arguments)


if __name__ == "__main__":
    main()
