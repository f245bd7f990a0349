"""A training order as a map-style dataset, for trainers that batch and shard by themselves."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, NoReturn

import numpy as np
import torch
from torch.utils.data import Dataset
from torch.utils.data._utils.collate import default_collate_fn_map

from tokenloom.dataset import Split
from tokenloom.errors import UsageError, at_least
from tokenloom.loader.batch import apart
from tokenloom.loader.batcher import batcher_for
from tokenloom.loader.mixed_order import MixedOrder
from tokenloom.loader.mixture import Mixture
from tokenloom.loader.order import LongDocuments, Windows, windows_of
from tokenloom.loader.ranks import compare_versions
from tokenloom.loader.sharing import SharedNumbers

_WATCHED = 16  # the latest indices, which show whether a sampler shuffles
_MOST_DESCENTS = 3  # a pass in order goes back where it starts again, and where its last batch is filled


class _Row:
    """A row with documents' edges or a mask. It is not a dict, since another collator would silently drop them."""

    __slots__ = ("_tensors",)

    def __init__(self, tensors: dict[str, torch.Tensor]) -> None:
        self._tensors = tensors

    def __getitem__(self, name: str) -> torch.Tensor:
        return self._tensors[name]

    @property
    def __dict__(self) -> NoReturn:  # type: ignore[override]
        raise UsageError("these rows need their own collator: give Trainer data_collator=Sequences.collate")


Item = dict[str, torch.Tensor] | _Row


class Sequences(Dataset[Item]):
    """A training order's rows, as a map-style dataset.

    Item n is the row that a `Loader` gives as sample `epoch * len(self) + n`, with aligned labels.

    Args:
        data: A split, or a `Mixture`.
        epochs: For a split, how many times to hold each sequence. By default once.
        samples: Instead, the length. A mixture needs it.

    The other arguments are the loader's.
    """

    def __init__(
        self,
        data: Split | Mixture,
        seq_len: int,
        *,
        seed: int = 0,
        epochs: int | None = None,
        samples: int | None = None,
        shuffle: Literal["feistel", "blocks", "affine", "none"] | bool = "feistel",
        windows: Windows = "shared",
        documents: bool = False,
        long_documents: LongDocuments = "split",
    ) -> None:
        if epochs is None and samples is None:
            if isinstance(data, Mixture):
                raise UsageError("a mixture has no end of its own: give samples")
            epochs = 1
        self._batcher = batcher_for(
            data, seq_len, seed, shuffle, windows_of(windows, long_documents), epochs, samples, documents=documents
        )
        self._latest: deque[int] = deque(maxlen=_WATCHED)
        self._epoch = SharedNumbers(1)  # with persistent workers
        for part in self._batcher.order.parts:
            compare_versions(part.split)

    def set_epoch(self, epoch: int) -> None:
        """Hold the samples of this pass. Held-out data stays as it is: accelerate calls this in evaluations too."""
        at_least(0, epoch=epoch)
        order = self._batcher.order
        if any(part.split.whole_name not in ("validation", "test") for part in order.parts):
            order.refuse_beyond((int(epoch) + 1) * len(self))
            self._epoch.make_own()
            self._epoch.values[0] = epoch

    def __len__(self) -> int:
        return self._batcher.end or 0

    def __getitem__(self, index: int) -> Item:
        return self._items([index + len(self) if index < 0 else index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Item]:
        """Several rows at once, which is how a DataLoader asks for them."""
        if isinstance(order := self._batcher.order, MixedOrder) and len(order.stages) > 1:
            self._latest.extend(indices)
            if sum(after < before for before, after in pairwise(self._latest)) > _MOST_DESCENTS:
                raise UsageError(
                    "these sequences are shuffled already, and shuffling them again would blend the mixture's stages: "
                    'set train_sampling_strategy="sequential" in TrainingArguments, or shuffle=False in the DataLoader'
                )
        return self._items(indices)

    def _items(self, indices: Sequence[int]) -> list[Item]:
        if min(indices) < 0 or max(indices) >= len(self):
            raise IndexError(f"there are {len(self):,} sequences")
        first = int(self._epoch.values[0]) * len(self)
        (batch,) = self._batcher.of_samples(first + np.array(indices, np.int64), [0], first + len(self))
        tensors = {name: batch[name] for name in ("input_ids", "labels", "position_ids") if name in batch.keys()}  # noqa: SIM118
        rows = [dict(zip(tensors, row, strict=True)) for row in zip(*tensors.values(), strict=True)]
        return [_Row(row) if "position_ids" in row or self._batcher.has_masks else row for row in rows]

    @staticmethod
    def collate(rows: Sequence[Item]) -> dict[str, Any]:
        """A Hugging Face model's arguments, which keep documents apart. A DataLoader's default does the same."""
        tensors = [row._tensors if isinstance(row, _Row) else row for row in rows]
        batch: dict[str, Any] = {name: torch.stack([row[name] for row in tensors]) for name in tensors[0]}
        if (positions := batch.get("position_ids")) is not None:
            starts = torch.nonzero(positions.flatten() == 0).flatten()
            edges = torch.cat([starts, starts.new_tensor([positions.numel()])]).to(torch.int32)
            batch |= apart(positions, edges, int(positions.max()) + 1)
        return batch


default_collate_fn_map[_Row] = lambda rows, collate_fn_map: Sequences.collate(rows)  # as torch documents it
