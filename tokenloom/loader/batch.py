"""One rank's batch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from tokenloom.errors import UsageError

IGNORED = -100  # the label that torch's cross entropy leaves out


@dataclass
class Batch:
    """One rank's rows for one step.

    `model(**batch)` calls a Hugging Face model with it, and keeps its documents apart if it knows of them.
    """

    input_ids: torch.Tensor  # int64 [batch_size, seq_len]
    labels: torch.Tensor
    indices: torch.Tensor  # each row's sequence number, in its part if there are parts; -1 for a row of padding
    samples: int  # consumed by all ranks once this batch is
    position_ids: torch.Tensor | None = None
    cu_seqlens: torch.Tensor | None = None  # int32 edges of the documents' parts, over the flattened batch
    max_seqlen: int | None = None
    _origin: str = ""  # the order that `samples` counts in
    parts: torch.Tensor | None = None  # from a mixture: each row's place in its `names`, or -1
    _shifted: bool = False
    _masked: bool = False  # its data has loss masks

    def to(self, device: torch.device | str, *, non_blocking: bool = False) -> Self:
        return self._each(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        """This batch in pinned memory. `DataLoader(pin_memory=True)` calls it."""
        return self._each(torch.Tensor.pin_memory)

    def keys(self) -> list[str]:
        return list(self._arguments())

    def __getitem__(self, name: str) -> Any:
        return self._arguments()[name]

    def _arguments(self) -> dict[str, Any]:
        if self._shifted:
            raise UsageError('a Hugging Face model shifts the labels itself: give the loader labels="aligned"')
        tensors = {"input_ids": self.input_ids, "labels": self.labels}
        if self.position_ids is None:
            return tensors
        return tensors | apart(self.position_ids, self.cu_seqlens, self.max_seqlen)

    def _each(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Self:
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, torch.Tensor)}
        changed: dict[str, Any] = {name: change(tensor) for name, tensor in tensors.items()}
        return replace(self, **changed)


def apart(position_ids: torch.Tensor, cu_seqlens: torch.Tensor | None, max_seqlen: int | None) -> dict[str, Any]:
    """The arguments that keep a transformers model's attention within documents.

    It finds their edges in the positions, but only with no cache; and under flash attention, only in a single row.
    """
    return {
        "position_ids": position_ids,
        "use_cache": False,
        "cu_seq_lens_q": cu_seqlens,
        "cu_seq_lens_k": cu_seqlens,
        "max_length_q": max_seqlen,
        "max_length_k": max_seqlen,
    }


def origin_of(batch: Batch) -> str:
    """The description of the order that a batch came from."""
    return batch._origin
