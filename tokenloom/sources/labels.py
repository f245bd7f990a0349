"""Which ids of a row that is already tokenized are trained on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.sources.slices import BadRow

_IGNORED = -100
_SWITCHES = ("assistant_masks", "completion_mask", "loss_mask")


class Labelled(bytes):
    """Ids as little-endian uint32, which alone give the hash, with a byte for each that says if it is trained on."""

    mask: bytes

    @classmethod
    def of(cls, ids: bytes, mask: bytes) -> "Labelled":
        labelled = cls(ids)
        labelled.mask = mask
        return labelled


def with_labels(content: bytes, row: dict[str, Any], labels: Any) -> bytes | BadRow:
    """A row's ids without its padding, and with their mask. `labels` is None if the source names no such field."""
    ids = np.frombuffer(content, "<u4")
    attended = _numbers(row.get("attention_mask"), len(ids))
    real = slice(None) if attended is None else attended != 0
    if labels is None:
        return _unheeded_mask(row, len(ids), real) or ids[real].tobytes()
    if (given := _numbers(labels, len(ids))) is None:
        return BadRow(f"has labels that are not a list of {len(ids):,} whole numbers, one for each id")
    if np.all((given == _IGNORED) | (given == ids)):
        mask = given != _IGNORED
    elif np.isin(given, (0, 1)).all():
        mask = given == 1
    else:
        return BadRow("has a label that is neither -100 nor the id in its own place: labels must not be shifted")
    if len(ids) and not mask[real].any():
        return BadRow("has nothing to train on: its labels leave out every id")
    return Labelled.of(ids[real].tobytes(), mask[real].tobytes())


def _unheeded_mask(row: dict[str, Any], count: int, real: Any) -> BadRow | None:
    for name, off in {"labels": _IGNORED, **dict.fromkeys(_SWITCHES, 0)}.items():
        if (given := _numbers(row.get(name), count)) is not None and (given[real] == off).any():
            return BadRow(f'has "{name}", which leaves some of its ids untrained: set labels_field: {name}')
    return None


def _numbers(value: Any, count: int) -> NDArray[np.int64] | None:
    if not isinstance(value, list) or len(value) != count or not set(map(type, value)) <= {int, bool}:
        return None
    try:
        return np.array(value, np.int64)
    except OverflowError:
        return None
