"""Parquet for the datasets library: a row a document, with its ids and where it came from."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.exports.destination import Destination
from tokenloom.exports.reading import check_lengths, check_vocabulary, documents, read_ids
from tokenloom.storage.contents import Contents, Span
from tokenloom.storage.tables import bytes_to_arrow, to_arrow

_SCHEMA = pa.schema(
    {
        "input_ids": pa.list_(pa.int32()),
        "source": pa.string(),
        "file": pa.string(),
        "row": pa.int64(),
        "hash": pa.uint64(),
        "cut": pa.bool_(),
    }
)


def check(data: Contents) -> None:
    check_vocabulary(data, "parquet", 2**31)
    check_lengths(data, "parquet")


def write(data: Contents, split: Span, out: Destination) -> None:
    places = [bytes_to_arrow([each[key].encode() for each in data.origins], text=True) for key in ("source", "file")]
    with (
        out.open(f"{split.name}.parquet", guard=split is data.train) as file,
        pq.ParquetWriter(file, _SCHEMA, compression="zstd", write_statistics=False) as parquet,
    ):
        for run in documents(split, "origin", "row", "hash", "whole"):
            start = int(run["start"][0])
            ids = read_ids(split, start, int(run["end"][-1])).astype(np.int32)
            offsets = np.append(0, run["end"] - start).astype(np.int32)
            columns = [
                pa.ListArray.from_arrays(to_arrow(offsets), to_arrow(ids)),
                *(names.take(to_arrow(run["origin"])) for names in places),
                to_arrow(run["row"]),
                to_arrow(run["hash"]),
                to_arrow((run["length"] < run["whole"]).view("u1")),
            ]
            parquet.write_table(pa.Table.from_arrays(columns, _SCHEMA.names).cast(_SCHEMA))
