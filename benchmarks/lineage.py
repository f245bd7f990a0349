"""Times `explain`, `find`, `peek` and `diff` on 10M documents, and `ls` on 1,000 versions, as whole commands.

The data is made on the first run, and kept in the folder. Each answer is checked, and a missed target exits with 1.
"""

import argparse
import heapq
import json
import os
import random
import resource
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

import tokenloom
from benchmarks.measure import Measurement, measure
from tokenloom.storage.store import Store
from tokenloom.storage.versions import add_version, kept_versions

TOKENLOOM = [sys.executable, "-m", "tokenloom"]
FILES = 10
ROWS = 1_000_000  # in each file
VERSIONS = 1000
TARGET_BYTES = 1_000_000_000
PEEK_RATIO = 2  # to `find --text` in the same store, which has only that version
WORDS = [
    "the",
    "of",
    "and",
    "a",
    "loom",
    "thread",
    "weaves",
    "pattern",
    "#7",
    "1984",
    "it.",
    "shuttle",
    "...",
    "to",
    "warp",
]


def text_of(number: int) -> str:
    return f"Document {number} has a few words."


def build(folder: Path, store: Path, name: str, files: list[str], fraction: float, **keys: Any) -> None:
    sources = [{"name": "web", "path": files, **keys}]
    recipe = {"name": name, "tokenizer": "bytes", "holdout": {"fraction": fraction}, "sources": sources}
    (folder / "recipe.json").write_text(json.dumps(recipe))
    measure([*TOKENLOOM, "build", folder / "recipe.json", "--no-server", "--store", store])


def two_large_versions(folder: Path) -> Path:
    """The second drops a file, adds another, and holds out more."""
    store = folder / "store"
    if (built := len(kept_versions(Store.create(store)))) < 2:
        for part in range(FILES + 1):
            with (folder / f"{part:02}.jsonl").open("w") as file:
                file.writelines(f'{{"text":"{text_of(part * ROWS + row)}"}}\n' for row in range(ROWS))
    for first in range(built, 2):
        build(folder, store, "big", [f"{part:02}.jsonl" for part in range(first, first + FILES)], 0.01 * (first + 1))
    return store


def judged_version(folder: Path) -> Path:
    """Texts that differ in their signals, and have a kept field. Its rule drops one in 13, and so leaves 10M."""
    store, files = folder / "judged", [f"judged-{part:02}.jsonl" for part in range(FILES + 1)]
    if not kept_versions(Store.create(store)):
        draw = random.Random(0)
        for part, name in enumerate(files):
            with (folder / name).open("w") as file:
                for number in range(part * ROWS, (part + 1) * ROWS):
                    words = " ".join(draw.choices(WORDS, k=draw.randrange(1, 14)))
                    file.write(f'{{"text":"{number} {words}","votes":{draw.randrange(10**6)}}}\n')
        build(folder, store, "judged", files, 0.01, quality=["words >= 3"], keep_fields=["votes"])
    return store


def many_versions(folder: Path) -> Path:
    """Copies of one real version's record, which is all that `ls` reads."""
    store = Store.create(path := folder / "many")
    if not kept_versions(store):
        (folder / "small.jsonl").write_text(json.dumps({"text": text_of(0)}))
        build(folder, path, "small", ["small.jsonl"], 0)
    versions = kept_versions(store)
    for number in range(len(versions) + 1, VERSIONS + 1):
        add_version(store, replace(versions[0], number=number))
    return path


def is_true(document: dict[str, Any]) -> bool:
    text = text_of(int(Path(document["file"]).stem) * ROWS + document["row"])
    return (document["text"], document["text_from"]) == (text, "original file")


def is_found(answer: dict[str, Any]) -> bool:
    places = [(match["ref"], Path(match["file"]).name, match["row"]) for match in answer["matches"]]
    return places == [("big@v1", "07.jsonl", 654_321), ("big@v2", "07.jsonl", 654_321)]


def adds_up(answer: dict[str, Any]) -> bool:
    """A document leaves or joins a split with its file, or by moving to validation."""
    moved = [sum(row[kind]["documents"] for row in answer["sources"]) for kind in ("added", "removed")]
    return moved == [ROWS + answer["leaks"][0]["documents"]] * 2


def cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def peek_against_find(folder: Path, runs: int) -> bool:
    """Whether the target is missed. The commands take turns, so that a busy machine slows them alike."""
    store = judged_version(folder)
    with (folder / "judged-07.jsonl").open() as file:
        text = next(text for line in file if len((text := json.loads(line)["text"]).split()) >= 3)
    commands: dict[str, list[str]] = {
        "find --text": ["find", "--text", text],
        "peek, by one signal": ["peek", "judged", "--where", "words BETWEEN 6 AND 9", "--order-by", "words"],
        "peek, by three signals": [
            *("peek", "judged", "--where", "mean_word_length BETWEEN 3 AND 5"),
            *("--order-by", "abs(characters - 79.4), words DESC"),
        ],
        "peek, by a kept field": ["peek", "judged", "--where", "words > 9", "--order-by", "votes DESC"],
    }
    results: dict[str, list[Measurement]] = {name: [] for name in commands}
    for _ in range(runs):
        for name, words in commands.items():
            results[name].append(measure([*TOKENLOOM, *words, "--store", store, "--json"]))
    found, *peeked = (json.loads(each[0].output) for each in results.values())
    if len(found["matches"]) != 1 or list(map(_numbers_in, peeked)) != expected_peeks(folder, store):
        sys.exit("find or peek gave a wrong answer")

    seconds = {name: sorted(each.seconds for each in own)[runs // 2] for name, own in results.items()}
    missed = False
    for name, own in results.items():
        ratio, peak = seconds[name] / seconds["find --text"], max(each.rss for each in own)
        over = ratio > PEEK_RATIO or peak >= TARGET_BYTES
        missed |= over
        cpu = sorted(each.cpu for each in own)[runs // 2]
        print(
            f"judged, {name}: {seconds[name]:.2f} s ({cpu:.2f} s of CPU), {ratio:.2f} of find, target {PEEK_RATIO}, "
            f"peak RSS {peak / 1e6:,.0f} MB" + " MISSED" * over
        )
    return missed


def _numbers_in(peeked: dict[str, Any]) -> list[int]:
    return [int(each["stretches"][0]["text"].split()[0]) for each in peeked["documents"]]


def expected_peeks(folder: Path, store: Path) -> list[list[int]]:
    """The numbers of the documents that the peeks must give, from the files and in plain Python."""
    held_out = {int(text.split()[0]) for text in tokenloom.load("judged", store).validation.texts()}
    by_one: list[tuple[float, ...]] = []
    by_three: list[tuple[float, ...]] = []
    by_field: list[tuple[float, ...]] = []
    for path in sorted(folder.glob("judged-*.jsonl")):
        for row in map(orjson.loads, path.read_bytes().splitlines()):
            words = row["text"].split()
            if len(words) < 3 or (number := int(words[0])) in held_out:
                continue
            if 6 <= len(words) <= 9:
                by_one.append((len(words), number))
            if 3 <= sum(map(len, words)) / len(words) <= 5:
                by_three.append((abs(len(row["text"]) - 79.4), -len(words), number))
            if len(words) > 9:
                by_field.append((-row["votes"], number))
        by_one, by_three, by_field = (heapq.nsmallest(3, each) for each in (by_one, by_three, by_field))
    return [[int(each[-1]) for each in first] for first in (by_one, by_three, by_field)]


def main(folder: Path, runs: int) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    large, many = two_large_versions(folder), many_versions(folder)
    step = ["explain", "big", "--step", 1000, "--seq-len", 1024, "--batch-size", 8]
    cases: list[tuple[list[Any], Path, float | None, Callable[[Any], bool]]] = [
        (["explain", "big", "--token", 150_000_000], large, 1, is_true),
        (step, large, None, lambda found: all(is_true(d) for row in found["rows"] for d in row["documents"])),
        (["find", "--text", text_of(7_654_321)], large, 2, is_found),
        (["find", "--file", folder / "07.jsonl", "--row", 654_321], large, 2, is_found),
        (["diff", "big@v1", "big@v2"], large, 10, adds_up),
        (["ls"], many, 1, lambda found: len(found["versions"]) == VERSIONS),
    ]
    missed = False
    for words, store, target, is_right in cases:
        before = cpu_seconds()
        results = [measure([*TOKENLOOM, *words, "--store", store, "--json"]) for _ in range(runs)]
        cpu, name = (
            (cpu_seconds() - before) / runs,
            " ".join(w for w in map(str, words) if w[0] == "-" or w == words[0]),
        )
        if not is_right(json.loads(results[0].output)):
            sys.exit(f"{name} gave a wrong answer:\n{results[0].output[:2000]}")
        seconds, peak = sorted(result.seconds for result in results)[runs // 2], max(result.rss for result in results)
        over = seconds >= (target or float("inf")) or peak >= TARGET_BYTES
        missed |= over
        goal = f", target {target} s" if target else ""
        print(f"{name}: {seconds:.2f} s ({cpu:.2f} s of CPU){goal}, peak RSS {peak / 1e6:,.0f} MB" + " MISSED" * over)
    missed |= peek_against_find(folder, runs)
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    return int(missed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, choices=range(1, 10), default=3, help="the median is reported")
    options = parser.parse_args()
    sys.exit(main(options.folder.resolve(), options.runs))
