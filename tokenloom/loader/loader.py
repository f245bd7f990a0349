"""Batches as a pure function of a global sample number, so that a run resumes exactly on any number of GPUs."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.context import get_spawning_popen
from typing import TYPE_CHECKING, Any, Literal, Self

import torch
from torch.utils.data import IterableDataset, get_worker_info

from tokenloom.dataset import Split
from tokenloom.errors import ResumeError, UsageError, at_least, one_of
from tokenloom.loader import running
from tokenloom.loader.batch import Batch, origin_of
from tokenloom.loader.batcher import batcher_for
from tokenloom.loader.mixed_order import AnyOrder
from tokenloom.loader.mixture import Mixture
from tokenloom.loader.order import LongDocuments, Windows, windows_of
from tokenloom.loader.packing import PackingCounts
from tokenloom.loader.place import Place
from tokenloom.loader.ranks import Group, compare_versions, resolve_rank
from tokenloom.loader.steps import Steps, pass_stop
from tokenloom.loader.trainers import refuse_accelerate, refuse_lightning_without_callback
from tokenloom.loader.workers import Worker

if TYPE_CHECKING:
    from tokenloom.tracing.answers import Row


class Loader(IterableDataset[Batch]):
    """One rank's batches, in an order that can be resumed exactly.

    Row i of rank r's batch at step s is sample `sample_offset + (s * world_size + r) * batch_size + i`.

    Args:
        split: What to read, such as `data.train`, or a `Mixture`.
        seq_len: Tokens in a row.
        batch_size: Rows in this rank's batch.
        seed: With the epoch, decides the order.
        rank: This process's data-parallel rank. By default Lightning's, or torch.distributed's, or 0.
        world_size: The number of ranks that need different batches. Its default comes from the same place.
        group: Instead of both, the data-parallel process group, or a device mesh.
        device: Where the tensors go.
        epochs: How many times a pass gives each sequence. Each new pass takes the next ones. By default it never ends.
        samples: Instead, the sample at which the first pass ends. Each new pass takes as many more.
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
        group: Group | None = None,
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
        self._has_default_ranks = world_size is None and group is None
        self._shares_data = world_size != 1  # with other processes, if there are any
        rank, world_size = resolve_rank(rank, world_size, group)
        at_least(1, batch_size=batch_size)
        at_least(0, sample_offset=sample_offset)
        one_of(["aligned", "shifted"], labels=labels)
        device = torch.device(device)
        if device.type == "cuda" and not torch.cuda.is_available():
            raise UsageError(f"device is {device}, and torch finds no CUDA device here")
        shift = int(labels == "shifted")
        self._batcher = replace(
            batcher, batch_size=int(batch_size), rank=rank, world_size=world_size, shift=shift, device=device
        )
        self._offset = int(sample_offset)
        self._counts_epochs = epochs is not None
        self._start(evaluates=False)
        self._compare_versions()

    def _start(self, *, evaluates: bool) -> None:
        self._place = Place(self._offset, self._global_batch, self._end, evaluates=evaluates)
        self._worker_pass: tuple[int, int] | None = None  # in a worker: its next batch's sample, and the pass's stop
        self._worker_resumes = False

    def _compare_versions(self) -> None:
        if self._shares_data:
            for part in self._order.parts:
                compare_versions(part.split)

    def _tell_trainer(self) -> None:
        """Tell a running Lightning Trainer's callback that a pass begins, and refuse a Trainer that has none."""
        if trainer := running.trainer():
            trainer.before_pass(self, has_default_ranks=self._has_default_ranks)
        else:
            refuse_lightning_without_callback()

    def set_epoch(self, epoch: int) -> None:
        """Between a finite loader's passes, skip ahead to the one with this number. It never goes back."""
        refuse_accelerate(self.world_size)
        at_least(0, epoch=epoch)
        self._place.skip_to_pass(int(epoch))

    def __getstate__(self) -> dict[str, Any]:
        if get_spawning_popen():  # a spawned worker knows of no trainer
            self._tell_trainer()
        return vars(self)

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _place=copy.deepcopy(self._place))
        return other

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
        """The number of sequences in one epoch; for a mixture, in one epoch of each part."""
        return self._order.count

    @property
    def packing(self) -> PackingCounts:
        """A packed epoch's `rows`, `fill`, `long_documents`, `rows_with_no_label` and `tokens_left_out`."""
        if not self._order.parts[0].is_packed:
            raise UsageError('this loader does not pack: give it windows="packed"')
        counts = [part.packing.counts for part in self._order.parts]
        return PackingCounts(
            rows=self.num_sequences,
            fill=sum(each["fill"] * each["rows"] for each in counts) / self.num_sequences,
            long_documents=sum(each["long_documents"] for each in counts),
            rows_with_no_label=sum(each["rows_with_no_label"] for each in counts),
            tokens_left_out=sum(each["tokens_left_out"] for each in counts),
        )

    def __len__(self) -> int:
        """The number of batches in a whole pass, on any rank. Only the first pass begins at `sample_offset`."""
        if self._end is None:
            raise TypeError("this loader is endless; give it epochs or samples")
        is_first = self._place.reached() < self._end or self._offset >= self._end
        return len(range(self._offset if is_first else 0, self._end, self._global_batch))

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        """Go on from the last batch given: after a whole pass, with the next epochs. An evaluation starts again."""
        self._compare_versions()  # the process group may be younger than the loader
        if not (worker := _worker()):
            return self._serve_evaluation() if self._place.evaluates else self._serve()
        try:
            self._tell_trainer()
            if self._batcher.device.type != "cpu":
                raise UsageError("a DataLoader's workers give CPU batches: leave device out, and call batch.to(device)")
            resumed = self._worker_pass if self._worker_resumes else None
            self._worker_resumes = False
            self._worker_pass = self._place.begin_worker_pass(worker, resumed)
        except UsageError as error:
            return _raising(error)  # a persistent worker would die of it here, and the reason be lost
        return self._serve_worker(worker, *self._worker_pass)

    def batch_at(self, step: int) -> Batch:
        """Any step's batch, at once, at the batch size that the step had. It leaves the position alone."""
        at_least(0, step=step)
        steps = self._place.steps
        if step >= (count := steps.in_passes_begun(self._place.reached())):
            raise UsageError(f"step {step} is past the end: the run has {count} steps")
        samples, size = steps.find(int(step))
        batcher = self._batcher
        if size != self._global_batch:
            if size % self.world_size:
                raise UsageError(
                    f"step {step} had a global batch of {size}, which {self.world_size} ranks cannot share"
                )
            batcher = replace(batcher, batch_size=size // self.world_size)
        return next(batcher.batches(samples.start, samples.stop, size, only_one=True))

    def explain(self, batch: Batch) -> "list[Row]":
        """For each row of a batch, the documents that it came from, with their files, rows and texts."""
        from tokenloom.loader.explaining import rows_of

        self._refuse_foreign(batch, UsageError)
        real = batch.indices >= 0
        parts = torch.zeros_like(batch.indices) if batch.parts is None else batch.parts
        sequences = batch.indices[real].cpu().numpy()
        return rows_of(self._order, parts[real].cpu().numpy(), sequences, [self.rank] * len(sequences))

    def _refuse_foreign(self, batch: Batch, error: type[Exception]) -> None:
        if origin_of(batch) != self._order.description:
            raise error(f"the batch came from {origin_of(batch)}, and this loader has {self._order.description}")

    def for_evaluation(self, *, wrap: bool = False) -> Self:
        """This loader's sequences in order, each once over all ranks; with `wrap`, round and round with no padding.

        Every pass starts at the beginning, unless a state was loaded for it. A mixture gives part after part.
        """
        other = copy.copy(self)
        order = self._order.for_evaluation()
        other._batcher = replace(self._batcher, order=order, end=None if wrap else order.count)
        other._offset = 0
        other._counts_epochs = not wrap
        other._start(evaluates=True)
        return other

    def state_dict(self, after: Batch | None = None) -> dict[str, Any]:
        """The loader's place in its run, as a few JSON values that are the same on every rank.

        Behind a DataLoader's workers, give the last batch consumed as `after`.
        """
        state = self._order.identity | self._place.steps.state()
        if after is not None:
            self._refuse_foreign(after, ResumeError)
            return state | {"samples": after.samples}
        if (worker := _worker()) and self._worker_pass:  # StatefulDataLoader asks each worker
            samples, stop = self._worker_pass
            return state | {"samples": samples, "pass_stop": stop, "worker": list(worker)}
        return state | self._place.state()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a saved state, with any world size and batch size."""
        order = self._order.as_saved(state)
        position = order.position(state)
        end = self._end
        if end and self._counts_epochs:
            end = end // self._order.count * order.count
        self._batcher = replace(self._batcher, order=order, end=end)
        self._place.end = end
        if "worker" in state:
            self._load_worker_state(position, state)
        else:
            self._place.load(position, state)

    def _load_worker_state(self, position: int, state: dict[str, Any]) -> None:
        """Go on from the state that one worker gave to a StatefulDataLoader."""
        if self._end is None and running.trainer():
            raise ResumeError(f"Lightning had read a batch ahead of this state, and would skip it: {running.BARE}")
        worker = _worker()
        now = [worker and list(worker), self._global_batch]
        saved = [list(state["worker"]), state["global_batch_size"]]
        if now != saved:
            raise ResumeError(
                f"cannot resume: the state belongs to worker {saved[0]} with a global batch of {saved[1]}, and this is "
                f"{now[0]} with {now[1]}; a state from state_dict(after=batch) fits any"
            )
        stop = pass_stop(0, self._end)
        if state["end"] == self._end:
            stop = state.get("pass_stop", stop)
            self._place.steps = Steps.of_state(state)
        self._worker_pass = (position, stop)
        self._worker_resumes = True
        self._place.is_loaded = True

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
        self._tell_trainer()  # not before the first batch: Lightning tries an iterator before it loads a state
        place = self._place
        start, stop = place.begin_pass()
        while True:
            for batch in self._batcher.batches(start, stop, self._global_batch):
                given = batch.samples
                place.give(given)  # first: a trainer that knows the length never asks for one more
                yield batch
                if place.samples not in (given, stop):  # a state was loaded, or another iterator moved on
                    start, stop = place.begin_pass()
                    break
                if place.samples == stop:
                    start = stop
                    break
            else:
                place.finish_pass()
                return

    def _serve_evaluation(self) -> Iterator[Batch]:
        self._tell_trainer()
        for batch in self._batcher.batches(*self._place.begin_pass(), self._global_batch):
            self._place.give(batch.samples)
            yield batch

    def _serve_worker(self, worker: Worker, position: int, stop: int) -> Iterator[Batch]:
        stride = worker.of * self._global_batch
        for batch in self._batcher.batches(position, stop, stride):
            position += stride
            self._worker_pass = position, stop
            if position >= stop:
                self._place.finish_worker_pass(worker)
            yield batch


def place_of(loader: Loader) -> Place:
    """A loader's place in its run, for the Lightning callback."""
    return loader._place


def start_of(loader: Loader) -> tuple[dict[str, Any], int]:
    """The order and the sample from which workers began to read it."""
    return loader._order.identity, loader._place.samples


def _worker() -> Worker | None:
    info = get_worker_info()
    return Worker(info.id, info.num_workers) if info else None


def _raising(error: Exception) -> Iterator[Batch]:
    """An iterator that raises the error when it is asked for its first batch."""
    yield from ()
    raise error
