"""A split's first documents as a model gets them, with the trained tokens told apart."""

from itertools import pairwise
from typing import cast

import numpy as np

from tokenloom.errors import at_least
from tokenloom.lineage.answers import Peek, PeekedDocument, Stretch
from tokenloom.storage.contents import open_ref
from tokenloom.storage.store import Store, StoreUrl
from tokenloom.tokenizing.encoder import stored_encoder
from tokenloom.tracing.places import places_in
from tokenloom.tracing.texts import text_before_edits


def peek(
    ref: str,
    *,
    split: str = "train",
    source: str | None = None,
    limit: int = 3,
    before_edits: bool = False,
    store: StoreUrl = None,
) -> Peek:
    """The text is decoded from the ids, with their control tokens. `before_edits` adds each document's earlier text."""
    at_least(0, limit=limit)
    dataset = open_ref(Store.open(store), ref)
    whole, decode = dataset.part(split), stored_encoder(dataset).engine.decode
    wanted = whole.source(source).name.partition("/")[2] if source else None
    allowed = np.array([wanted in (None, origin["source"]) for origin in dataset.origins])
    starts: list[int] = []
    for index in whole.indexes(("origin",)):
        starts += index["start"][allowed[index["origin"]]][: limit - len(starts)].tolist()
        if len(starts) == limit:
            break
    documents = []
    for start in starts:
        at = int(whole.runs(np.array([start]), np.array([1])).starts[0])
        ((place, _),) = places_in(whole, whole.shards.overlapping(at, at + 1)[0], [(at, at + 1)])[0]
        ids, mask = whole.read(start, start + place["length"]).tolist(), whole.mask(start, start + place["length"])
        text, edges = decode(ids), [0, *(np.flatnonzero(np.diff(mask)) + 1).tolist(), len(ids)]
        ends = [len(decode(ids[:edge])) for edge in edges]  # alone, a stretch could lose the space before it
        stretches = [
            Stretch(text=text[low:high], tokens=last - first, trained=bool(mask[first]))
            for (first, low), (last, high) in pairwise(zip(edges, ends, strict=True))
        ]
        documents.append(cast(PeekedDocument, {**place, "stretches": stretches}))
        if before_edits:
            documents[-1]["before_edits"] = text_before_edits(dataset, place)
    return Peek(ref=dataset.ref, documents=documents)
