"""A published version against a benchmark. It reads the version's own ids, so it needs no source and no build."""

import os
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tokenloom.curation.characters import BLOCK
from tokenloom.curation.overlap import Benchmark, grams
from tokenloom.curation.words import Words
from tokenloom.lineage.answers import ItemPlace, Overlap, OverlapMatch
from tokenloom.recipe.files import checked_benchmark
from tokenloom.sources.benchmarks import read_items
from tokenloom.sources.locations import check_options, list_files
from tokenloom.sources.reading import Reading
from tokenloom.storage.contents import Span, open_ref
from tokenloom.storage.store import Store, StoreUrl
from tokenloom.tokenizing.encoder import Encoder, stored_encoder
from tokenloom.tracing.places import Index, own_rows


def overlap(
    ref: str,
    path: str | os.PathLike[str] | Sequence[str],
    *,
    text_field: str = "text",
    ngram: int = 13,
    store: StoreUrl = None,
    **options: Any,
) -> Overlap:
    """Every document of either split that overlaps an item. `options` are further keys of `decontaminate`."""
    dataset, folder = open_ref(Store.open(store), ref), os.getcwd()
    wanted = checked_benchmark({"name": "benchmark", "path": path, "text_field": text_field, "ngram": ngram} | options)
    source, nowhere = wanted.as_source(), Store(f"memory://tokenloom-overlap/{uuid.uuid4().hex}")
    configs: list[str | None] = [*source.config] or [None]
    listings = [list_files(source, config, folder, nowhere) for config in configs]
    check_options(source, files := [file for listing in listings for file in listing.files])
    items, warnings = read_items(files, Reading.of(source, folder), source.skip_docs, wanted.split_on)
    found = grams([item.text for item in items], wanted.ngram)
    benchmark, encoder = Benchmark(found, wanted.ngram), stored_encoder(dataset)
    matches, met = [], set()
    for split in dataset.splits.values():
        for shard in range(len(split.shards.all)):
            index = Index(split, shard)
            for rows, texts in _texts(split, shard, index, encoder):
                for text, number in benchmark.pairs(Words(texts)):
                    item = ItemPlace(file=items[number].file, row=items[number].row, line=items[number].line)
                    matches.append(OverlapMatch(**index.place(rows[text])[0], item=item))
                    met.add(number)
    unchecked = len(items) - len(np.unique(found.items))
    return Overlap(
        ref=dataset.ref,
        items=len(items),
        items_found=len(met),
        items_unchecked=unchecked,
        matches=matches,
        warnings=[*(each for listing in listings for each in listing.warnings()), *warnings],
    )


def _texts(split: Span, shard: int, index: Index, encoder: Encoder) -> Iterator[tuple[list[int], list[str]]]:
    """The documents that start in a shard, a block at a time, with their rows of its index."""
    rows = np.array(own_rows(split, shard, np.arange(len(index.starts))), np.int64)
    ends = index.starts + index.lengths
    for some in np.split(rows, np.flatnonzero(np.diff(index.starts[rows] // (BLOCK // 4))) + 1) if len(rows) else ():
        ids = split.read(first := int(index.starts[some[0]]), int(ends[some[-1]]))
        yield some.tolist(), [encoder.decode(ids[index.starts[at] - first : ends[at] - first].tolist()) for at in some]
