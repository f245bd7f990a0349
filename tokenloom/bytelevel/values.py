"""Checks on what callers hand in."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.errors import UsageError

Bytes = bytes | bytearray | memoryview
Values = Bytes | Sequence[int] | NDArray[Any]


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
