"""The formats of ids. A new one is a function here, a line in `WRITERS`, and its name in the package's `ID_FORMATS`."""

import csv
import gzip
import io
import struct
import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.errors import UsageError
from tokenloom.exports.auto_tokenizer import loadable_name
from tokenloom.exports.destination import Destination
from tokenloom.exports.details import Details
from tokenloom.exports.kinds import MODEL_INPUTS
from tokenloom.exports.reading import (
    CHUNK_DOCUMENTS,
    INT32_MAX,
    check_lengths,
    check_vocabulary,
    copy_ids,
    copy_mask,
    documents,
    has_masks,
    read_ids,
)
from tokenloom.storage.contents import Contents, Span
from tokenloom.storage.llmc_header import header
from tokenloom.storage.tables import bytes_to_arrow, to_arrow
from tokenloom.wording import short_count

LLMC_FILE_TOKENS = INT32_MAX
_MEGATRON_TYPES = {"uint16": ("uint16", 8), "uint32": ("int32", 4)}  # it has no uint32
_ONE_LINE = str.maketrans({"\n": r"\n", "\r": r"\r"})  # OLMo splits at line breaks, quoted or not
_PARQUET_SCHEMA = pa.schema(
    {
        "input_ids": pa.list_(pa.int32()),
        "source": pa.string(),
        "file": pa.string(),
        "row": pa.int64(),
        "hash": pa.uint64(),
        "cut": pa.bool_(),
    }
)
# Trainers heed only `labels`, and train on every id of a table that has none.
_MASKED_SCHEMA = pa.schema([*_PARQUET_SCHEMA, ("loss_mask", pa.list_(pa.bool_())), ("labels", pa.list_(pa.int32()))])
_NO_LOSS = -100
_TAKEN = (*_MASKED_SCHEMA.names, *MODEL_INPUTS, "label", "label_ids")  # Trainer takes the last two for its labels


class Writer(NamedTuple):
    write: Callable[[Contents, Span, Destination], None]  # opens last the file that the reader looks for
    check: Callable[[Contents], None] | None = None  # raises a UsageError if the format cannot hold the version
    holds_masks: bool = False


def _short(split: Span) -> str:
    return "val" if split.name == "validation" else split.name


def _check_nanogpt(data: Contents) -> None:
    check_vocabulary(data, "nanogpt", 2**16)


def _write_nanogpt(data: Contents, split: Span, out: Destination) -> None:
    """nanoGPT: train.bin and val.bin, uint16 with no header."""
    with out.open(f"{_short(split)}.bin") as file:
        copy_ids(split, file, "uint16")


def _check_llmc(data: Contents) -> None:
    """Only warns: every id fits, and a split too long for one header gets several files."""
    if data.version.dtype != "uint16":
        warnings.warn(
            f"{data.ref} needs uint32 ids, and llm.c's C loader takes only uint16: "
            "of its trainers, only train_llama3.py reads these files",
            stacklevel=3,
        )


def _write_llmc(data: Contents, split: Span, out: Destination) -> None:
    """llm.c: a header, then the ids."""
    stem = _short(split)
    count = -(-split.num_tokens // LLMC_FILE_TOKENS)
    for number in range(count):
        # Equal parts, because llm.c refuses a file that is shorter than a batch.
        start, end = (split.num_tokens * edge // count for edge in (number, number + 1))
        name = f"{stem}.bin" if count == 1 else f"{stem}_{number:06}.bin"
        with out.open(name, guard=0 < number == count - 1) as file:
            file.write(header(split.dtype, end - start))
            copy_ids(split, file, split.dtype, start, end)


def _check_megatron(data: Contents) -> None:
    check_vocabulary(data, "megatron", 2**31)
    check_lengths(data, "megatron")


def _write_megatron(data: Contents, split: Span, out: Destination) -> None:
    """Megatron's indexed dataset: the ids in .bin, and one sequence a document in .idx."""
    dtype, code = _MEGATRON_TYPES[split.dtype]
    count = split.num_documents
    with out.open(f"{split.name}.bin") as file:
        copy_ids(split, file, dtype)
    with out.open(f"{split.name}.idx") as file:
        file.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, code, count, count + 1))
        for run in documents(split):
            file.write(run["length"].astype("<i4").tobytes())
        for run in documents(split):
            file.write((run["start"] * np.dtype(dtype).itemsize).astype("<i8").tobytes())
        for low in range(0, count + 1, CHUNK_DOCUMENTS):
            file.write(np.arange(low, min(low + CHUNK_DOCUMENTS, count + 1), dtype="<i8").tobytes())


def _write_datatrove(data: Contents, split: Span, out: Destination) -> None:
    """datatrove and nanotron: the ids in .ds, and the documents' ends in .ds.index."""
    name = f"{split.name}/{split.name}.ds"  # a folder each, because the reader takes every .ds file in one
    lines = [
        f"{loadable_name(data, out)}|{np.dtype(split.dtype).itemsize}",
        str(split.num_tokens),
        f"{short_count(split.num_tokens)}T",
    ]
    with out.open(f"{name}.metadata") as file:
        file.write("\n".join(lines).encode())
    with out.open(f"{name}.index") as file:
        for run in documents(split):
            file.write(run["end"].astype("<u8").tobytes())
    with out.open(name) as file:
        copy_ids(split, file, split.dtype)


def _write_olmo(data: Contents, split: Span, out: Destination) -> None:
    """OLMo: the ids in .npy, which has no header despite its name, and a line a document in .csv.gz."""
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
    if has_masks(data):
        with out.open(f"{split.name}.label_mask.npy") as file:
            copy_mask(split, file)
    with out.open(f"{split.name}.npy") as file:
        copy_ids(split, file, split.dtype)


def _check_pt(data: Contents) -> None:
    if not find_spec("torch"):
        raise UsageError("the pt format needs torch: install tokenloom's torch extra")


def _write_pt(data: Contents, split: Span, out: Destination) -> None:
    """PyTorch: one int64 tensor a split, and one of bools for its mask."""
    if has_masks(data):
        _save_tensor(out, f"{split.name}.mask.pt", split.num_tokens, "bool", partial(copy_mask, split))
    _save_tensor(out, f"{split.name}.pt", split.num_tokens, "int64", partial(copy_ids, split, dtype="int64"))


def _save_tensor(out: Destination, name: str, size: int, dtype: str, fill: Callable[[BinaryIO], None]) -> None:
    import torch

    backing = out.scratch()  # a mapped file, so that the tensor may be larger than memory
    with out.open(name) as file:
        with backing.open("wb") as values:
            fill(values)
        try:
            torch.save(torch.from_file(str(backing), shared=True, size=size, dtype=getattr(torch, dtype)), file)
        except RuntimeError as error:  # how torch reports a failed write
            raise OSError(str(error.__context__ or error)) from error
    backing.unlink()


def _check_parquet(data: Contents) -> None:
    check_vocabulary(data, "parquet", 2**31)
    check_lengths(data, "parquet")


def _write_parquet(data: Contents, split: Span, out: Destination) -> None:
    """Parquet for the datasets library: a row a document, with its ids, where it came from and its kept fields."""
    places = [bytes_to_arrow([each[key].encode() for each in data.origins], text=True) for key in ("source", "file")]
    masked = has_masks(data)
    own = _MASKED_SCHEMA if masked else _PARQUET_SCHEMA
    kept = _kept_fields(data)
    schema = pa.schema([*own, *kept.schema])
    with (
        out.open(f"{split.name}.parquet", guard=split is data.train) as file,
        pq.ParquetWriter(file, schema, compression="zstd", write_statistics=False) as parquet,
    ):
        for run in documents(split, "origin", "row", "hash", "whole"):
            start = int(run["start"][0])
            end = int(run["end"][-1])
            ids = read_ids(split, start, end).astype(np.int32)
            offsets = np.append(0, run["end"] - start).astype(np.int32)
            columns = [
                pa.ListArray.from_arrays(to_arrow(offsets), to_arrow(ids)),
                *(names.take(to_arrow(run["origin"])) for names in places),
                to_arrow(run["row"]),
                to_arrow(run["hash"]),
                to_arrow((run["length"] < run["whole"]).view("u1")),
            ]
            if masked:
                mask = split.mask(start, end)
                for values in (mask.view("u1"), np.where(mask, ids, _NO_LOSS)):
                    columns.append(pa.ListArray.from_arrays(to_arrow(offsets), to_arrow(values)))
            columns = pa.Table.from_arrays(columns, own.names).cast(own).columns
            parquet.write_table(pa.Table.from_arrays([*columns, *kept.columns(run)], schema=schema))


@lru_cache(maxsize=1)
def _kept_fields(data: Contents) -> Details:
    """The columns of a version's kept fields. Their types are learnt once for all splits."""
    return Details(data, _TAKEN, signals=False)


WRITERS = {
    "nanogpt": Writer(_write_nanogpt, _check_nanogpt),
    "llmc": Writer(_write_llmc, _check_llmc),
    "megatron": Writer(_write_megatron, _check_megatron),
    "datatrove": Writer(_write_datatrove),
    "olmo": Writer(_write_olmo, holds_masks=True),
    "pt": Writer(_write_pt, _check_pt, holds_masks=True),
    "parquet": Writer(_write_parquet, _check_parquet, holds_masks=True),
}
