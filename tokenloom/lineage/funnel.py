"""For the card: how the rows that were read came down to the documents that were kept, and the signals behind that."""

from collections import Counter, defaultdict
from contextlib import suppress

import numpy as np
import pyarrow as pa

from tokenloom.curation.rules import rules_of
from tokenloom.errors import DamagedError
from tokenloom.lineage.answers import Funnel, Signal, Stage
from tokenloom.lineage.drops import Drops
from tokenloom.lineage.histograms import Bin, number_bins, text_bins
from tokenloom.storage.artifacts import Manifests
from tokenloom.storage.contents import Contents
from tokenloom.storage.layout import MEASURES, SourceSummary, sources_in
from tokenloom.storage.store import Record
from tokenloom.storage.tables import open_table

_ORDER = ["skipped", "repeated_header", "bad_row", "not_a_page", "where", "missing", "null", "filtered", "blank",
          "barred", "not_sampled", "language", "quality", "contaminated", "not_fresh", "validation_copy", "duplicate",
          "near_duplicate", "other_side", "not_taken", "over_cap"]  # fmt: skip
_SCREENED = {"quality", "signals", "language", "scores", "rank_by"}
_MANY = ("signals", "stop words")  # the measures of which only the signals in use are shown
_PIECES = 32


def funnel(sources: list[SourceSummary], recipe: Record) -> Funnel:
    """In the order in which the rules apply, since a row is counted under the first that drops it."""
    entries = [entry for each in sources_in(recipe).values() for entry in each.get("quality", [])]
    labels = [
        *rules_of([each for each in entries if not each.startswith("-")]),
        *(f"contaminated:{each['name']}" for each in recipe.get("decontaminate", [])),
    ]
    ranks = {label: number for number, label in enumerate(labels)}
    dropped = sum((Counter(source["dropped"]) for source in sources), Counter[str]())
    kept = sum(side["documents"] for source in sources for part in source["parts"] for side in part["read"].values())
    left = rows = kept + dropped.total()
    stages = []
    for reason in sorted(dropped, key=lambda reason: (_turn(reason), ranks.get(reason, 0))):
        left -= dropped[reason]
        stages.append(Stage(reason=reason, dropped=dropped[reason], left=left))
    return Funnel(rows=rows, stages=stages, documents=kept)


def _turn(reason: str) -> int:
    kind = reason.partition(":")[0]
    return _ORDER.index(kind) if kind in _ORDER else len(_ORDER)


def signals(dataset: Contents) -> list[Signal]:
    """Those that a rule uses, and the recipe's own."""
    recipe = dataset.artifact.params["recipe"]
    sources = sources_in(recipe).values()
    drops, found = Drops(dataset, Manifests(dataset.store)), []
    for source in (each["name"] for each in sources if _SCREENED & each.keys()):
        pieces, limits = [piece for piece in drops.pieces if piece.source == source], dict[str, list[float]]()
        values: dict[str, list[pa.ChunkedArray]] = defaultdict(list)
        for piece in pieces[:: -(-len(pieces) // _PIECES) or 1]:
            screened = drops.manifest(piece.holdout.inputs[1])
            limits = screened.params["limits"]
            kinds = screened.params.get("signals", ["signals", "own signals"])  # store format 2 does not list them
            own: dict[str, pa.ChunkedArray] = {}  # a later measure's signal takes the place of an earlier one's
            for measured in map(drops.manifest, screened.inputs):
                if (kind := measured.params.get("kind")) in kinds and MEASURES in measured.files:
                    with suppress(DamagedError):  # gc frees the measures of a piece that holds a barred document
                        table = open_table(dataset.store.files, measured.files[MEASURES])
                        names = [name for name in table.names[2:] if name in limits or kind not in _MANY]
                        own |= zip(names, table.read(names).columns, strict=True)
            for name, column in own.items():
                values[name].append(column.drop_null())
        for name in filter(values.__contains__, dict.fromkeys([*limits, *values])):
            if columns := [column for column in values[name] if len(column)]:
                thresholds = limits.get(name, [])
                signal = Signal(
                    source=source,
                    name=name,
                    thresholds=thresholds,
                    documents=sum(map(len, columns)),
                    sampled=len(pieces) > _PIECES,
                    histogram=_histogram(columns, thresholds),
                )
                found.append(signal)
    return found


def _histogram(columns: list[pa.ChunkedArray], thresholds: list[float]) -> list[Bin]:
    if pa.types.is_string(columns[0].type):
        return text_bins(value for column in columns for value in column.to_pylist())
    return number_bins(np.concatenate([column.to_numpy() for column in columns], dtype=np.float64), thresholds)
