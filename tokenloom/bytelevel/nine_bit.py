"""Values 0..511 at nine bits each, lowest bit first: eight values fill nine bytes."""

import numpy as np
from numpy.typing import NDArray

from tokenloom.bytelevel.values import Bytes, Values, check_bytes, whole_numbers
from tokenloom.errors import UsageError


def pack_nine_bit(values: Values) -> bytes:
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
    """`strict` refuses what `pack_nine_bit` never writes: spare bits that are set, or a whole spare byte.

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
