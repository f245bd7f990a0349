"""One rank's batch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch

IGNORED = -100  # the label that torch's cross entropy leaves out


@dataclass
class Batch:
    input_ids: torch.Tensor  # int64 [batch_size, seq_len]
    labels: torch.Tensor
    indices: torch.Tensor  # each row's sequence number; -1 for a row of padding
    samples: int  # consumed by all ranks once this batch is
    position_ids: torch.Tensor | None = None
    cu_seqlens: torch.Tensor | None = None  # int32 edges of the documents' parts, over the flattened batch
    max_seqlen: int | None = None
    _origin: str = ""  # the order that `samples` counts in

    def to(self, device: torch.device | str, *, non_blocking: bool = False) -> Self:
        return self._each(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        """What `DataLoader(pin_memory=True)` calls."""
        return self._each(torch.Tensor.pin_memory)

    def _each(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Self:
        changed: dict[str, Any] = {
            k: change(value) for k, value in vars(self).items() if isinstance(value, torch.Tensor)
        }
        return replace(self, **changed)


def origin_of(batch: Batch) -> str:
    return batch._origin
