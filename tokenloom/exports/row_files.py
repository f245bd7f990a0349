"""The files of a text export: tables, written as numbered shards of Parquet or of JSON Lines."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, BinaryIO, NamedTuple

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.exports.destination import Destination
from tokenloom.exports.values import JSON

SHARD_BYTES = 512 << 20  # before compression
_LINE_BREAKS = {each.encode(): rb"\u%04x" % ord(each) for each in "\x85\u2028\u2029"}  # to `str.splitlines`

Write = Callable[[pa.Table], None]


class RowFormat(NamedTuple):
    suffix: str
    open: Callable[[BinaryIO, pa.Schema], AbstractContextManager[Write]]


@contextmanager
def _parquet(file: BinaryIO, schema: pa.Schema) -> Iterator[Write]:
    """Writes tables as Parquet, with the page index that the hub's viewer needs."""
    options = {"use_dictionary": ["source", "file"], "write_statistics": False, "write_page_index": True}
    with pq.ParquetWriter(file, schema, compression="zstd", **options) as parquet:
        yield parquet.write_table


@contextmanager
def _json_lines(file: BinaryIO, schema: pa.Schema) -> Iterator[Write]:
    def write(table: pa.Table) -> None:
        rows = zip(*map(_values, table.columns), strict=True)
        names = schema.names
        lines = b"\n".join(orjson.dumps(dict(zip(names, row, strict=True))) for row in rows)
        for character, escape in _LINE_BREAKS.items():
            lines = lines.replace(character, escape)
        file.writelines([lines, b"\n"])

    yield write


def _values(column: pa.ChunkedArray) -> list[Any]:
    """A column's values for orjson. What is JSON already goes into the line as it is."""
    values: list[Any] = column.to_pylist()
    if column.type == JSON:
        return [value and orjson.Fragment(value) for value in values]
    return values


ROW_FORMATS = {"text": RowFormat("parquet", _parquet), "jsonl": RowFormat("jsonl", _json_lines)}


class RowFiles:
    """The shards of one split in one folder. The first is made when there is a row for it."""

    def __init__(self, out: Destination, format: RowFormat, folder: str, split: str) -> None:
        self._out = out
        self._format = format
        self._stem = f"{folder}/{split}"
        self._open = ExitStack()
        self._room = 0  # bytes, in the open shard
        self.pattern = f"{self._stem}-*.{format.suffix}"
        self.names: list[str] = []
        self.rows = 0
        self.bytes = 0

    def write(self, table: pa.Table) -> None:
        if self._room <= 0:
            self._begin_shard(table.schema)
        with self._out.explained(self.names[-1]):
            self._write(table)
        self._room -= table.nbytes
        self.rows += table.num_rows
        self.bytes += table.nbytes

    def _begin_shard(self, schema: pa.Schema) -> None:
        self.close()
        self.names.append(f"{self._stem}-{len(self.names):05}.{self._format.suffix}")
        file = self._open.enter_context(self._out.open(self.names[-1], guard=True))
        self._write = self._open.enter_context(self._format.open(file, schema))
        self._room = SHARD_BYTES

    def close(self) -> None:
        self._open.close()
