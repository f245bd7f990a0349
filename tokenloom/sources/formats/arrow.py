"""What pyarrow reads as record batches: Arrow files and streams, and Parquet."""

import io
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import IO, Any, cast

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from tokenloom.errors import SourceError
from tokenloom.hashing import json_digest
from tokenloom.sources.encoding import NOT_UTF8
from tokenloom.sources.entries import Entry
from tokenloom.sources.formats.arrow_values import needs_restoring, row_restorer
from tokenloom.sources.inputs import InputFile, Replica
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import BadRow, Cutting, Row, Rows, Slice, content_digest


class _UntilMarker:
    """A stream must end at its end marker. pyarrow would take a file cut between two batches for a whole one."""

    closed = False

    def __init__(self, stream: io.BufferedReader) -> None:
        self._stream = stream

    def read(self, count: int) -> bytes:
        data = bytearray()
        while len(data) < count:  # in parts, since a damaged header may ask for any amount
            if not (part := self._stream.read(min(count - len(data), 1 << 24))):
                raise EOFError("it ends before Arrow's end marker")
            data += part
        return bytes(data)


class _Parts(list[bytes]):
    """A sink that keeps what pyarrow hands it, so that the batches are copied once."""

    closed = False
    write = list.append


def cut_arrow(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    try:
        if indexed := entry.raw_stream.peek(6).startswith(b"ARROW1"):
            reader = pa.ipc.open_file(entry.seekable())
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(_UntilMarker(entry.raw_stream))
        columns = _needed_columns(entry, reader.schema, cutting.reading)
        yield from _slice_batches((_sound(batch.select(columns)) for batch in batches), cutting)
        if not indexed and entry.raw_stream.read(1):  # also reaches a compressed stream's checksum
            raise SourceError(f"{entry.label} has data after its end: is it damaged, or two files concatenated?")
    except pa.ArrowException as error:
        raise SourceError(f"{entry.label} is not Arrow, or is damaged or cut short ({error})") from None


def _sound(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow follows offsets without checking them, so damaged ones would crash a worker."""
    for column in batch.columns:
        try:
            column.validate(full=True)
        except pa.ArrowInvalid as error:
            if "UTF8" not in str(error):  # which spoils only its own row
                raise
    return batch


def _needed_columns(entry: Entry, schema: pa.Schema, reading: Reading) -> list[str]:
    columns = reading.columns(schema.names)
    if columns is None:
        raise SourceError(f"{entry.label} {reading.lacks(schema.names)}")
    return columns


def _slice_batches(batches: Iterable[pa.RecordBatch], cutting: Cutting, first_row: int = 0) -> Iterator[Slice]:
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        step = max(1, batch.num_rows * cutting.target // 4 // max(1, batch.nbytes))
        for start in range(0, batch.num_rows, step):
            held.append(batch.slice(start, step))
            size += held[-1].nbytes
            if size >= cutting.target:
                yield _slice(held, size, first_row, cutting)
                first_row, held, size = first_row + sum(part.num_rows for part in held), [], 0
    if held:
        yield _slice(held, size, first_row, cutting)


def _slice(batches: list[pa.RecordBatch], size: int, first_row: int, cutting: Cutting) -> Slice:
    sink = _Parts()
    with pa.ipc.new_stream(sink, batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    data = b"".join(sink)
    slice_ = Slice("arrow", _keyed(content_digest(data), list(batches[0].schema)), size, first_row, data=data)
    return cutting.skipping(slice_, sum(batch.num_rows for batch in batches))


def _keyed(digest: str, fields: list[pa.Field]) -> str:
    """A slice's digest, which also says whether its values are restored. A store may hold them as they were stored."""
    return json_digest([digest, "restored"])[:32] if needs_restoring(fields) else digest


def read_arrow(slice_: Slice, file: InputFile, reading: Reading) -> Rows:
    return enumerate(_batch_rows(pa.ipc.open_stream(slice_.data)))


def _batch_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[Row]:
    for batch in batches:
        rows = _stored_rows(batch)
        if restore := row_restorer(batch.schema):
            rows = (restore(row) if isinstance(row, dict) else row for row in rows)
        yield from rows


def _stored_rows(batch: pa.RecordBatch) -> Iterator[Row]:
    try:
        yield from batch.to_pylist()
    except UnicodeDecodeError:
        for number in range(batch.num_rows):
            try:
                yield batch.slice(number, 1).to_pylist()[0]
            except UnicodeDecodeError:
                yield BadRow(NOT_UTF8.partition(" (")[0])


def cut_parquet(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    """A worker reads each row group by itself, and only the columns it needs; a huge group has one reader."""
    raw = entry.seekable()
    try:
        parquet = pq.ParquetFile(raw, buffer_size=4 << 20, pre_buffer=False)
        columns = _needed_columns(entry, parquet.schema_arrow, cutting.reading)
        first_row = 0
        for number in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(number)
            chunks = _chunks(group, columns)
            size = sum(chunk.total_uncompressed_size for chunk in chunks)
            slice_ = Slice("parquet", "", size, first_row, at=[number])
            slice_.reach = max((_span(chunk)[1] for chunk in chunks), default=0)
            if group.num_rows <= cutting.skip:
                yield cutting.skipping(slice_, group.num_rows)
            elif entry.addressable and size <= 2 * cutting.piece_bytes:
                content = [entry.file.identity, number] if entry.file.remote else _digests(raw, chunks)
                slice_.digest = _group_digest(parquet, number, columns, content)
                slice_.columns = None if entry.file.remote else columns
                yield cutting.skipping(slice_, group.num_rows)
            else:
                yield from _slice_batches(_batches(parquet, number, columns, size), cutting, first_row)
            first_row += group.num_rows
    except (pa.ArrowException, OSError) as error:
        raise SourceError(f"{entry.label} is not Parquet, or is damaged or cut short ({error})") from None


def _group_digest(parquet: pq.ParquetFile, number: int, columns: list[str], content: list[Any]) -> str:
    """A row group's digest. `content` stands for the bytes of its `columns`."""
    rows = parquet.metadata.row_group(number).num_rows
    digest = json_digest([content, rows, str(parquet.schema_arrow.remove_metadata())])[:32]
    return _keyed(digest, [field for field in parquet.schema_arrow if field.name in columns])


def _holds(raw: IO[bytes], file: Replica, slice_: Slice) -> bool:
    """Whether a worker's own copy of a file has the row group that was cut."""
    number, columns = (slice_.at or [])[0], slice_.columns or []
    try:
        parquet = pq.ParquetFile(raw, metadata=_footer(file), pre_buffer=False)
        if number >= parquet.num_row_groups:
            return False
        content = _digests(raw, _chunks(parquet.metadata.row_group(number), columns))
    except (pa.ArrowException, OSError) as error:
        if _is_the_machines(error):
            raise
        return False
    return _group_digest(parquet, number, columns, content) == slice_.digest


def _is_the_machines(error: Exception) -> bool:
    """Whether it is a fault of the machine, and not of the file."""
    return bool(getattr(error, "errno", None)) or isinstance(error, MemoryError)


def read_parquet(slice_: Slice, file: InputFile, reading: Reading) -> Rows:
    group = (slice_.at or [])[0]
    number = -1
    with file.open(sequential=False) as raw:
        if isinstance(file, Replica) and not _holds(cast(IO[bytes], raw), file, slice_):
            raise file.changed()
        try:
            parquet = pq.ParquetFile(raw, metadata=_footer(file), pre_buffer=False)
            columns = reading.columns(parquet.schema_arrow.names)
            for number, row in enumerate(_batch_rows(_batches(parquet, group, columns, slice_.size))):
                yield number, row
            if number + 1 != (count := parquet.metadata.row_group(group).num_rows):
                raise OSError(f"it gave {number + 1:,} of its {count:,} rows")
        except (pa.ArrowException, OSError) as error:
            if _is_the_machines(error):
                raise
            yield number + 1, BadRow(f"is in a damaged row group ({str(error).strip()})", fatal=True, passing=True)
    file.check_unchanged()


@lru_cache(maxsize=4)
def _footer(file: InputFile) -> pq.FileMetaData:
    with file.open(sequential=False) as raw:
        return pq.read_metadata(raw)


def schema_of(slice_: Slice, file: InputFile) -> pa.Schema:
    """The types of a slice's columns, which a row's values no longer show."""
    return pa.ipc.open_stream(slice_.data).schema if slice_.kind == "arrow" else _footer(file).schema.to_arrow_schema()


def _batches(parquet: pq.ParquetFile, group: int, columns: list[str] | None, size: int) -> Iterator[pa.RecordBatch]:
    rows = min(4096, 1 + parquet.metadata.row_group(group).num_rows * (1 << 20) // max(size, 1))
    batches: Iterator[pa.RecordBatch] = parquet.iter_batches(rows, [group], columns, use_threads=False)
    return batches


def _chunks(group: pq.RowGroupMetaData, columns: list[str]) -> list[Any]:
    return [chunk for chunk in map(group.column, range(group.num_columns)) if _within(chunk, columns)]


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
