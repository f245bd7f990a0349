"""Which documents, in which order, meet each budget exactly. It writes every shard's index, and reads no token.

It holds a few numbers for every document of the dataset, so its memory is what limits a build's size.
"""

from hashlib import sha256
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.errors import RecipeError
from tokenloom.steps.holdout import tables_of
from tokenloom.steps.job import Job, Step
from tokenloom.steps.order import ORDERS, Lengths, running_totals
from tokenloom.storage import tables
from tokenloom.storage.artifacts import Artifact, Draft
from tokenloom.storage.files import Files
from tokenloom.storage.layout import SPLITS, shard_name
from tokenloom.storage.spill import Spill, spilling
from tokenloom.storage.store import Record

if TYPE_CHECKING:  # workers start sooner without pydantic
    from tokenloom.recipe.model import Recipe
    from tokenloom.steps.contribution import Contribution

_MOST_SHARDS = 1_000_000


class _Stream(NamedTuple):
    """One source's documents in turn: their rows in the table of all, and their lengths after any cut."""

    rows: NDArray[Any]
    lengths: Lengths


def job(recipe: "Recipe", contributions: "list[Contribution]") -> Job:
    if (shards := sum(source.tokens for source in contributions) // recipe.shard_tokens) > _MOST_SHARDS:
        raise RecipeError(f"shard_tokens would make {shards:,} shards, and the limit is {_MOST_SHARDS:,}: raise it")
    holdouts = [part.holdout for source in contributions for part in source.parts]
    params = {
        "order": recipe.order,
        "seed": recipe.seed if recipe.order == "shuffle" else 0,
        "restart": recipe.restart_short_sources,
        "shard_tokens": recipe.shard_tokens,
        "sources": [
            {"tokens": source.tokens, "origins": [len(part.origins) for part in source.parts]}
            for source in contributions
        ],
    }
    return Job(STEP, params, holdouts, lambda: holdouts)


def _work(draft: Draft, params: Record, holdouts: list[Artifact]) -> Record:
    splits, pieces = {}, [path for holdout in holdouts for path in holdout.meta["pieces"]]
    for split in SPLITS:
        with spilling(draft.store.files) as table:
            mixed, sources = _mix(params, _streams(draft.store.files, params, holdouts, split, table), split)
            splits[split] = _write_indexes(draft, split, params["shard_tokens"], mixed, table, pieces)
            splits[split]["sources"] = sources
    return splits


def _streams(files: Files, params: Record, holdouts: list[Artifact], split: str, table: Spill) -> list[_Stream]:
    """Only rows and lengths stay in memory. The rest goes to `table`, with origins and pieces numbered throughout."""
    total = sum(holdout.meta[split]["documents"] for holdout in holdouts)
    lengths, narrow = np.empty(total, np.uint32), np.uint32 if total < 2**32 else np.int64
    remaining, ends = iter(holdouts), []
    row = origin = piece = 0
    for source in params["sources"]:
        for origins, holdout in zip(source["origins"], remaining, strict=False):
            for file in tables_of(holdout, (split,)):
                for part in tables.read_groups(files, file):
                    table.append(part | {"origin": part["origin"] + origin, "piece": part["piece"] + piece})
                    lengths[row : row + len(part["length"])] = part["length"]
                    row += len(part["length"])
            origin, piece = origin + origins, piece + len(holdout.meta["pieces"])
        ends.append(row)
    return [_Stream(np.arange(start, end, dtype=narrow), lengths[start:end]) for start, end in pairwise([0, *ends])]


def _mix(params: Record, streams: list[_Stream], split: str) -> tuple[_Stream, list[Record]]:
    """All sources' documents in their final order, and what each source gives."""
    if split == "train" and params["restart"]:
        streams = _restarted(streams)
    elif split == "train":
        streams = [
            _to_budget(stream, source["tokens"]) for stream, source in zip(streams, params["sources"], strict=True)
        ]
    sources = [{"tokens": int(lengths.sum(dtype=np.int64)), "documents": len(lengths)} for _, lengths in streams]
    order = ORDERS[params["order"] if split == "train" else "concat"]([s.lengths for s in streams], params["seed"])
    return _Stream(*(np.concatenate(column)[order] for column in zip(*streams, strict=True))), sources


def _write_indexes(
    draft: Draft, split: str, shard_tokens: int, mixed: _Stream, table: Spill, pieces: list[str]
) -> Record:
    rows, lengths = mixed
    stops = running_totals(lengths)
    total = int(stops[-1]) if len(stops) else 0
    shards, hashes = [], sha256()
    for number, start in enumerate(range(0, total, shard_tokens)):
        end = min(total, start + shard_tokens)
        first, last = int(stops.searchsorted(start, "right")), int(stops.searchsorted(end)) + 1
        index = table.take(rows[first:last])
        index |= {"whole": index["length"], "length": lengths[first:last]}
        skip = start - int(stops[first]) + int(lengths[first])
        hashes.update(index["hash"][1 if skip else 0 :].tobytes())
        with draft.open(f"{shard_name(split, number)}.parquet") as writer:
            tables.write_table(writer, index | {"piece": tables.labels_to_arrow(index["piece"], pieces)})
        shards.append({"tokens": end - start, "documents": last - first - bool(skip), "skip": skip})
    return {
        "tokens": total,
        "documents": len(lengths),
        "hashes_sha256": hashes.hexdigest(),
        "lengths_sha256": sha256(lengths.data).hexdigest(),
        "shards": shards,
    }


def _to_budget(stream: _Stream, budget: int) -> _Stream:
    """Repeat the documents if they are too few, and cut the last one to fit."""
    if not budget:
        return stream
    ends = running_totals(stream.lengths)
    passes, rest = divmod(budget - 1, int(ends[-1]))
    last = int(ends.searchsorted(rest, "right"))
    if not passes and budget == ends[-1]:
        return stream
    rows, lengths = (np.resize(column, passes * len(ends) + last + 1) for column in stream)
    lengths[-1] -= int(ends[last]) - rest - 1
    return _Stream(rows, lengths)


def _restarted(streams: list[_Stream]) -> list[_Stream]:
    """Shorter sources start again, up to the very document with which every source has been read through."""
    longest = max(len(stream.rows) for stream in streams)
    closing = max(number for number, stream in enumerate(streams) if len(stream.rows) == longest)
    return [
        _Stream(*(np.resize(column, longest - (number > closing)) for column in stream)) if len(stream.rows) else stream
        for number, stream in enumerate(streams)
    ]


STEP = Step("mix", 1, _work)
