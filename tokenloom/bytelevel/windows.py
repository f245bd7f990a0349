"""Windows: (start, length) pairs in order, written as base64 of varints that give each one's gap and length."""

import base64
from collections.abc import Iterator, Sequence

from tokenloom.bytelevel.values import Bytes, check_bytes, from_base64
from tokenloom.errors import UsageError, at_least

_LONGEST_VARINT = 10


def encode_varint(value: int) -> bytes:
    """Unsigned LEB128, in the fewest bytes."""
    at_least(0, value=value)
    if (value := int(value)) >> 64:
        raise UsageError(f"a varint holds 64 bits, and this value has {value.bit_length()}")
    groups = [value >> shift & 0x7F for shift in range(0, max(1, value.bit_length()), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def decode_varint(data: Bytes, offset: int = 0) -> tuple[int, int]:
    """The value at an offset, and the offset after it."""
    check_bytes(data)
    at_least(0, offset=offset)
    value, head = 0, data[offset : offset + _LONGEST_VARINT]
    for count, byte in enumerate(head):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80 and not value >> 64:
            return value, offset + count + 1
    fault = "is over 64 bits" if len(head) == _LONGEST_VARINT else "is cut short"
    raise UsageError(f"the varint at byte {offset} {fault}")


def encode_windows(starts: Sequence[int], lengths: Sequence[int]) -> str:
    data = b"".join(encode_varint(gap) + encode_varint(length) for gap, length in _gaps(starts, lengths))
    return base64.b64encode(data).decode()


def decode_windows(text: str | bytes) -> tuple[list[int], list[int]]:
    """The starts and the lengths."""
    data, offset, end = from_base64(text), 0, 0
    starts: list[int] = []
    lengths: list[int] = []
    while offset < len(data):
        gap, offset = decode_varint(data, offset)
        if offset == len(data):
            raise UsageError(f"window {len(starts)} has a gap and no length")
        length, offset = decode_varint(data, offset)
        starts.append(end + gap)
        lengths.append(length)
        end += gap + length
    return starts, lengths


def split_windows(data: Bytes, starts: Sequence[int], lengths: Sequence[int]) -> list[tuple[bytes, int]]:
    """The data in spans, each with a flag: 1 for a window, even an empty one, and 0 for the bytes between windows."""
    check_bytes(data)
    spans, at = [], 0
    for number, (gap, length) in enumerate(_gaps(starts, lengths)):
        if at + gap + length > len(data):
            raise UsageError(f"window {number} ends at {at + gap + length}, past the data's {len(data)} bytes")
        if gap:
            spans.append((bytes(data[at : at + gap]), 0))
        spans.append((bytes(data[at + gap : at + gap + length]), 1))
        at += gap + length
    return [*spans, (bytes(data[at:]), 0)] if at < len(data) else spans


def _gaps(starts: Sequence[int], lengths: Sequence[int]) -> Iterator[tuple[int, int]]:
    if len(starts) != len(lengths):
        raise UsageError(f"there are {len(starts)} starts and {len(lengths)} lengths")
    end = 0
    for number, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        at_least(0, start=start, length=length)
        if start < end:
            raise UsageError(f"window {number} starts at {start}, before {end}: windows must be in order, and apart")
        yield int(start) - end, int(length)
        end = int(start) + int(length)
