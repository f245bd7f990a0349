"""Parquet. A worker reads each row group by itself, and only the columns it needs; a huge group has one reader."""

from collections.abc import Iterator
from functools import lru_cache
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from tokenloom.errors import SourceError
from tokenloom.hashing import json_digest
from tokenloom.sources.entries import Entry
from tokenloom.sources.formats.arrow import batch_rows, needed_columns, slice_batches
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import BadRow, Cutting, Rows, Slice


def cut(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    raw = entry.seekable()
    try:
        parquet = pq.ParquetFile(raw, buffer_size=4 << 20, pre_buffer=False)
        columns = needed_columns(entry, parquet.schema_arrow, cutting.reading)
        first_row = 0
        for number in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(number)
            chunks = [chunk for chunk in map(group.column, range(group.num_columns)) if _within(chunk, columns)]
            size = sum(chunk.total_uncompressed_size for chunk in chunks)
            piece = Slice("parquet", "", size, first_row, at=[number])
            piece.reach = max((_span(chunk)[1] for chunk in chunks), default=0)
            if group.num_rows <= cutting.skip:
                yield cutting.skipping(piece, group.num_rows)
            elif entry.addressable and size <= 2 * cutting.piece_bytes:
                content = [entry.file.identity, number] if entry.file.remote else _digests(raw, chunks)
                piece.digest = json_digest([content, group.num_rows, str(parquet.schema_arrow.remove_metadata())])[:32]
                yield cutting.skipping(piece, group.num_rows)
            else:
                yield from slice_batches(_batches(parquet, number, columns, size), cutting, first_row)
            first_row += group.num_rows
    except (pa.ArrowException, OSError) as error:
        raise SourceError(f"{entry.label} is not Parquet, or is damaged or cut short ({error})") from None


def read(piece: Slice, file: InputFile, reading: Reading) -> Rows:
    group = (piece.at or [])[0]
    number = -1
    with file.open(sequential=False) as raw:
        try:
            parquet = pq.ParquetFile(raw, metadata=_footer(file), pre_buffer=False)
            columns = reading.columns(parquet.schema_arrow.names)
            for number, row in enumerate(batch_rows(_batches(parquet, group, columns, piece.size))):
                yield number, row
            if number + 1 != (count := parquet.metadata.row_group(group).num_rows):
                raise OSError(f"it gave {number + 1:,} of its {count:,} rows")
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None) or isinstance(error, MemoryError):  # the machine's fault
                raise
            yield number + 1, BadRow(f"is in a damaged row group ({str(error).strip()})", fatal=True, passing=True)
    file.check_unchanged()


@lru_cache(maxsize=4)
def _footer(file: InputFile) -> pq.FileMetaData:
    with file.open(sequential=False) as raw:
        return pq.read_metadata(raw)


def _batches(parquet: pq.ParquetFile, group: int, columns: list[str] | None, size: int) -> Iterator[pa.RecordBatch]:
    rows = min(4096, 1 + parquet.metadata.row_group(group).num_rows * (1 << 20) // max(size, 1))
    batches: Iterator[pa.RecordBatch] = parquet.iter_batches(rows, [group], columns, use_threads=False)
    return batches


def _within(chunk: Any, columns: list[str]) -> bool:
    return any(f"{chunk.path_in_schema}.".startswith(f"{name}.") for name in columns)


def _span(chunk: Any) -> tuple[int, int]:
    start = (chunk.has_dictionary_page and chunk.dictionary_page_offset) or chunk.data_page_offset
    return start, start + chunk.total_compressed_size


def _digests(raw: IO[bytes], chunks: list[Any]) -> list[str]:
    digests = []
    for chunk in chunks:
        start, end = _span(chunk)
        raw.seek(start)
        digests += [chunk.compression, xxhash.xxh3_128_hexdigest(raw.read(end - start))]
    return digests
