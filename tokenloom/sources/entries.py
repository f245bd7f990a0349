"""How a format reaches its bytes, whether they lie in a file or in an archive, compressed or plain.

Compression is recognised by a stream's first bytes. A compressed stream that is cut short always raises EOFError.
"""

import bz2
import gzip
import io
import lzma
import re
import shutil
import sys
import tempfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, cast

from tokenloom import limits
from tokenloom.errors import SourceError
from tokenloom.sources.encoding import as_utf8, checked_encoding, chunk_stream
from tokenloom.sources.inputs import InputFile

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".xz", ".bz2")
DECOMPRESSION_FAULTS = (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zstd.ZstdError)

_READ_BYTES = 1 << 13
_LONG_WINDOWS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}  # what `zstd --long=31` writes
_OPENERS: list[tuple[bytes, Callable[[Any], Any]]] = [
    (rb"\x1f\x8b", gzip.open),
    (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", lambda raw: zstd.open(raw, options=_LONG_WINDOWS)),
    (rb"\xfd7zXZ\x00", lambda raw: chunk_stream(_every_stream(raw, lzma.LZMADecompressor))),
    (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", lambda raw: chunk_stream(_every_stream(raw, bz2.BZ2Decompressor))),
]


@dataclass
class Entry:
    """A file, or a member of an archive, as a format sees it. Nothing is opened until it is asked for."""

    label: str
    name: str
    file: InputFile  # for a member, the archive
    closing: ExitStack
    member: io.BufferedReader | None = None
    _raw: io.RawIOBase | None = None

    @cached_property
    def stream(self) -> io.BufferedReader:
        """The bytes in order, decompressed."""
        packed = self._packed
        stream = decompressed(packed, self.label, self.packed_bytes)
        if stream is packed and self._named_compressed and not packed.peek(1):
            raise SourceError(f"{self.label} is empty, which no compressed file is: fetch or copy it again")
        return stream

    @property
    def raw_stream(self) -> io.BufferedReader:
        """`stream` for binary formats, whose first bytes may look like a compressor's by chance."""
        return self.stream if self._named_compressed else self._packed

    @property
    def verbatim(self) -> bool:
        """Whether `stream` is a local file's own bytes, which a worker can read for itself."""
        return self.member is None and not self.file.remote and self.stream is self._packed

    def text(self, encoding: str) -> io.BufferedReader:
        """The bytes in order, as UTF-8 with no byte order mark."""
        return as_utf8(self.stream, checked_encoding(self.stream.peek(64), encoding))

    @property
    def addressable(self) -> bool:
        """Whether `seekable` is the file itself."""
        return self.member is None and self.file.random_access and not self._named_compressed

    def seekable(self) -> IO[bytes]:
        """The bytes in any order: the file itself where it allows that, else a temporary copy."""
        if self.addressable:
            return cast(IO[bytes], self.closing.enter_context(self.file.open(sequential=False)))
        copy = self.closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(self.stream, copy, 1 << 20)
        copy.seek(0)
        return copy

    def packed_bytes(self) -> int:
        """How much of the file has been read."""
        return self._raw.tell() if self._raw and not self._raw.closed else self.file.size or 0

    @property
    def _named_compressed(self) -> bool:
        return is_compressed(self.name)

    @cached_property
    def _packed(self) -> io.BufferedReader:
        if self.member is not None:
            return self.member
        self._raw = self.closing.enter_context(self.file.open(sequential=True))
        return io.BufferedReader(self._raw, self.file.read_ahead)


def _every_stream(raw: io.BufferedReader, start: Callable[[], Any]) -> Iterator[bytes]:
    """`bz2.open` and `lzma.open` would take a damaged later stream, or padding before one, for the file's end."""
    data = raw.read(_READ_BYTES)
    while data:
        decompressor = start()
        yield decompressor.decompress(data, 1 << 20)
        while not decompressor.eof:
            data = raw.read(_READ_BYTES) if decompressor.needs_input else b""
            if decompressor.needs_input and not data:
                raise EOFError("Compressed file ended before the end-of-stream marker was reached")
            yield decompressor.decompress(data, 1 << 20)
        data = decompressor.unused_data.lstrip(b"\0")
        while not data and (more := raw.read(_READ_BYTES)):
            data = more.lstrip(b"\0")


def is_compressed(name: str) -> bool:
    return name.lower().endswith(_COMPRESSED_SUFFIXES)


def decompressed(raw: io.BufferedReader, label: str, packed_bytes: Callable[[], int]) -> io.BufferedReader:
    """`raw` itself if it is not compressed. `packed_bytes` tells how much of the outermost file has been read."""
    head = raw.peek(16)
    for magic, opener in _OPENERS:
        if re.match(magic, head):
            return _expansion_limited(opener(raw), label, packed_bytes)
    return raw


def _expansion_limited(stream: io.BufferedIOBase, label: str, packed_bytes: Callable[[], int]) -> io.BufferedReader:
    def chunks() -> Iterator[bytes]:
        total = 0
        held: deque[bytes] = deque()
        while chunk := stream.read1(1 << 20):
            total += len(chunk)
            check_expansion(total, packed_bytes(), label)
            held.append(chunk)
            # Parsing is far slower than unpacking, so a stream that heads for the limit gets there before it is parsed.
            suspect = packed_bytes() * limits.EXPANSION_RATIO // 10 < total <= limits.EXPANSION_FREE_BYTES
            while held and not suspect:
                yield held.popleft()
        yield from held

    return chunk_stream(chunks())


def check_expansion(unpacked: int, packed: int, label: str) -> None:
    if unpacked > max(limits.EXPANSION_FREE_BYTES, packed * limits.EXPANSION_RATIO):
        raise SourceError(
            f"{label} expands past the limit of {limits.EXPANSION_RATIO} times its size; if that is meant, unpack it"
        )
