"""Arrow files and streams, and the record batches of whatever else is read through pyarrow."""

import io
from collections.abc import Iterable, Iterator

import pyarrow as pa

from tokenloom.errors import SourceError
from tokenloom.sources.encoding import NOT_UTF8
from tokenloom.sources.entries import Entry
from tokenloom.sources.inputs import InputFile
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


def cut(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    try:
        if indexed := entry.raw_stream.peek(6).startswith(b"ARROW1"):
            reader = pa.ipc.open_file(entry.seekable())
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(_UntilMarker(entry.raw_stream))
        columns = needed_columns(entry, reader.schema, cutting.reading)
        yield from slice_batches((_sound(batch.select(columns)) for batch in batches), cutting)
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


def needed_columns(entry: Entry, schema: pa.Schema, reading: Reading) -> list[str]:
    columns = reading.columns(schema.names)
    if columns is None:
        raise SourceError(f"{entry.label} {reading.lacks(schema.names)}")
    return columns


def slice_batches(batches: Iterable[pa.RecordBatch], cutting: Cutting, first_row: int = 0) -> Iterator[Slice]:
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
    piece = Slice("arrow", content_digest(data), size, first_row, data=data)
    return cutting.skipping(piece, sum(batch.num_rows for batch in batches))


def read(piece: Slice, file: InputFile, reading: Reading) -> Rows:
    return enumerate(batch_rows(pa.ipc.open_stream(piece.data)))


def batch_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[Row]:
    for batch in batches:
        try:
            yield from batch.to_pylist()
        except UnicodeDecodeError:
            for number in range(batch.num_rows):
                try:
                    yield batch.slice(number, 1).to_pylist()[0]
                except UnicodeDecodeError:
                    yield BadRow(NOT_UTF8.partition(" (")[0])
