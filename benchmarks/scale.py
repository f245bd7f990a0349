"""What a build with both dedupes costs for each token, piece and document, for docs/benchmarks.md. Linux only.

Nothing here is wall time. The requests are counted on the tests' S3 server.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.measure import measure
from benchmarks.quiet import QUIET
from tests.servers.proxy import Proxy
from tests.servers.s3 import S3Server, credentials, find_weed
from tokenloom.storage.artifacts import Artifact, all_artifact_ids, manifest_path, read_manifest
from tokenloom.storage.store import Record, Store

PIECE_BYTES = (512 << 10, 64 << 10)
DOCUMENTS = 50_000_000
FILE_DOCUMENTS = 1_000_000


def alone(function: Callable[..., Record], *arguments: Any) -> Record:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def usage() -> Record:
    """This process's own, without its workers'."""
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return {"rss": int(peak) * 1024, "cpu": time.process_time()}


def flow(fields: Record, store: str, piece_bytes: int | None = None) -> Record:
    from tokenloom.flows import build_without_server
    from tokenloom.recipe.model import Recipe
    from tokenloom.sources import pieces

    pieces.PIECE_BYTES = piece_bytes or pieces.PIECE_BYTES
    report = build_without_server(Recipe(name="scale", **fields), store, workers=2)
    totals = {key: sum(split[key] for split in report["splits"].values()) for key in ("tokens", "documents")}
    steps = [unit["step"] for unit in report["steps"]]
    return usage() | totals | {"pieces": steps.count("tokenize"), "shards": steps.count("pack"), "units": len(steps)}


def artifacts(store: Store, step: str) -> list[Artifact]:
    found = (read_manifest(store, name) for name in all_artifact_ids(store) if name.startswith(f"{step}/"))
    return [artifact for artifact in found if artifact]


def stored(url: str) -> dict[str, int]:
    store, sizes = Store(url), {}
    for step in sorted({name.partition("/")[0] for name in all_artifact_ids(store)}):
        made = artifacts(store, step)
        sizes[f"{step} manifests"] = sum(len(store.files.read(manifest_path(each.id))) for each in made)
        if step in ("tokenize", "measure", "screen", "search", "holdout", "sketches", "mix"):
            files = [file for each in made for name, file in each.files.items() if name.endswith((".parquet", ".rows"))]
            sizes[f"{step} indexes"] = sum(file.size for file in files)
    return sizes


def on_s3(weed: str, fields: Record, scratch: Path) -> None:
    with S3Server(weed, scratch) as server, Proxy(server.port) as proxy:
        os.environ.update(credentials("writer"), AWS_ENDPOINT_URL=proxy.url, AWS_DEFAULT_REGION="us-east-1")
        bucket = server.new_bucket()
        url = f"s3://{bucket}"
        built = alone(flow, fields, url)
        requests = {verb: proxy.count(f"{verb} /{bucket}") for verb in ("GET", "HEAD", "PUT", "POST", "DELETE")}
        print(f"corpus on S3: {json.dumps(built)}\n  requests: {requests}")
        others = sum(requests.values())
        for step, suffix in (("tokenize", ".ids"), ("holdout", ".rows")):
            files = (file for each in artifacts(Store(url), step) for file in each.files.items())
            paths = {file.path for name, file in files if name.endswith(suffix)}
            others -= (ranges := sum(proxy.count(f"GET /{bucket}/{path} ") for path in paths))
            print(f"  reads of {step}'s {suffix} files: {ranges:,}, one for {built['tokens'] / ranges:,.0f} tokens")
        print(f"  other requests: {others:,}, {others / built['units']:.1f} for each task")
        for name, size in stored(url).items():
            each = f", {size / built['documents']:.1f} a document" if name.endswith("indexes") else ""
            print(f"  {name}: {size:,} bytes{each}", flush=True)


def slopes(title: str, unit: str, small: Record, large: Record) -> None:
    print(f"{title}, from {small[unit]:,} to {large[unit]:,} {unit}, for each one more:")
    for name in (name for name in small if name in ("rss", "cpu") or " " in name):
        slope = (large[name] - small[name]) / (large[unit] - small[unit])
        amount = f"{slope:.4g} {'s' if name == 'cpu' else 'bytes'}"
        print(f"  {name}: {amount} (in all {small[name]:,.0f} to {large[name]:,.0f})")
    sys.stdout.flush()


def by_piece(fields: Record, scratch: Path) -> None:
    stores = {size: str(scratch / f"pieces-{size}") for size in PIECE_BYTES}
    slopes("flow", "pieces", *(alone(flow, fields, url, size) | stored(url) for size, url in stores.items()))


def by_document(scratch: Path, count: int, workers: int) -> None:
    """Short documents, of which the last fiftieth are copies. The increment leaves out the half that `half` took."""
    distinct = count - count // 50
    (folder := scratch / "documents").mkdir()
    for start in range(0, count, FILE_DOCUMENTS):
        numbers = range(start, min(count, start + FILE_DOCUMENTS))
        (folder / f"{start:012}.jsonl").write_text("".join(f'{{"text": "{n % distinct:060}"}}\n' for n in numbers))
    source, tokens = {"name": "a", "path": str(folder)}, 61
    cases = {
        "plain": ({}, count),
        "dedupe": ({"dedupe": True}, distinct),
        "half": ({"sources": [source | {"tokens": count // 2 * tokens}]}, count // 2),
        "fresh_from": ({"fresh_from": ["half"]}, distinct - count // 2),
    }
    for name, (fields, expected) in cases.items():
        recipe = {"name": name, "tokenizer": "bytes", "holdout": 0, "sources": [source]} | fields
        (path := scratch / "recipe.json").write_text(json.dumps(recipe))
        options = ["--store", scratch / "documents-store", "--no-server", "--json", "--workers", workers]
        built = measure([sys.executable, "-m", "tokenloom", "build", path, *options])
        if (found := json.loads(built.output)["splits"]["train"]["documents"]) != expected:
            sys.exit(f"{name} kept {found:,} documents, not {expected:,}")
        print(f"{name}, of {count:,} documents: the largest process has {built.largest / 1e6:,.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder made by benchmarks.corpus")
    parser.add_argument("--only", choices=["s3", "pieces", "documents"])
    parser.add_argument("--documents", type=int, default=DOCUMENTS)
    parser.add_argument("--workers", type=int, default=2, help="for those documents")
    arguments = parser.parse_args()
    folders = sorted({path.parent for path in arguments.corpus.resolve().glob("*/*.jsonl")})
    if not folders:
        parser.error(f"{arguments.corpus} has no folders of .jsonl files: make it with benchmarks.corpus")
    os.environ.update(QUIET)
    sources = [{"name": each.name, "path": str(each / "*.jsonl")} for each in folders]
    fields = {"tokenizer": "gpt2", "sources": sources, "dedupe": True, "near_dedupe": True}
    with tempfile.TemporaryDirectory() as folder:
        if arguments.only in (None, "s3"):
            on_s3(find_weed() or sys.exit("SeaweedFS is not installed: put weed on PATH"), fields, Path(folder))
        if arguments.only in (None, "pieces"):
            by_piece(fields, Path(folder))
        if arguments.only in (None, "documents"):
            by_document(Path(folder), arguments.documents, arguments.workers)


if __name__ == "__main__":
    main()
