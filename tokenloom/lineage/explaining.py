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
from tokenloom.loader.steps import NEVER, Steps
from tokenloom.loader.unseen import unseen
from tokenloom.storage.contents import Span, open_ref
from tokenloom.storage.store import Store, StoreUrl
from tokenloom.tracing.texts import shown_in, text_before_edits


def explain(
    ref: str, token: int, *, split: str = "train", before_edits: bool = False, store: StoreUrl = None
) -> Document:
    """The document that holds a split's token. With `before_edits`, it has its earlier text under that key too."""
    chosen = open_ref(Store.open(store), ref).part(split)
    at_least(0, token=token)
    if token >= chosen.num_tokens:
        raise UsageError(f"there is no token {token:,}: {split} has {chosen.num_tokens:,} tokens, counted from 0")
    [[document]] = shown_in(chosen, [(token, token + 1)])
    if before_edits:
        document["before_edits"] = text_before_edits(chosen.contents(), document)
    return document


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

    A state knows the batch size of each step, through all resumes and passes. With one, no `step` means the latest.
    A mixture's state names its versions, so it needs no `ref`; they are looked for in `store`, and then in their own.
    """
    if ref is None and not (state and is_mixed(state)):
        raise UsageError("name the version that the loader read: only a mixture's state does so itself")
    at_least(1, world_size=world_size)
    order: AnyOrder
    if state is not None:
        if (seq_len, batch_size, seed, shuffle, windows) != (None, None, 0, "feistel", "shared"):
            raise UsageError("give the loader's saved state or its settings, not both")
        order, steps = _saved_run(ref or "", state, store)
        consumed = state["samples"]
        if step is None and not steps.until(consumed):
            raise UsageError("the state was saved when no batch had been consumed: name a step")
        step = steps.until(consumed) - 1 if step is None else step
    elif seq_len is None or batch_size is None or step is None:
        raise UsageError("a step needs the loader's saved state, or its seq_len and batch_size")
    else:
        at_least(1, batch_size=batch_size)
        span = open_ref(Store.open(store), ref or "").part(split)
        order = Order(span, seq_len, seed, shuffle, windows, within_shards=shuffle == "affine")
        steps, consumed = Steps.starting(0, batch_size * world_size, None), 0
    at_least(0, step=step, rank=rank or 0)
    own, size = steps.find(step)
    if step >= steps.in_passes_begun(consumed) or own.start + size > NEVER:
        raise UsageError(f"step {step} is outside the run")
    if size % world_size or (rank or 0) >= world_size:
        raise UsageError(f"world_size {world_size} must divide the global batch of {size}, and be above rank")
    ranks = np.arange(size) // (size // world_size)
    samples = own.start + np.arange(size)
    kept = (samples < own.stop) & (ranks == rank if rank is not None else True)
    if not kept.any():
        raise UsageError(f"step {step} is outside the run")
    rows = rows_of(order, *order.draw(samples[kept]), ranks[kept].tolist())
    spans = [part.split for part in order.parts]
    refs = ", ".join(dict.fromkeys(span.contents().ref for span in spans))
    names = ", ".join(dict.fromkeys(span.name for span in spans))
    return Step(ref=refs, split=names, step=step, rows=rows)


def _saved_run(ref: str, state: dict[str, Any], store: StoreUrl) -> tuple[AnyOrder, Steps]:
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
    return order, Steps.of_state(state)


def _saved_part(store: StoreUrl, name: str, part: dict[str, Any]) -> Span:
    if not isinstance(part, dict) or not {"ref", "store", "split", "data"} <= part.keys():
        raise UsageError(f'part "{name}" is plain token files, which have no documents')
    trained = [_saved_part(store, name, each) for each in part.get("without", ())]

    def found_in(url: StoreUrl) -> Span:
        span = open_ref(Store.open(url), part["ref"]).part(part["split"])
        return unseen(span, trained) if trained else span

    with suppress(RefError, UsageError):
        if (span := found_in(store)).fingerprint == part["data"]:
            return span
    return found_in(part["store"])
