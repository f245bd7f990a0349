"""A version's data card. It reads the training indexes once, a shard at a time, and no token but a sample's."""

from collections import Counter

import numpy as np

from tokenloom.errors import at_least
from tokenloom.lineage.answers import Card, Duplicates, Lengths, Share
from tokenloom.lineage.borders import QUOTED_CHARACTERS
from tokenloom.lineage.funnel import funnel
from tokenloom.lineage.spreads import spreads
from tokenloom.randomness import ranks
from tokenloom.storage.barred import barred_hashes
from tokenloom.storage.contents import Contents, open_ref
from tokenloom.storage.layout import SourceSummary
from tokenloom.storage.store import Store, StoreUrl
from tokenloom.storage.versions import summary
from tokenloom.tracing.places import source_numbers
from tokenloom.tracing.texts import shown_in

_PERCENTILES = {"min": 0, "p10": 10, "p25": 25, "p50": 50, "p75": 75, "p90": 90, "p99": 99, "max": 100}

_Drawn = dict[int, int]  # the token at which a document starts, by its rank in the draw


def card(ref: str, *, samples: int = 6, quote_dropped: bool = True, store: StoreUrl = None) -> Card:
    """What a version holds. The samples are drawn by hash from all of each source, so they are the same every time.

    With no `samples`, no document is quoted at all. Turn `quote_dropped` off for a card that you publish: a dropped
    document may be just what a rule was there to keep out.
    """
    at_least(0, samples=samples)
    dataset = open_ref(Store.open(store), ref)
    described = summary(dataset.store.files, dataset.version, dataset.artifact)
    sources = described["sources"]
    dropped = sum((Counter(source["dropped"]) for source in sources), Counter[str]())
    by_source, distinct, starts = _scan(dataset, samples)
    lengths = sum(by_source, Counter[int]())
    found = [documents[0] for documents in shown_in(dataset.train, [(start, start + 1) for start in starts])]
    measured = spreads(dataset, quotes=samples > 0, quote_dropped=quote_dropped)
    return Card(
        **described,
        mixture=_mixture(sources, by_source),
        dropped=dict(dropped.most_common()),
        funnel=funnel(sources, described["recipe"]),
        signals=measured.signals,
        other_signals=measured.other_signals,
        thresholds=measured.thresholds,
        duplicates=Duplicates(
            dropped=dropped["duplicate"],
            near_dropped=dropped["near_duplicate"],
            distinct=distinct,
            copies=lengths.total() - distinct,
        ),
        lengths=_lengths(lengths),
        bytes_per_token=_bytes_per_token(sources),
        samples=[{**each, "text": each["text"][:QUOTED_CHARACTERS], "characters": len(each["text"])} for each in found],
    )


def _scan(dataset: Contents, samples: int) -> tuple[list[Counter[int]], int, list[int]]:
    """How many of each source's documents have each length, how many texts differ, and where the samples start."""
    train = dataset.train
    source_of = source_numbers(dataset)
    barred = np.array(barred_hashes(dataset.store), np.uint64)
    hashes = np.empty(train.num_documents, np.uint64)
    filled = 0
    lengths = [Counter[int]() for _ in dataset.sources]
    drawn = [_Drawn() for _ in dataset.sources]
    for index in train.indexes(("hash", "length", "origin")):
        hashes[filled : filled + len(index["hash"])] = index["hash"]
        filled += len(index["hash"])
        owners = source_of[index["origin"]]
        for source in np.flatnonzero(np.bincount(owners)).tolist():
            own = np.flatnonzero(owners == source)
            values, counts = np.unique(index["length"][own], return_counts=True)
            lengths[source].update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
            own = own[~np.isin(index["hash"][own], barred)] if samples else own[:0]
            found, firsts = np.unique(ranks(index["hash"][own], "card", 0), return_index=True)
            new = dict(zip(found[:samples].tolist(), index["start"][own[firsts[:samples]]].tolist(), strict=True))
            drawn[source] = dict(sorted((new | drawn[source]).items())[:samples])
    hashes.sort()
    distinct = int(np.count_nonzero(hashes[1:] != hashes[:-1])) + bool(filled)
    return lengths, distinct, _in_turns(drawn, samples)


def _in_turns(drawn: list[_Drawn], samples: int) -> list[int]:
    """Where the samples start, by source. The sources take turns to give one, until there are enough."""
    dealt = sorted((turn, source, start) for source, own in enumerate(drawn) for turn, start in enumerate(own.values()))
    by_source = sorted(dealt[:samples], key=lambda entry: entry[1])
    return [start for _, _, start in by_source]


def _lengths(counts: Counter[int]) -> Lengths:
    values, total = sorted(counts), counts.total()
    if not total:
        return Lengths(mean=0.0, quantiles={}, histogram=[])
    below = np.cumsum([counts[value] for value in values])
    bins = Counter[int]()
    for value in values:
        bins[value.bit_length()] += counts[value]
    return Lengths(
        mean=sum(value * count for value, count in counts.items()) / total,
        quantiles={name: values[int(below.searchsorted(-(-total * p // 100)))] for name, p in _PERCENTILES.items()},
        histogram=[
            {"from": (1 << bits) >> 1, "to": (1 << bits) - 1, "documents": bins[bits]}
            for bits in range(min(bins), max(bins) + 1)
        ],
    )


def _mixture(sources: list[SourceSummary], lengths: list[Counter[int]]) -> list[Share]:
    # A reserve's budget is what another source left unmet, which nobody asked of it.
    asked = [source["budget"] if source["used_as"] == "source" else None for source in sources]
    open_ended = any(s["used_as"] == "source" and s["budget"] is None and s["tokens"] for s in sources)
    wanted = sum(filter(None, asked))
    reached = sum(source["tokens"] for source in sources)
    return [
        Share(
            name=source["name"],
            asked_tokens=tokens,
            asked_share=(tokens or 0) / wanted if wanted and not open_ended else None,
            tokens=source["tokens"],
            share=source["tokens"] / max(1, reached),
            bytes_per_token=_bytes_per_token([source]),
            lengths=_lengths(own),
        )
        for source, tokens, own in zip(sources, asked, lengths, strict=True)
    ]


def _bytes_per_token(sources: list[SourceSummary]) -> float | None:
    """The bytes of text for each token, over the whole kept documents, each once and with its begin and end ids."""
    read = [side for source in sources for part in source["parts"] for side in part["read"].values()]
    texts = [each for each in read if each["bytes"]]
    return sum(each["bytes"] for each in texts) / sum(each["tokens"] for each in texts) if texts else None
