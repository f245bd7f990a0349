"""Compressed streams, recognised by their first bytes. A stream that is cut short always raises EOFError."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from tokenloom import limits
from tokenloom.errors import SourceError
from tokenloom.sources.encoding import chunk_stream

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".xz", ".bz2")
FAULTS = (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zstd.ZstdError)

_READ_BYTES = 1 << 13
_LONG_WINDOWS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}  # what `zstd --long=31` writes
_OPENERS: list[tuple[bytes, Callable[[Any], Any]]] = [
    (rb"\x1f\x8b", gzip.open),
    (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", lambda raw: zstd.open(raw, options=_LONG_WINDOWS)),
    (rb"\xfd7zXZ\x00", lambda raw: chunk_stream(_every_stream(raw, lzma.LZMADecompressor))),
    (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", lambda raw: chunk_stream(_every_stream(raw, bz2.BZ2Decompressor))),
]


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
    return name.lower().endswith(_SUFFIXES)


def decompressed(raw: io.BufferedReader, label: str, packed_bytes: Callable[[], int]) -> io.BufferedReader:
    """`raw` itself if it is not compressed. `packed_bytes` tells how much of the outermost file has been read."""
    head = raw.peek(16)
    for magic, opener in _OPENERS:
        if re.match(magic, head):
            return expansion_limited(opener(raw), label, packed_bytes)
    return raw


def expansion_limited(stream: io.BufferedIOBase, label: str, packed_bytes: Callable[[], int]) -> io.BufferedReader:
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
