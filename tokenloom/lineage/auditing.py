"""Checks a published version against a benchmark. It reads the version's ids, so it needs no source and no build."""

import os
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tokenloom.curation.characters import BLOCK
from tokenloom.curation.overlap import Benchmark, grams
from tokenloom.curation.words import Words
from tokenloom.lineage.answers import ItemPlace, Overlap, OverlapMatch
from tokenloom.lineage.decoding import Decoder
from tokenloom.recipe.files import checked_benchmark
from tokenloom.sources.benchmarks import read_items
from tokenloom.sources.locations import check_options, list_files
from tokenloom.sources.reading import Reading
from tokenloom.storage.contents import Span, open_ref
from tokenloom.storage.store import Store, StoreUrl
from tokenloom.tracing.places import Index, own_rows

_BLOCK_TOKENS = BLOCK // 4  # since a token is about four characters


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
    dataset = open_ref(Store.open(store), ref)
    wanted = checked_benchmark({"name": "benchmark", "path": path, "text_field": text_field, "ngram": ngram} | options)
    source = wanted.as_source()
    folder = os.getcwd()
    nowhere = Store(f"memory://tokenloom-overlap/{uuid.uuid4().hex}")  # a query writes nothing to the real store
    configs: list[str | None] = [*source.config] or [None]
    listings = [list_files(source, config, folder, nowhere) for config in configs]
    files = [file for listing in listings for file in listing.files]
    check_options(source, files)
    items, warnings = read_items(files, Reading.of(source, folder), source.skip_docs, wanted.split_on)
    found = grams([item.text for item in items], wanted.ngram)
    benchmark = Benchmark(found, wanted.ngram)

    decoder = Decoder.of(dataset)
    matches, met = [], set()
    for split in dataset.splits.values():
        for shard in range(len(split.shards.all)):
            index = Index(split, shard)
            for rows, texts in _texts(split, shard, index, decoder):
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


def _texts(split: Span, shard: int, index: Index, decoder: Decoder) -> Iterator[tuple[list[int], list[str]]]:
    """The documents that start in a shard, a block at a time, with their rows of its index."""
    rows = np.array(own_rows(split, shard, np.arange(len(index.starts))), np.int64)
    if not len(rows):
        return
    blocks = index.starts[rows] // _BLOCK_TOKENS
    for some in np.split(rows, np.flatnonzero(np.diff(blocks)) + 1):
        lengths = index.lengths[some].astype(np.int64)
        start = int(index.starts[some[0]])
        ids = split.read(start, start + int(lengths.sum()))
        yield some.tolist(), decoder.texts(ids, lengths)
