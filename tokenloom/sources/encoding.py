"""Bytes as people save them, to UTF-8."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import Any

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16's, which is its prefix
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
]
NOT_UTF8 = "is not UTF-8 (set encoding, such as cp1252, if it was saved in another)"
BINARY = "is a binary file, not text (leave such files out with exclude)"
_CONTROLS = re.compile("[\x00-\x06\x0e-\x1a]")  # not those that terminals and printers use
ESCAPED_BYTE = re.compile("[\udc80-\udcff]")  # what surrogateescape makes of a byte that is not UTF-8


def encoding_of(head: bytes, declared: str) -> str:
    """A byte order mark wins over what was declared."""
    marked = next((name for mark, name in _MARKS if head.startswith(mark)), None)
    if not marked and declared == "utf-8" and len(head) >= 4:
        for name, high_bytes in (("utf-16-le", head[1:64:2]), ("utf-16-be", head[:64:2])):
            if high_bytes.count(0) * 2 > len(high_bytes) and head[:64].count(0) <= len(high_bytes):
                raise UnicodeError(f"it looks like UTF-16 with no byte order mark (set encoding: {name})")
    return marked or declared


def is_binary(head: bytes, declared: str, *, whole: bool) -> bool:
    """It takes many control characters. Where the `whole` file is one row, one beside a stray byte is enough."""
    try:
        encodings = [encoding_of(head, declared)]
    except UnicodeError:
        encodings = ["utf-16-le", "utf-16-be"]
    for encoding in encodings:
        text = codecs.getincrementaldecoder(encoding)("replace").decode(head).rstrip("\x1a")  # DOS ends a file so
        controls = len(_CONTROLS.findall(text))
        undecodable = "\ufffd" in text and b"\xef\xbf\xbd" not in head
        if controls < max(8, len(text) // 50) and not (whole and controls and undecodable):
            return False
    return True


def decode_file(data: bytes) -> str:
    """A small file that has no encoding option, such as a recipe."""
    try:
        return data.decode(encoding_of(data, "utf-8"))
    except UnicodeError:
        raise ValueError("it is not UTF-8; save it as UTF-8") from None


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
