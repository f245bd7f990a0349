"""OLMo: the ids in .npy, which has no header despite its name, and a line a document in .csv.gz."""

import csv
import gzip
import io

from tokenloom.exports.destination import Destination
from tokenloom.exports.reading import copy_ids, documents
from tokenloom.storage.contents import Contents, Span

_ONE_LINE = str.maketrans({"\n": r"\n", "\r": r"\r"})  # OLMo splits at line breaks, quoted or not


def check(data: Contents) -> None:
    """Every id and count fits."""


def write(data: Contents, split: Span, out: Destination) -> None:
    paths = [origin["file"].translate(_ONE_LINE) for origin in data.origins]
    with (
        out.open(f"{split.name}.csv.gz") as file,
        gzip.GzipFile("", "wb", 4, file, mtime=0) as packed,
        io.TextIOWrapper(packed, "utf-8", newline="") as text,
    ):
        lines = csv.writer(text, lineterminator="\n")
        for run in documents(split, "hash", "origin", "row"):
            columns = (run[name].tolist() for name in ("start", "end", "hash", "origin", "row"))
            lines.writerows(
                (start, end, f"{digest:016x}", paths[origin], row + 1)
                for start, end, digest, origin, row in zip(*columns, strict=True)
            )
    with out.open(f"{split.name}.npy") as file:
        copy_ids(split, file, split.dtype)
