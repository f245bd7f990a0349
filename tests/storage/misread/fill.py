"""Makes `filled.tar.xz`: inputs, the store that commit ba33426 filled from them, and what each build gave.

Only that commit's misreadings are of use, so run it as `PYTHONPATH=CHECKOUT_OF_ba33426 python fill.py`.
"""

import io
import json
import lzma
import shutil
import tarfile
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import fsspec
import pyarrow.parquet as pq

from tests.project import Project, jsonl_bytes
from tests.reference import texts
from tests.sources.forms import csv_bytes, parquet_bytes, records, tar_bytes
from tokenloom.errors import SourceError

ARCHIVE = Path(__file__).with_name("filled.tar.xz")
REMOTE = "memory://misread/"
ROWS = [f"row {number}" for number in range(120)]
SKIP = {"on_bad_row": "skip"}
SOURCES = {
    "damaged-group": {"path": "damaged.parquet", "skip_docs": 10},
    "open-quote": {"path": ["open.csv", "plain.jsonl"], "skip_docs": 2},
    "array-lines": {"path": "arrays.jsonl", "format": "jsonl"},
    "pointer": {"path": "pointer.txt"},
    "tar-as-text": {"path": "subset_data.xz", "format": "text"},
    "long-in-template": {"path": "long.jsonl", "template": "{n}"},
    "long-in-transform": {"path": "long.jsonl", "transform": "misread_rows:digits"},
    "long-in-archive": {"path": "long.tar", "template": "{n}"},
    "nan-in-template": {"path": "nan.jsonl", "template": "{text}!"},
    "nan": {"path": "nan.jsonl"},
    "nan-joined": {"path": "nan.jsonl", "join_rows": 2},
    "list-item": {"path": "items.jsonl", "text_field": "items.0"},
    "no-model": {"path": "plain.csv", "transform": "misread_rows:clean"},
    "no-model-skipped": {"path": "plain.csv", "transform": "misread_rows:clean"} | SKIP,
    "no-model-joined": {"path": "plain.csv", "transform": "misread_rows:clean", "join_rows": 2} | SKIP,
    "jsonl": {"path": "plain.jsonl", "skip_docs": 1},
    "csv": {"path": "plain.csv"},
    "parquet": {"path": "plain.parquet", "tokens": 300},
    "sections": {"path": "plain.txt", "document_start": "^#"},
    "joined": {"path": "plain.jsonl", "join_rows": 2},
    "template": {"path": "plain.jsonl", "template": "{text}!"},
    "parquet-skip": {"path": "plain.parquet", "skip_docs": 10},
    "bad-row": {"path": "broken.jsonl"} | SKIP,
}
TRANSFORMS = """\
import os


def digits(row):
    return str(row["n"])


def clean(row):
    if row["text"] == "two" and not os.environ.get("MODEL_LOADED"):
        raise RuntimeError("the model is not loaded")
    return row["text"]
"""


def inputs():
    parquet = parquet_bytes(records(ROWS))
    start = pq.read_metadata(io.BytesIO(parquet)).row_group(0).column(1).data_page_offset
    long = b'{"n":18446744073709551617}\n'
    return {
        "damaged.parquet": parquet[:start] + b"\xff" * 20 + parquet[start + 20 :],
        "open.csv": 'id,text\n1,one\n2,"two\n3,three\n',
        "arrays.jsonl": '[{"text": "a"}]\n[{"text": "b"}]\n',
        "pointer.txt": f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 12345\n",
        "subset_data.xz": lzma.compress(tar_bytes({"a.txt": b"one", "b.txt": b"two"})),
        "long.jsonl": long,
        "long.tar": tar_bytes({"0.json": long}),
        "nan.jsonl": '{"text": "one"}\n{"text": NaN}\n',
        "items.jsonl": '{"items": {"0": "one"}}\n{"items": ["two"]}\n',
        "broken.jsonl": jsonl_bytes(["one"]) + b"{broken\n",
        "plain.jsonl": jsonl_bytes(["one", "two", "three"]),
        "plain.csv": csv_bytes(records(["one", "two", "three"])),
        "plain.parquet": parquet,
        "plain.txt": "# one\na\n# two\nb\n",
        "misread_rows.py": TRANSFORMS,
    }


def serve(project):
    """Memos go by a file's stamp. A local one holds the inode and cannot be restored, as these files' can."""
    memory = fsspec.filesystem("memory")
    for path in filter(Path.is_file, project.folder.iterdir()):
        memory.pipe_file(REMOTE + path.name, path.read_bytes())
        memory.store[f"/misread/{path.name}"].created = datetime(2026, 1, 1, tzinfo=UTC)


def source(case, place):
    paths = SOURCES[case]["path"]
    prefix = REMOTE if place == "remote" else ""
    return SOURCES[case] | {"path": [prefix + path for path in ([paths] if isinstance(paths, str) else paths)]}


def outcome(project, case, place):
    try:
        data = project.dataset(source(case, place), name=f"{case}-{place}")
    except SourceError as error:
        return {"error": str(error)}
    return {"texts": texts(data.train), "fingerprint": data.fingerprint}


def main():
    with tempfile.TemporaryDirectory() as root:
        project = Project(root)
        for name, data in inputs().items():
            project.write(name, data)
        serve(project)
        outcomes = {case: {place: outcome(project, case, place) for place in ("local", "remote")} for case in SOURCES}
        Path(root, "outcomes.json").write_text(json.dumps(outcomes))
        shutil.rmtree(project.store / "scratch", ignore_errors=True)
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            archive.add(root, ".")


if __name__ == "__main__":
    main()
