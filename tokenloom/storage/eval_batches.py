"""A fixed set of evaluation batches, with a fingerprint that tells whether two runs were scored on the same ids."""

import warnings
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from tokenloom.errors import UsageError

if TYPE_CHECKING:
    import torch


def fingerprint(batches: Iterable[Any]) -> str:
    """The SHA-256 of all the ids in order, as little-endian int64. The shapes are not part of it."""
    digest = sha256()
    for batch in batches:
        try:
            ids = np.asarray(batch.cpu() if hasattr(batch, "cpu") else batch)
        except ValueError:
            raise UsageError("a batch has rows of different lengths") from None
        if ids.size and (ids.dtype.kind not in "iu" or int(ids.max()) >= 2**63):
            raise UsageError(f"a batch holds {ids.dtype} values, which are not ids that fit in int64")
        digest.update(np.ascontiguousarray(ids, "<i8").tobytes())
    return digest.hexdigest()


class EvalBatches(Sequence["torch.Tensor"]):
    """int64 tensors of [batch_size, seq_len]. Compare `shapes` too: other cuts of the same ids share a fingerprint."""

    def __init__(self, batches: Iterable[Any], count: int) -> None:
        import torch

        self._batches = [torch.as_tensor(batch).to(torch.int64) for batch in batches]
        if not self._batches:
            raise UsageError("there are too few tokens for even one evaluation batch: make the batches smaller")
        if len(self._batches) < count:
            warnings.warn(f"there are only {len(self._batches)} evaluation batches, not {count}", stacklevel=3)
        self.fingerprint: str = fingerprint(self._batches)
        self.shapes: list[tuple[int, ...]] = [tuple(batch.shape) for batch in self._batches]

    def __len__(self) -> int:
        return len(self._batches)

    @overload
    def __getitem__(self, index: int) -> "torch.Tensor": ...

    @overload
    def __getitem__(self, index: slice) -> list["torch.Tensor"]: ...

    def __getitem__(self, index: int | slice) -> Any:
        return self._batches[index]
