"""One rank's batches, from any sample number, as int64 tensors on its device. It keeps no position: the loader does."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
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
_PLANNED_EPOCHS = 4  # of a small split
_SENT_TOKENS = 1 << 21  # to a device at once: each call to it costs more than a batch's copy


@dataclass(frozen=True)
class Batcher:
    """Makes one rank's share of an order's batches."""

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
        steps = min(planned // self.batch_size, _PLANNED_EPOCHS * order.count // stride)
        steps = 1 if only_one else max(1, steps)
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
        plan = Plan(self.order, samples, end)
        size = len(samples) // len(consumed)
        untrained = Untrained(plan, self.shift)
        boundaries = None
        if self.documents:
            positions = np.dtype(np.int64) if self._widens_on_host else np.min_scalar_type(self.order.seq_len)
            boundaries = Boundaries(plan, size, self.shift, positions)
        if self._widens_on_host:
            yield from self._on_host(plan, untrained, boundaries, size, consumed)
            return
        together = max(1, _SENT_TOKENS // (size * self.order.seq_len))
        for step in range(0, len(consumed), together):
            yield from self._on_device(plan, untrained, boundaries, step * size, size, consumed[step : step + together])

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
        self, plan: Plan, untrained: Untrained, boundaries: Boundaries | None, size: int, consumed: list[int]
    ) -> Iterator[Batch]:
        """A plan's batches, each in new memory of its own.

        A batch pushes all else out of the processor's cache, which makes each call between two batches several times
        as slow. So the small tensors are made first, for all of them.
        """
        indices = _tensors_of(plan.sequences, size)
        parts = _tensors_of(plan.parts, size) if isinstance(self.order, MixedOrder) else None
        for step, samples in enumerate(consumed):
            first = step * size
            end = first + size
            ids = plan.ids(first, end)
            # One allocation: the allocator would return two smaller ones to the system, and fault them in each time.
            both = np.empty((2, size, self.order.seq_len), np.int64)
            inputs, labels = both[0], both[1]
            batch = self._batch(torch.from_numpy(inputs), torch.from_numpy(labels), indices[step], samples)
            inputs[:] = ids[:, :-1]
            labels[:] = ids[:, 1:] if self.shift else inputs
            if stretches := untrained.within(first, end):
                flat = labels.reshape(-1)
                for start, stop in zip(*(each.tolist() for each in stretches), strict=True):
                    flat[start:stop] = IGNORED
            if parts:
                batch.parts = parts[step]
            if boundaries:
                labels.reshape(-1)[boundaries.crossing(first, end)] = IGNORED
                batch.position_ids = torch.from_numpy(boundaries.positions(first, end))
                batch.cu_seqlens = torch.from_numpy(boundaries.edges(first, end))
                batch.max_seqlen = boundaries.longest[first]
            yield batch

    def _on_device(
        self,
        plan: Plan,
        untrained: Untrained,
        boundaries: Boundaries | None,
        first: int,
        size: int,
        consumed: list[int],
    ) -> Iterator[Batch]:
        """Several batches, which cross at once as narrow ids and are widened there. Nothing waits for the device."""
        end = first + size * len(consumed)
        sent = self._send(plan.ids(first, end))
        inputs = _widened(sent[:, :-1])
        labels = _widened(sent[:, 1:]) if self.shift else inputs.clone()
        if stretches := untrained.within(first, end):
            is_untrained = self._send(flags(*stretches, labels.numel())).bool()
            labels.view(-1).masked_fill_(is_untrained, IGNORED)
        numbers = self._send(np.stack([plan.sequences[first:end], plan.parts[first:end]]))
        made = [inputs, labels, numbers]
        shares = [torch.split(tensor, size) for tensor in (inputs, labels, numbers[0])]
        batches = list(map(self._batch, *shares, consumed))
        if isinstance(self.order, MixedOrder):
            for batch, parts in zip(batches, torch.split(numbers[1], size), strict=True):
                batch.parts = parts
        if boundaries:
            labels.view(-1).index_fill_(0, self._send(boundaries.crossing(first, end)), IGNORED)
            positions = _widened(self._send(boundaries.positions(first, end)))
            first_rows = range(first, end, size)
            edges = [boundaries.edges(row, row + size) for row in first_rows]
            all_edges = self._send(np.concatenate(edges))
            made += [positions, all_edges]
            position_ids = torch.split(positions, size)
            cu_seqlens = torch.split(all_edges, [len(each) for each in edges])
            for step, batch in enumerate(batches):
                batch.position_ids = position_ids[step]
                batch.cu_seqlens = cu_seqlens[step]
                batch.max_seqlen = boundaries.longest[first_rows[step]]
        return self._in_any_stream(batches, made) if self.device.type == "cuda" else iter(batches)

    def _send(self, values: NDArray[Any]) -> torch.Tensor:
        """Copy values to the device. torch has few operations on unsigned types, so they cross as the signed ones.

        Its allocator of pinned memory reuses a buffer only when its copy is done, and takes a new one until then.
        """
        signed = values.view(f"i{values.itemsize}")
        pin = self.device.type == "cuda"
        host = torch.empty(values.shape, dtype=getattr(torch, signed.dtype.name), device="cpu", pin_memory=pin)
        host.numpy()[:] = signed
        return host.to(self.device, non_blocking=pin)

    def _in_any_stream(self, batches: list[Batch], made: list[torch.Tensor]) -> Iterator[Batch]:
        """Give the batches so that each is safe to use in the CUDA stream that is current when it is asked for."""
        maker = torch.cuda.current_stream(self.device)
        ready = maker.record_event()
        for batch in batches:
            if (stream := torch.cuda.current_stream(self.device)) != maker:
                stream.wait_event(ready)
                for tensor in made:
                    tensor.record_stream(stream)
            yield batch

    def _fetch_ahead(self, position: int, end: int) -> None:
        """Now and then, sample the order a few shards' worth ahead, and start fetching where it lands."""
        parts = self.order.parts
        horizon = self._horizon
        fetched = dict.fromkeys(part.split.shards for part in parts if part.split.shards.is_fetched)
        due = [shards for shards in fetched if shards.due(position * 4 // horizon)]
        if not due:
            return
        samples = position + np.arange(256) * horizon // 256
        drawn, sequences = self.order.draw(samples[samples < end])
        starts = {shards: [np.empty(0, np.int64)] for shards in due}
        for number, own in by_part(drawn):
            part = parts[number]
            if part.split.shards in starts:
                starts[part.split.shards].append(part.runs(sequences[own]).starts)
        for shards in due:
            shards.fetch_ahead(np.concatenate(starts[shards]))

    @cached_property
    def _horizon(self) -> int:
        """How many samples ahead to fetch: a few shards' worth of the smallest part, and 64 steps of a mixture."""
        parts = self.order.parts
        horizon = min(min(part.count, SHARDS_AT_ONCE * int(part.firsts[1]) or part.count) for part in parts)
        if len(parts) > 1:
            horizon = max(horizon, min(self.order.count, 64 * self.global_batch))
        return horizon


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
    """Check a user's arguments, and make a batcher of single rows, on the host and on one rank."""
    at_least(1, seq_len=seq_len, epochs=1 if epochs is None else epochs, samples=1 if samples is None else samples)
    at_least(0, seed=seed)
    order = order_of(data, int(seq_len), int(seed), shuffle, windows)
    if epochs and (samples or isinstance(order, MixedOrder)):
        raise UsageError(
            "give epochs or samples, not both; a mixture takes samples, since each part has its own epochs"
        )
    documents = documents or order.parts[0].is_packed
    for part in order.parts:
        if documents:
            part.split.contents()  # refuses plain token files now, and not at the first batch
        if order.shuffle in ("feistel", "affine") and not part.split.shards.fit_in_cache():
            advice = 'use shuffle="blocks", or raise TOKENLOOM_CACHE_SIZE'
            message = f"{part.split.name} is larger than the node's cache, so shards will be refetched: {advice}"
            warnings.warn(message, stacklevel=3)
    end = int(samples) if samples else epochs and int(epochs) * order.count
    order.refuse_beyond(end or 0)
    cpu = torch.device("cpu")
    return Batcher(order, batch_size=1, rank=0, world_size=1, end=end, shift=0, documents=documents, device=cpu)


def _tensors_of(numbers: Numbers, size: int) -> list[torch.Tensor]:
    """Cut numbers into tensors of this size, each with memory of its own."""
    return [torch.from_numpy(share.copy()) for share in numbers.reshape(-1, size)]


def _widened(signed: torch.Tensor) -> torch.Tensor:
    """Unsigned numbers that crossed as signed ones, as int64."""
    return signed.to(torch.int64).bitwise_and_((1 << 8 * signed.element_size()) - 1).contiguous()
