"""From a token, or a training step, to the documents that it came from."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tokenloom.errors import RefError, UsageError, at_least
from tokenloom.lineage.answers import Document, Step
from tokenloom.loader.explaining import rows_of
from tokenloom.loader.mixed_order import AnyOrder, MixedOrder
from tokenloom.loader.order import Order, is_mixed
from tokenloom.storage.contents import Span, open_ref
from tokenloom.storage.store import Store, StoreUrl
from tokenloom.tracing.texts import documents_in


def explain(ref: str, token: int, *, split: str = "train", store: StoreUrl = None) -> Document:
    """The document that holds a split's token."""
    chosen = open_ref(Store.open(store), ref).part(split)
    at_least(0, token=token)
    if token >= chosen.num_tokens:
        raise UsageError(f"there is no token {token:,}: {split} has {chosen.num_tokens:,} tokens, counted from 0")
    return documents_in(chosen, [(token, token + 1)])[0][0]


def explain_step(
    ref: str | None = None,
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
    A mixture's state names its versions, so it needs no `ref`; they are looked for in `store`, and then in their own.
    """
    if ref is None and not (state and is_mixed(state)):
        raise UsageError("name the version that the loader read: only a mixture's state does so itself")
    at_least(1, world_size=world_size)
    offset, end = 0, None
    order: AnyOrder
    if state is not None:
        if (seq_len, batch_size, seed, shuffle, windows) != (None, None, 0, "feistel", "shared"):
            raise UsageError("give the loader's saved state or its settings, not both")
        order, size, offset, end = _saved_run(ref or "", state, store)
        if step is None and state["samples"] <= state["step_zero"]:
            raise UsageError("the state was saved when no batch had been consumed: name a step")
        step = -(-(state["samples"] - offset) // size) - 1 if step is None else step
    elif seq_len is None or batch_size is None or step is None:
        raise UsageError("a step needs the loader's saved state, or its seq_len and batch_size")
    else:
        at_least(1, batch_size=batch_size)
        span = open_ref(Store.open(store), ref or "").part(split)
        order = Order(span, seq_len, seed, shuffle, windows, within_shards=shuffle == "affine")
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
    rows = rows_of(order, *order.draw(samples[kept]), ranks[kept].tolist())
    spans = [part.split for part in order.parts]
    refs, names = (
        ", ".join(dict.fromkeys(each)) for each in zip(*((s.contents().ref, s.name) for s in spans), strict=True)
    )
    return Step(ref=refs, split=names, step=step, rows=rows)


def _saved_run(ref: str, state: dict[str, Any], store: StoreUrl) -> tuple[AnyOrder, int, int, int | None]:
    """The order, the global batch size, the sample at which step 0 begins, and the one at which the run ends."""
    keys = ("parts" if is_mixed(state) else "split", "global_batch_size", "step_zero", "end")
    if missing := [key for key in keys if not isinstance(state, dict) or key not in state]:
        raise UsageError(f"this is not a loader's state: it has no {', '.join(missing)}")
    if "worker" in state:
        raise UsageError("this is one DataLoader worker's state: use the loader's settings instead")
    order: AnyOrder
    if is_mixed(state):
        order = MixedOrder.of_state(state, partial(_saved_part, store))
    else:
        order = Order.of_state(open_ref(Store.open(store), ref).part(str(state["split"])), state)
    size, offset, end = state["global_batch_size"], state["step_zero"], state["end"]
    at_least(1, global_batch_size=size)
    at_least(0, step_zero=offset, end=end or 0)
    return order, size, offset, end


def _saved_part(store: StoreUrl, name: str, part: dict[str, Any]) -> Span:
    if not isinstance(part, dict) or not {"ref", "store", "split", "data"} <= part.keys():
        raise UsageError(f'part "{name}" is plain token files, which have no documents')
    with suppress(RefError, UsageError):
        if (span := open_ref(Store.open(store), part["ref"]).part(part["split"])).fingerprint == part["data"]:
            return span
    return open_ref(Store.open(part["store"]), part["ref"]).part(part["split"])
