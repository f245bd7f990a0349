"""One rank's batches, from any sample number. It keeps no position: the loader does."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from tokenloom.loader.batch import IGNORED, Batch, CudaTransfer, Pair, widen_on_host
from tokenloom.loader.boundaries import Boundaries, BoundaryPlan
from tokenloom.loader.order import Order
from tokenloom.loader.shuffles import SHARDS_AT_ONCE
from tokenloom.storage.shards import Numbers

# The order is worked out for this many rows at once. Document edges take memory by the token, so those are capped too.
_PLANNED_SAMPLES = 1 << 14
_PLANNED_TOKENS = 1 << 24


@dataclass(frozen=True)
class Batcher:
    order: Order
    batch_size: int
    rank: int
    world_size: int
    end: int | None  # the sample at which a finite run ends
    shift: int  # of the labels
    documents: bool
    device: torch.device

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_transfer"}

    @property
    def global_batch(self) -> int:
        return self.batch_size * self.world_size

    def batches(self, position: int, stride: int, *, only_one: bool = False) -> Iterator[Batch]:
        """This rank's share of the global batches that begin at position, position + stride, and so on."""
        order, shards, end = self.order, self.order.split.shards, self.end or 2**63 - 1
        rows = np.arange(self.batch_size) + self.rank * self.batch_size
        planned = min(_PLANNED_SAMPLES, _PLANNED_TOKENS // order.seq_len) if self.documents else _PLANNED_SAMPLES
        steps = 1 if only_one else max(1, min(planned // self.batch_size, 4 * order.count // stride))
        while position < end:
            firsts = np.arange(position, min(end, position + steps * stride), stride)
            samples = firsts[:, None] + rows
            sequences = order.sequences(samples.ravel()).reshape(samples.shape)
            starts = order.starts(sequences) + order.split.start
            places = shards.places(starts, order.seq_len + 1)
            sequences[samples >= end] = -1
            real = np.count_nonzero(samples < end, axis=1).tolist()
            plan = BoundaryPlan(shards, starts, sum(real), order.seq_len, self.shift) if self.documents else None
            for step, first in enumerate(firsts.tolist()):
                if shards.is_fetched and not only_one:
                    self._fetch_ahead(first, end)
                consumed = min(end, first + self.global_batch)
                found = plan.of_batch(step) if plan else None
                yield self._batch(places[step, : real[step]], sequences[step].copy(), consumed, found)
            position += steps * stride

    @cached_property
    def _transfer(self) -> Callable[[Any, int], Pair]:
        return CudaTransfer(self.device) if self.device.type == "cuda" else widen_on_host

    def _batch(self, places: Numbers, sequences: Numbers, consumed: int, found: Boundaries | None) -> Batch:
        order, on_cuda = self.order, self.device.type == "cuda"
        ids = order.split.shards.gather(places, order.seq_len + 1, self.batch_size)
        inputs, labels = self._transfer(ids, self.shift)
        batch = Batch(inputs, labels, torch.from_numpy(sequences), consumed, _origin=order.description)
        if len(places) < self.batch_size:
            labels[len(places) :] = IGNORED
        if found:
            crossing = torch.from_numpy(found.crossing).to(labels.device, non_blocking=on_cuda)
            labels.view(-1).index_fill_(0, crossing, IGNORED)
            batch.position_ids = torch.from_numpy(found.position_ids.reshape(self.batch_size, -1))
            batch.cu_seqlens, batch.max_seqlen = torch.from_numpy(found.cu_seqlens), found.max_seqlen
        return batch if self.device.type == "cpu" else batch.to(self.device, non_blocking=on_cuda)

    def _fetch_ahead(self, position: int, end: int) -> None:
        """Now and then, sample the order a few shards' worth ahead, and start fetching where it lands."""
        order = self.order
        horizon = max(1, min(order.count, SHARDS_AT_ONCE * int(order.firsts[1]) or order.count))
        if order.split.shards.due(position * 4 // horizon):
            samples = position + np.arange(256) * horizon // 256
            order.split.shards.fetch_ahead(order.starts(order.sequences(samples[samples < end])) + order.split.start)
