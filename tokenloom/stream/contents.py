"""What a stream's item holds. An item is a text, a list of ids, or a row with either."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.sources.fields import field_of
from tokenloom.storage.reasons import Reason

Ids = NDArray[np.int64]
Document = str | Mapping[str, Any] | Sequence[int] | NDArray[Any]


def content_of(document: Document, text_field: str) -> str | Ids | Reason:
    """Its text, its ids, or why it has neither. A row's ids are in "ids", and count only if it has no text field."""
    value: Any = document
    if isinstance(document, Mapping):
        value = field_of(dict(document), text_field)
        if value is not Reason.MISSING or "ids" not in document:
            return value if isinstance(value, str | Reason) else Reason.BAD_ROW
        value = document["ids"]
    if isinstance(document, str):
        return document
    try:
        ids = np.asarray(value)
    except ValueError:
        return Reason.BAD_ROW
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        return Reason.NULL if value is None else Reason.BAD_ROW
    return ids.astype(np.int64, copy=False)
