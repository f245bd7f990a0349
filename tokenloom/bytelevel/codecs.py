"""Nine-bit values, varints and windows as bytes, and the checks on what callers hand in."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.errors import UsageError, at_least

Bytes = bytes | bytearray | memoryview
Values = Bytes | Sequence[int] | NDArray[Any]
_LONGEST_VARINT = 10


def check_bytes(data: Bytes) -> None:
    if not isinstance(data, Bytes):
        raise UsageError(f"data must be bytes, not {type(data).__name__}")


def whole_numbers(values: Values, name: str) -> NDArray[Any]:
    try:
        array = np.frombuffer(values, np.uint8) if isinstance(values, bytes | bytearray) else np.asarray(values)
    except ValueError:
        raise UsageError(f"{name} must be one row of whole numbers") from None
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise UsageError(f"{name} must be one row of whole numbers, not {array.dtype} of shape {array.shape}")
    return array


def from_base64(text: str | bytes) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except (ValueError, TypeError) as error:
        raise UsageError(f"it is not padded base64 ({error})") from None


def pack_nine_bit(values: Values) -> bytes:
    """Values 0..511 at nine bits each, lowest bit first: eight values fill nine bytes."""
    array = whole_numbers(values, "values")
    if array.size and not 0 <= array.min() <= array.max() < 512:
        at = int(np.argmax((array < 0) | (array > 511)))
        raise UsageError(f"value {at} is {array[at]}, outside 0..511")
    groups = np.zeros((-(-len(array) // 8), 8), np.uint16)
    groups.reshape(-1)[: len(array)] = array
    packed = np.empty((len(groups), 9), np.uint8)
    packed[:, 0], packed[:, 8] = groups[:, 0], groups[:, 7] >> 1  # assigning keeps the low byte
    for at in range(1, 8):
        packed[:, at] = groups[:, at] << at | groups[:, at - 1] >> 9 - at
    return packed.reshape(-1)[: -(-9 * len(array) // 8)].tobytes()


def unpack_nine_bit(data: Bytes, *, strict: bool = False) -> NDArray[np.uint16]:
    """The values that `pack_nine_bit` packed.

    `strict` refuses what that never writes: spare bits that are set, or a whole spare byte.
    The format has no count, so data cut at a value's edge cannot be told from shorter data.
    """
    check_bytes(data)
    raw = np.frombuffer(bytes(data), np.uint8)
    count, spare = divmod(8 * len(raw), 9)
    if strict and spare and (spare == 8 or raw[-1] >> 8 - spare):
        raise UsageError(
            f"its last {spare} bits are neither a value nor padding: it is cut short, or not nine-bit data"
        )
    groups = np.zeros((-(-len(raw) // 9), 9), np.uint16)
    groups.reshape(-1)[: len(raw)] = raw
    values = np.empty((len(groups), 8), np.uint16)
    for at in range(8):
        values[:, at] = (groups[:, at] | groups[:, at + 1] << 8) >> at & 511
    return values.reshape(-1)[:count]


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
    """(start, length) pairs in order, as base64 of varints that give each one's gap and length."""
    data = b"".join(encode_varint(gap) + encode_varint(length) for gap, length in _gaps(starts, lengths))
    return base64.b64encode(data).decode()


def decode_windows(text: str | bytes) -> tuple[list[int], list[int]]:
    """The starts and the lengths of the windows that `encode_windows` encoded."""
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
