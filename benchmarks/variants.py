"""Corpora derived from another: the same text in other shapes and sizes, each as <source>/<file>."""

import gzip
import shutil
from collections.abc import Callable, Iterator
from hashlib import sha256
from itertools import islice
from pathlib import Path

import orjson
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

TINY_DOCUMENTS = 5_000_000
TINY_BYTES = 100
TINY_PER_FILE = 250_000
TIMES = 10


def files(corpus: Path) -> list[Path]:
    return sorted(path for path in corpus.glob("*/*") if path.suffix in (".jsonl", ".parquet", ".gz"))


def _new_file(out: Path, source: str, name: str) -> Path:
    (out / source).mkdir(parents=True, exist_ok=True)
    return out / source / name


def one_file(corpus: Path, out: Path) -> None:
    with _new_file(out, "all", "all.jsonl").open("wb") as file:
        file.writelines(path.read_bytes() for path in files(corpus))


def parquet(corpus: Path, out: Path) -> None:
    options = pyarrow.json.ReadOptions(block_size=16 << 20)  # a block must hold the longest line
    table = pa.concat_tables(pyarrow.json.read_json(path, options) for path in files(corpus))
    pyarrow.parquet.write_table(table, _new_file(out, "all", "all.parquet"), compression="zstd")


def gzipped(corpus: Path, out: Path) -> None:
    for path in files(corpus):
        _new_file(out, path.parent.name, f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes(), 1))


def near_empty(corpus: Path, out: Path) -> None:
    for path in files(corpus):
        with path.open("rb") as file:
            _new_file(out, path.parent.name, "part.jsonl").write_bytes(b"".join(islice(file, 10)))


def _cuts(path: Path) -> Iterator[bytes]:
    for line in path.read_bytes().splitlines():
        data = orjson.loads(line)["text"].encode()
        for start in range(0, len(data) - TINY_BYTES + 1, TINY_BYTES):
            text = data[start : start + TINY_BYTES].decode(errors="ignore")  # a cut may split a character
            if not text.isspace():
                yield b'{"text":%b}\n' % orjson.dumps(text)


def tiny_documents(corpus: Path, out: Path) -> None:
    in_turns = sorted(files(corpus), key=lambda path: path.name)  # so that every source contributes
    rows = islice((row for path in in_turns for row in _cuts(path)), TINY_DOCUMENTS)
    for part, data in enumerate(iter(lambda: b"".join(islice(rows, TINY_PER_FILE)), b"")):
        _new_file(out, "all", f"part-{part:04}.jsonl").write_bytes(data)


def ten_times(corpus: Path, out: Path) -> None:
    """Pieces are cached by content, so each copy puts its digit at the start of every document."""
    for path in files(corpus):
        data = path.read_bytes()
        opening = b'"text":"' if b'"text":"' in data else b'"text": "'  # quotes within a text are escaped
        parts = data.split(opening)
        if len(parts) - 1 != data.count(b"\n"):
            raise SystemExit(f"{path} does not have one text on each line: make it with python -m benchmarks.corpus")
        for copy in range(TIMES):
            target = _new_file(out, path.parent.name, f"{copy}-{path.name}")
            target.write_bytes((opening + b"%d" % copy).join(parts))


MAKERS: dict[str, Callable[[Path, Path], None]] = {  # by the case that needs it
    "one-file": one_file,
    "parquet": parquet,
    "gzip": gzipped,
    "near-empty": near_empty,
    "tiny-documents": tiny_documents,
    "ten-times": ten_times,
}


def variant(case: str, corpus: Path, scratch: Path) -> Path:
    """The case's input, made unless it is there. A changed corpus, or a making cut short, is never reused."""
    stamp = repr([(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files(corpus)])
    out = scratch / f"{case}-{sha256(stamp.encode()).hexdigest()[:8]}"
    if not out.exists():
        partial = out.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        MAKERS[case](corpus, partial)
        partial.rename(out)
    return out
