"""Bytes as people save them, to UTF-8."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import Any

from tokenloom.decoding import encoding_of

NOT_UTF8 = "is not UTF-8 (set encoding, such as cp1252, if it was saved in another)"
BINARY = "is a binary file, not text"
_BINARY_WAYS_OUT = "leave such files out with exclude, or set encoding if it is UTF-16 with no byte order mark"
BINARY_FILE = f"{BINARY} ({_BINARY_WAYS_OUT})"
ZEROS = "it has zero bytes between its characters (set encoding, such as utf-16-le, if it is not UTF-8)"
_SPACED_BY_ZEROS = re.compile(rb"[^\0]\0[^\0]\0|\0[^\0]\0[^\0]")
_CONTROLS = re.compile("[\x00-\x06\x0e-\x1a]")  # not those that terminals and printers use
ESCAPED_BYTE = re.compile("[\udc80-\udcff]")  # what surrogateescape makes of a byte that is not UTF-8


def checked_encoding(head: bytes, declared: str) -> str:
    """The encoding to read in. UTF-16 with no mark is often valid UTF-8, and would be read without any error."""
    encoding = encoding_of(head, declared)
    if encoding == "utf-8" and _SPACED_BY_ZEROS.search(head[:16]):
        raise UnicodeError(ZEROS)
    return encoding


def is_binary(head: bytes, declared: str, *, whole: bool) -> bool:
    """Whether a file's first bytes show it to be no text.

    It takes many control characters. Where the `whole` file is one row, one beside a stray byte is enough.
    """
    decoder = codecs.getincrementaldecoder(encoding_of(head, declared))("replace")
    text = decoder.decode(head).rstrip("\x1a")  # DOS ends a file so
    controls = len(_CONTROLS.findall(text))
    undecodable = "\ufffd" in text and b"\xef\xbf\xbd" not in head
    return controls >= max(8, len(text) // 50) or (whole and controls > 0 and undecodable)


def as_utf8(stream: io.BufferedReader, encoding: str) -> io.BufferedReader:
    if encoding == "utf-8":
        return stream
    return chunk_stream(map(str.encode, codecs.iterdecode(iter(lambda: stream.read(1 << 20), b""), encoding)))


def chunk_stream(chunks: Iterator[bytes]) -> io.BufferedReader:
    """A file that reads from an iterator."""
    return io.BufferedReader(_Chunks(chunks), 1 << 16)


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
