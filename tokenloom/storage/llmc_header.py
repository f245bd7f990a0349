"""The header of llm.c's token files, which sources read and exports write: 256 little-endian int32."""

import struct

HEADER_BYTES = 1024
_MARKS = {"uint16": struct.pack("<2i", 20240520, 1), "uint32": struct.pack("<2i", 20240801, 7)}  # magic and version


def header(dtype: str, count: int) -> bytes:
    return (_MARKS[dtype] + struct.pack("<i", count)).ljust(HEADER_BYTES, b"\0")


def dtype_of(head: bytes) -> str | None:
    """None if these first bytes of a file are not llm.c's."""
    return next((dtype for dtype, mark in _MARKS.items() if head.startswith(mark)), None)


def count_of(head: bytes) -> int:
    return int.from_bytes(head[8:12], "little")
