"""One rank's batches, from any sample number, as int64 tensors on its device. It keeps no position: the loader does."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tokenloom.dataset import Split
from tokenloom.errors import UsageError, at_least
from tokenloom.loader.batch import IGNORED, Batch
from tokenloom.loader.mixed_order import AnyOrder, MixedOrder, by_part, order_of
from tokenloom.loader.mixture import Mixture
from tokenloom.loader.plan import Boundaries, Plan, Untrained
from tokenloom.loader.shuffles import SHARDS_AT_ONCE
from tokenloom.storage.shards import Numbers, flags

# The order is worked out for this many rows at once. Documents take memory by the token, so those are capped too.
_PLANNED_SAMPLES = 1 << 14
_PLANNED_TOKENS = 1 << 24
_SENT_TOKENS = 1 << 21  # to a device at once: each call to it costs more than a batch's copy


@dataclass(frozen=True)
class Batcher:
    order: AnyOrder
    batch_size: int
    rank: int
    world_size: int
    end: int | None  # the sample at which a finite run's first pass ends
    shift: int  # of the labels
    documents: bool
    device: torch.device

    @property
    def global_batch(self) -> int:
        return self.batch_size * self.world_size

    @cached_property
    def has_masks(self) -> bool:
        return any(part.split.shards.have_masks for part in self.order.parts)

    @property
    def _widens_on_host(self) -> bool:
        return self.device.type == "cpu"

    def batches(self, position: int, end: int, stride: int, *, only_one: bool = False) -> Iterator[Batch]:
        """This rank's share of the global batches that begin at position, position + stride, and so on to end."""
        order = self.order
        rows = np.arange(self.batch_size) + self.rank * self.batch_size
        planned = min(_PLANNED_SAMPLES, _PLANNED_TOKENS // order.seq_len)
        steps = 1 if only_one else max(1, min(planned // self.batch_size, 4 * order.count // stride))
        fetches = not only_one and any(part.split.shards.is_fetched for part in order.parts)
        while position < end:
            firsts = np.arange(position, min(end, position + steps * stride), stride)
            consumed = np.minimum(end, firsts + self.global_batch).tolist()
            batches = self.of_samples((firsts[:, None] + rows).ravel(), consumed, end)
            for first, samples in zip(firsts.tolist(), consumed, strict=True):
                order.refuse_beyond(samples)  # on every rank at the same step, or the others would wait for this one
                if fetches:
                    self._fetch_ahead(first, end)
                yield next(batches)
            position += steps * stride

    def of_samples(self, samples: Numbers, consumed: list[int], end: int) -> Iterator[Batch]:
        """A batch for each of `consumed`, which share the samples evenly. Those from `end` on are padding."""
        plan, size = Plan(self.order, samples, end), len(samples) // len(consumed)
        positions = np.dtype(np.int64) if self._widens_on_host else np.min_scalar_type(self.order.seq_len)
        found = Boundaries(plan, size, self.shift, positions) if self.documents else None
        untrained = Untrained(plan, self.shift)
        if self._widens_on_host:
            for first, count in zip(range(0, len(samples), size), consumed, strict=True):
                yield self._on_host(plan, untrained, found, first, first + size, count)
        else:
            together = max(1, _SENT_TOKENS // (size * self.order.seq_len))
            for step in range(0, len(consumed), together):
                yield from self._on_device(plan, untrained, found, step * size, size, consumed[step : step + together])

    def _batch(self, inputs: torch.Tensor, labels: torch.Tensor, indices: torch.Tensor, consumed: int) -> Batch:
        return Batch(
            inputs,
            labels,
            indices,
            consumed,
            _origin=self.order.description,
            _shifted=bool(self.shift),
            _masked=self.has_masks,
        )

    def _on_host(
        self, plan: Plan, untrained: Untrained, found: Boundaries | None, first: int, end: int, consumed: int
    ) -> Batch:
        ids, wrap = plan.ids(first, end), torch.from_numpy
        # One allocation: the allocator would return several smaller ones to the system, and fault them in each time.
        inputs, labels = np.empty((2, end - first, self.order.seq_len), np.int64)
        inputs[:] = ids[:, :-1]
        labels[:] = ids[:, 1:] if self.shift else inputs
        if stretches := untrained.within(first, end):
            flat = labels.reshape(-1)
            for start, stop in zip(*(each.tolist() for each in stretches), strict=True):
                flat[start:stop] = IGNORED
        batch = self._batch(wrap(inputs), wrap(labels), wrap(plan.sequences[first:end].copy()), consumed)
        if isinstance(self.order, MixedOrder):
            batch.parts = wrap(plan.parts[first:end].copy())
        if found:
            labels.reshape(-1)[found.crossing(first, end)] = IGNORED
            batch.position_ids, batch.cu_seqlens = wrap(found.positions(first, end)), wrap(found.edges(first, end))
            batch.max_seqlen = found.longest[first]
        return batch

    def _on_device(
        self, plan: Plan, untrained: Untrained, found: Boundaries | None, first: int, size: int, consumed: list[int]
    ) -> Iterator[Batch]:
        """Several batches cross at once, narrow, and are widened there. Nothing here waits for the device."""
        end = first + size * len(consumed)
        ids, spans = plan.ids(first, end), list(pairwise(range(first, end + 1, size)))
        sent = self._send(ids)
        inputs = _widened(sent[:, :-1])
        labels = _widened(sent[:, 1:]) if self.shift else inputs.clone()
        if stretches := untrained.within(first, end):
            labels.view(-1).masked_fill_(self._send(flags(*stretches, labels.numel())).bool(), IGNORED)
        numbers = self._send(np.stack([plan.sequences[first:end], plan.parts[first:end]]))
        made = [inputs, labels, numbers]
        batches = list(map(self._batch, *(torch.split(each, size) for each in (inputs, labels, numbers[0])), consumed))
        if isinstance(self.order, MixedOrder):
            for batch, parts in zip(batches, torch.split(numbers[1], size), strict=True):
                batch.parts = parts
        if found:
            labels.view(-1).index_fill_(0, self._send(found.crossing(first, end)), IGNORED)
            positions = _widened(self._send(found.positions(first, end)))
            edges = [found.edges(*span) for span in spans]
            made += [positions, all_edges := self._send(np.concatenate(edges))]
            each = zip(
                batches, torch.split(positions, size), torch.split(all_edges, [*map(len, edges)]), spans, strict=True
            )
            for batch, position_ids, cu_seqlens, span in each:
                batch.position_ids, batch.cu_seqlens = position_ids, cu_seqlens
                batch.max_seqlen = found.longest[span[0]]
        return self._in_any_stream(batches, made) if self.device.type == "cuda" else iter(batches)

    def _send(self, values: NDArray[Any]) -> torch.Tensor:
        """torch has few operations on unsigned types, so they cross as the signed ones.

        Its allocator of pinned memory reuses a buffer only when its copy is done, and takes a new one until then.
        """
        signed, pin = values.view(f"i{values.itemsize}"), self.device.type == "cuda"
        host = torch.empty(values.shape, dtype=getattr(torch, signed.dtype.name), device="cpu", pin_memory=pin)
        host.numpy()[:] = signed
        return host.to(self.device, non_blocking=pin)

    def _in_any_stream(self, batches: list[Batch], made: list[torch.Tensor]) -> Iterator[Batch]:
        ready = (maker := torch.cuda.current_stream(self.device)).record_event()
        for batch in batches:
            if (stream := torch.cuda.current_stream(self.device)) != maker:
                stream.wait_event(ready)
                for tensor in made:
                    tensor.record_stream(stream)
            yield batch

    def _fetch_ahead(self, position: int, end: int) -> None:
        """Now and then, sample the order a few shards' worth ahead, and start fetching where it lands."""
        parts = self.order.parts
        horizon = max(1, min(min(part.count, SHARDS_AT_ONCE * int(part.firsts[1]) or part.count) for part in parts))
        horizon = max(horizon, min(self.order.count, 64 * self.global_batch)) if len(parts) > 1 else horizon
        fetched = {id(part.split.shards): part.split.shards for part in parts if part.split.shards.is_fetched}
        if due := [shards for shards in fetched.values() if shards.due(position * 4 // horizon)]:
            samples = position + np.arange(256) * horizon // 256
            drawn, sequences = self.order.draw(samples[samples < end])
            starts = [
                (parts[part].split.shards, parts[part].runs(sequences[own]).starts) for part, own in by_part(drawn)
            ]
            for shards in due:
                shards.fetch_ahead(
                    np.concatenate([np.empty(0, np.int64), *(s for owner, s in starts if owner is shards)])
                )


def batcher_for(
    data: Split | Mixture,
    seq_len: int,
    seed: int,
    shuffle: str | bool,
    windows: str,
    epochs: int | None,
    samples: int | None,
    *,
    documents: bool,
) -> Batcher:
    """From a user's arguments: one for single rows, on the host and on one rank."""
    at_least(1, seq_len=seq_len, epochs=1 if epochs is None else epochs, samples=1 if samples is None else samples)
    at_least(0, seed=seed)
    order = order_of(data, int(seq_len), int(seed), shuffle, windows)
    if epochs and (samples or isinstance(order, MixedOrder)):
        raise UsageError(
            "give epochs or samples, not both; a mixture takes samples, since each part has its own epochs"
        )
    for part in order.parts:
        if documents := documents or part.is_packed:
            part.split.contents()  # refuses plain token files now, and not at the first batch
        if order.shuffle in ("feistel", "affine") and not part.split.shards.fit_in_cache():
            advice = 'use shuffle="blocks", or raise TOKENLOOM_CACHE_SIZE'
            message = f"{part.split.name} is larger than the node's cache, so shards will be refetched: {advice}"
            warnings.warn(message, stacklevel=3)
    end = int(samples) if samples else epochs and int(epochs) * order.count
    order.refuse_beyond(end or 0)
    return Batcher(order, 1, 0, 1, end, 0, documents, torch.device("cpu"))


def _widened(signed: torch.Tensor) -> torch.Tensor:
    return signed.to(torch.int64).bitwise_and_((1 << 8 * signed.element_size()) - 1).contiguous()
