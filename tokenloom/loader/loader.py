"""Batches as a pure function of a global sample number, so that a run resumes exactly on any number of GPUs."""

import copy
import mmap
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.context import get_spawning_popen
from typing import TYPE_CHECKING, Any, Literal, Self

import torch
from torch.utils.data import IterableDataset, get_worker_info

from tokenloom.errors import ResumeError, UsageError, at_least, one_of
from tokenloom.loader.batch import Batch, origin_of
from tokenloom.loader.batcher import batcher_for
from tokenloom.loader.mixed_order import AnyOrder
from tokenloom.loader.mixture import Mixture
from tokenloom.loader.order import LongDocuments, Windows, windows_of
from tokenloom.loader.packing import PackingCounts
from tokenloom.loader.ranks import compare_versions, is_distributed, resolve_rank
from tokenloom.loader.trainers import (
    BARE,
    check_lightning,
    lightning_trainer,
    read_ahead_by_lightning,
    refuse_accelerate,
    state_left_by_lightning,
)
from tokenloom.storage.dataset import Split

if TYPE_CHECKING:
    from tokenloom.tracing.answers import Row


class Loader(IterableDataset[Batch]):
    """Row i of rank r's batch at step s is sample `sample_offset + (s * world_size + r) * batch_size + i`.

    Args:
        split: What to read, such as `data.train`, or a `Mixture`.
        seq_len: Tokens in a row.
        batch_size: Rows in this rank's batch.
        seed: With the epoch, decides the order.
        rank: This process's rank. By default torch.distributed's, or 0.
        world_size: The number of ranks. By default torch.distributed's, or 1.
        device: Where the tensors go.
        epochs: How many times to give each sequence. By default the loader never ends.
        samples: Instead, the sample at which the run ends.
        shuffle: `feistel` over all sequences; `blocks`, a few shards at a time; `affine`; or `none`.
        labels: `aligned` labels equal the inputs, for models that shift them, as Hugging Face's do.
            `shifted` labels are the next tokens.
        windows: Sequences are seq_len + 1 tokens. `shared` ones overlap by one token; `disjoint` ones do not.
            `packed` rows hold whole documents instead, by best fit, and then padding. They imply `documents`.
        long_documents: What becomes of one that is longer than a packed row: `split` into rows, `cut`, or `drop`.
        documents: Add `position_ids` and `cu_seqlens`, and set labels that cross a document's edge to -100.
        sample_offset: The sample at which step 0 begins.
    """

    def __init__(
        self,
        split: Split | Mixture,
        seq_len: int,
        batch_size: int,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        device: torch.device | str = "cpu",
        epochs: int | None = None,
        shuffle: Literal["feistel", "blocks", "affine", "none"] | bool = "feistel",
        labels: Literal["aligned", "shifted"] = "aligned",
        windows: Windows = "shared",
        documents: bool = False,
        sample_offset: int = 0,
        samples: int | None = None,
        long_documents: LongDocuments = "split",
    ) -> None:
        batcher = batcher_for(
            split, seq_len, seed, shuffle, windows_of(windows, long_documents), epochs, samples, documents=documents
        )
        self._knows_ranks = world_size is not None or is_distributed()
        rank, world_size = resolve_rank(rank, world_size)
        at_least(1, batch_size=batch_size)
        at_least(0, sample_offset=sample_offset)
        one_of(["aligned", "shifted"], labels=labels)
        if (device := torch.device(device)).type == "cuda" and not torch.cuda.is_available():
            raise UsageError(f"device is {device}, and torch finds no CUDA device here")
        shift = int(labels == "shifted")
        self._batcher = replace(
            batcher, batch_size=int(batch_size), rank=rank, world_size=world_size, shift=shift, device=device
        )
        self._offset = int(sample_offset)
        self._evaluates = self._has_state = False
        self._rewind()
        self._compare_versions()

    def _compare_versions(self) -> None:
        for part in self._order.parts if self.world_size > 1 else ():
            compare_versions(part.split)

    def _check_trainer(self) -> None:
        if trainer := lightning_trainer():
            if not self._has_state and (state := state_left_by_lightning(trainer, self)):
                self.load_state_dict(state)
            untouched = not (self._evaluates or self._position or self._has_state)
            check_lightning(trainer, knows_ranks=self._knows_ranks, at_start=untouched, finite=self._end is not None)

    def set_epoch(self, epoch: int) -> None:
        """Changes nothing: the order goes by the sample. accelerate calls it, and is refused if it would do harm."""
        refuse_accelerate(self.world_size)

    def _rewind(self) -> None:
        self._served_elsewhere = mmap.mmap(-1, 1)  # a flag that a forked worker can raise for its parent
        self._position = self._step_zero = self._offset
        self._starts_over = False  # at the next pass
        self._worker_position: int | None = None  # in a DataLoader's worker, where its own next batch begins
        self._worker_resumes = False

    def __getstate__(self) -> dict[str, Any]:
        if get_spawning_popen():  # a spawned worker shares no memory, so the flag is raised as it is sent off
            self._check_trainer()
            self._served_elsewhere[0] = 1
        return vars(self) | {"_served_elsewhere": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _served_elsewhere=mmap.mmap(-1, 1))

    @property
    def rank(self) -> int:
        return self._batcher.rank

    @property
    def world_size(self) -> int:
        return self._batcher.world_size

    @property
    def batch_size(self) -> int:
        return self._batcher.batch_size

    @property
    def num_sequences(self) -> int:
        """In one epoch; of a mixture, in one of each part."""
        return self._order.count

    @property
    def packing(self) -> PackingCounts:
        """For packed windows, in an epoch: `rows`, their `fill`, the `long_documents`, and the `tokens_left_out`."""
        if not self._order.parts[0].is_packed:
            raise UsageError('this loader does not pack: give it windows="packed"')
        counts = [part.packing.counts for part in self._order.parts]
        return PackingCounts(
            rows=self.num_sequences,
            fill=sum(each["fill"] * each["rows"] for each in counts) / self.num_sequences,
            long_documents=sum(each["long_documents"] for each in counts),
            tokens_left_out=sum(each["tokens_left_out"] for each in counts),
        )

    def __len__(self) -> int:
        """The batches of a whole finite run, the same on every rank."""
        if self._end is None:
            raise TypeError("this loader is endless; give it epochs or samples")
        return len(range(self._offset, self._end, self._global_batch))

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        """Go on from the current position. Start again after a finite run's last batch, and always in evaluation."""
        self._compare_versions()  # the process group may be younger than the loader
        if worker := get_worker_info():
            self._check_trainer()
            if self._batcher.device.type != "cpu":
                raise UsageError("a DataLoader's workers give CPU batches: leave device out, and call batch.to(device)")
            if not self._worker_resumes or self._worker_position is None:
                first = self._offset if self._starts_over else self._position
                self._worker_position = first + worker.id * self._global_batch
            self._served_elsewhere[0] = 1
            self._worker_resumes = False
            return self._serve_worker(self._worker_position, worker.num_workers * self._global_batch)
        if self._starts_over:
            self._has_state = True  # what a trainer saved has been used, or is of no use any more
            self._rewind()
        return self._serve_evaluation(self._position) if self._evaluates else self._serve()

    def batch_at(self, step: int) -> Batch:
        """Any step's batch, at once. It leaves the position alone."""
        at_least(0, step=step)
        batch = next(
            self._batcher.batches(self._offset + int(step) * self._global_batch, self._global_batch, only_one=True),
            None,
        )
        if batch is None:
            raise UsageError(f"step {step} is past the end: the run has {len(self)} steps")
        return batch

    def explain(self, batch: Batch) -> "list[Row]":
        """For each row of a batch, the documents that it came from, with their files, rows and texts."""
        from tokenloom.loader.explaining import rows_of

        if origin_of(batch) != self._order.description:
            raise UsageError(f"the batch came from {origin_of(batch)}, and this loader has {self._order.description}")
        real = batch.indices >= 0
        parts = (torch.zeros_like(batch.indices) if batch.parts is None else batch.parts)[real].cpu().numpy()
        return rows_of(self._order, parts, batch.indices[real].cpu().numpy(), [self.rank] * len(parts))

    def for_evaluation(self, *, wrap: bool = False) -> Self:
        """This loader's sequences in order, each once over all ranks; with `wrap`, round and round with no padding.

        Every pass starts at the beginning, unless a state was loaded for it. A mixture gives part after part.
        """
        other = copy.copy(self)
        order = self._order.for_evaluation()
        other._batcher, other._offset = replace(self._batcher, order=order, end=None if wrap else order.count), 0
        other._evaluates = True
        other._rewind()
        return other

    def state_dict(self, after: Batch | None = None) -> dict[str, Any]:
        """A few JSON values, the same on every rank. Behind a DataLoader's workers, name the last batch consumed."""
        # The last three do not bind a resumed run. They let `explain` tell which samples a step had.
        state = self._order.identity | {
            "global_batch_size": self._global_batch,
            "step_zero": self._step_zero,
            "end": self._end,
        }
        if after is not None:
            if origin_of(after) != self._order.description:
                raise ResumeError(
                    f"the batch came from {origin_of(after)}, and this loader has {self._order.description}"
                )
            return state | {"samples": after.samples}
        if (worker := get_worker_info()) and self._worker_position is not None:  # StatefulDataLoader asks each worker
            return state | {"samples": self._worker_position, "worker": [worker.id, worker.num_workers]}
        if self._served_elsewhere[0]:
            raise ResumeError(
                "this loader's batches came through a DataLoader's workers, so it cannot know how many were consumed: "
                "call state_dict(after=batch), or use torchdata's StatefulDataLoader"
            )
        return state | {"samples": self._position - read_ahead_by_lightning(self) * self._global_batch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a saved state, with any world size and batch size."""
        position, self._has_state = self._order.position(state), True
        if "worker" not in state:
            self._rewind()
            if position == self._end and lightning_trainer():  # which goes on to its next epoch
                return
            self._position = position
            self._step_zero += (position - self._offset) % self._global_batch  # not 0 after a change of batch size
            return
        if self._end is None and lightning_trainer():
            raise ResumeError(f"Lightning had read a batch ahead of this state, and would skip it: {BARE}")
        worker = get_worker_info()
        now = [worker and [worker.id, worker.num_workers], self._global_batch]
        if now != (saved := [list(state["worker"]), state["global_batch_size"]]):
            raise ResumeError(
                f"cannot resume: the state belongs to worker {saved[0]} with a global batch of {saved[1]}, and this is "
                f"{now[0]} with {now[1]}; a state from state_dict(after=batch) fits any"
            )
        self._worker_position, self._worker_resumes = position, True

    @property
    def _global_batch(self) -> int:
        return self._batcher.global_batch

    @property
    def _order(self) -> AnyOrder:
        return self._batcher.order

    @property
    def _end(self) -> int | None:
        return self._batcher.end

    def _serve(self) -> Iterator[Batch]:
        self._check_trainer()  # not before the first batch: Lightning tries an iterator before it loads a state
        while True:
            for batch in self._batcher.batches(self._position, self._global_batch):
                # Before the batch is given: a trainer that knows the length never asks for one more.
                self._position, self._starts_over = batch.samples, batch.samples == self._end
                yield batch
                if self._position != batch.samples:  # a state was loaded, or another iterator moved on
                    break
            else:
                self._starts_over = True
                return

    def _serve_evaluation(self, position: int) -> Iterator[Batch]:
        self._check_trainer()
        self._starts_over = True
        for batch in self._batcher.batches(position, self._global_batch):
            self._position, self._starts_over = batch.samples, True
            yield batch

    def _serve_worker(self, position: int, stride: int) -> Iterator[Batch]:
        for batch in self._batcher.batches(position, stride):
            self._worker_position = position = position + stride
            yield batch
