"""From a token, or a training step, to the documents that it came from."""

from collections import defaultdict
from typing import Any

import numpy as np

from tokenloom.errors import UsageError, at_least, one_of
from tokenloom.lineage.answers import Document, Place, Row, Step
from tokenloom.lineage.places import places_in
from tokenloom.lineage.texts import with_texts
from tokenloom.loader.order import Order
from tokenloom.storage.contents import Contents, Span, open_ref
from tokenloom.storage.layout import SPLITS
from tokenloom.storage.store import Store, StoreUrl


def explain(ref: str, token: int, *, split: str = "train", store: StoreUrl = None) -> Document:
    """The document that holds a split's token."""
    chosen = _split(open_ref(Store.open(store), ref), split)
    at_least(0, token=token)
    if token >= chosen.num_tokens:
        raise UsageError(f"there is no token {token:,}: {split} has {chosen.num_tokens:,} tokens, counted from 0")
    return documents_in(chosen, [(token, token + 1)])[0][0]


def explain_step(
    ref: str,
    step: int | None = None,
    *,
    state: dict[str, Any] | None = None,
    seq_len: int | None = None,
    batch_size: int | None = None,
    world_size: int = 1,
    rank: int | None = None,
    seed: int = 0,
    shuffle: str = "feistel",
    windows: str = "shared",
    split: str = "train",
    store: StoreUrl = None,
) -> Step:
    """The documents in a step's batch, on all ranks or on one, from the loader's settings or its saved state.

    With a state, all steps are taken to have had its batch size, and no `step` means the last one consumed.
    """
    dataset = open_ref(Store.open(store), ref)
    at_least(1, world_size=world_size)
    offset, end = 0, None
    if state is not None:
        if (seq_len, batch_size, seed, shuffle, windows) != (None, None, 0, "feistel", "shared"):
            raise UsageError("give the loader's saved state or its settings, not both")
        order, size, offset, end = _saved_run(dataset, state)
        if step is None and state["samples"] <= state["step_zero"]:
            raise UsageError("the state was saved when no batch had been consumed: name a step")
        step = -(-(state["samples"] - offset) // size) - 1 if step is None else step
    elif seq_len is None or batch_size is None or step is None:
        raise UsageError("a step needs the loader's saved state, or its seq_len and batch_size")
    else:
        at_least(1, batch_size=batch_size)
        order = Order(_split(dataset, split), seq_len, seed, shuffle, windows, within_shards=shuffle == "affine")
        size = batch_size * world_size
    at_least(0, step=step, rank=rank or 0)
    if size % world_size or (rank or 0) >= world_size:
        raise UsageError(f"world_size {world_size} must divide the global batch of {size}, and be above rank")
    if offset + (step + 1) * size >= 2**63:
        raise UsageError(f"step {step} is outside the run")
    ranks = np.arange(size) // (size // world_size)
    samples = offset + step * size + np.arange(size)
    kept = (samples >= 0) & (samples < (end or 2**63 - 1)) & (ranks == rank if rank is not None else True)
    if not kept.any():
        raise UsageError(f"step {step} is outside the run")
    rows = explain_sequences(order, order.sequences(samples[kept]).tolist(), ranks[kept].tolist())
    return Step(ref=dataset.ref, split=order.split.name, step=step, rows=rows)


def explain_sequences(order: Order, sequences: list[int], ranks: list[int]) -> list[Row]:
    """A row's tokens are its seq_len inputs and the one after them, which is a shifted label."""
    starts = order.starts(np.array(sequences, np.int64)).tolist()
    found = documents_in(order.split, [(start, start + order.seq_len + 1) for start in starts])
    offset = order.split.start
    return [
        Row(rank=rank, sequence=sequence, start=offset + start, end=offset + start + order.seq_len + 1, documents=held)
        for rank, sequence, start, held in zip(ranks, sequences, starts, found, strict=True)
    ]


def documents_in(split: Span, ranges: list[tuple[int, int]]) -> list[list[Document]]:
    """Each shard's index is read once, and each file or download once."""
    ranges = [(start + split.start, end + split.start) for start, end in ranges]
    by_shard = defaultdict(list)
    for number, (start, end) in enumerate(ranges):
        for shard in split.shards.overlapping(start, end):
            by_shard[shard].append(number)
    held: list[dict[int, tuple[Place, int]]] = [{} for _ in ranges]
    for shard, numbers in sorted(by_shard.items()):
        for number, found in zip(numbers, places_in(split, shard, [ranges[n] for n in numbers]), strict=True):
            held[number] |= {place["start"]: (place, origin) for place, origin in found}
    everything = {start: entry for row in held for start, entry in row.items()}
    documents = dict(zip(everything, with_texts(split, list(everything.values())), strict=True))
    return [[documents[start] for start in row] for row in held]


def _saved_run(dataset: Contents, state: dict[str, Any]) -> tuple[Order, int, int, int | None]:
    """The order, the global batch size, the sample at which step 0 begins, and the one at which the run ends."""
    keys = ("split", "global_batch_size", "step_zero", "end")
    if missing := [key for key in keys if not isinstance(state, dict) or key not in state]:
        raise UsageError(f"this is not a loader's state: it has no {', '.join(missing)}")
    if "worker" in state:
        raise UsageError("this is one DataLoader worker's state: use the loader's settings instead")
    order = Order.of_state(_split(dataset, str(state["split"])), state)
    size, offset, end = state["global_batch_size"], state["step_zero"], state["end"]
    at_least(1, global_batch_size=size)
    at_least(0, step_zero=offset, end=end or 0)
    return order, size, offset, end


def _split(dataset: Contents, name: str) -> Span:
    whole, _, source = name.partition("/")
    one_of(SPLITS, split=whole)
    split = dataset.splits[whole]
    return split.source(source) if source else split
