"""One rank's batch, and how its narrow ids become int64 tensors on the loader's device."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

IGNORED = -100  # the label that torch's cross entropy leaves out
Pair = tuple[torch.Tensor, torch.Tensor]

_BUFFERS = 4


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


def widen_on_host(ids: NDArray[Any], shift: int) -> Pair:
    """Inputs and labels from windows of seq_len + 1. They share no memory."""
    # One allocation: the allocator would return two smaller ones to the system, and fault them in for each batch.
    inputs, labels = np.empty((2, len(ids), ids.shape[1] - 1), np.int64)
    inputs[:] = ids[:, :-1]
    labels[:] = ids[:, 1:] if shift else ids[:, :-1]
    return torch.from_numpy(inputs), torch.from_numpy(labels)


def widen(signed: torch.Tensor, shift: int) -> Pair:
    """The same from a tensor. torch has few operations on unsigned types, so ids cross as the signed ones."""
    mask = (1 << 8 * signed.element_size()) - 1
    inputs = signed[:, :-1].to(torch.int64).bitwise_and_(mask).contiguous()
    return inputs, signed[:, 1:].to(torch.int64).bitwise_and_(mask).contiguous() if shift else inputs.clone()


class CudaTransfer:
    """Copies through a ring of pinned buffers on a side stream, so that neither the host nor the model waits."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._ring: deque[tuple[torch.Tensor, Any]] = deque()

    def __call__(self, ids: NDArray[Any], shift: int) -> Pair:
        signed = ids.view(f"i{ids.itemsize}")
        if len(self._ring) < _BUFFERS:
            pinned = torch.empty(ids.shape, dtype=getattr(torch, signed.dtype.name), device="cpu", pin_memory=True)
        else:
            pinned, copied = self._ring.popleft()
            copied.synchronize()  # never written while its last copy is in flight
        pinned.numpy()[:] = signed
        with torch.cuda.stream(self._stream):
            narrow = pinned.to(self._device, non_blocking=True)
            copied = self._stream.record_event()
        self._ring.append((pinned, copied))
        consumer = torch.cuda.current_stream(self._device)
        consumer.wait_event(copied)
        narrow.record_stream(consumer)  # or the allocator could give its memory to the next copy
        return widen(narrow, shift)
