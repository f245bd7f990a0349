"""Which documents some shards hold, in order. It writes their indexes a window at a time, and reads no token."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import accumulate
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from tokenloom.errors import RecipeError
from tokenloom.hashing import json_digest
from tokenloom.steps.order import ORDERS, Numbers
from tokenloom.steps.select import Selected, SelectedSplit
from tokenloom.steps.step import Job, Step
from tokenloom.storage import tables
from tokenloom.storage.artifacts import Artifact, Draft
from tokenloom.storage.files import Files
from tokenloom.storage.layout import SPLITS, ShardCounts, SplitName, shard_name
from tokenloom.storage.rows import consecutive
from tokenloom.storage.tables import Columns

if TYPE_CHECKING:  # workers start sooner without pydantic
    from tokenloom.recipe.model import Recipe

_MOST_SHARDS = 1_000_000
_JOB_TOKENS = 1 << 26  # smaller shards share a job, or each would read the same windows again
_JOB_SHARDS = 1024


class Params(TypedDict):
    split: SplitName
    order: str
    seed: int
    shard_tokens: int
    first_shard: int
    end: int  # the split's tokens up to the end of the job's last shard


class Result(TypedDict):
    tokens: int
    shards: list[ShardCounts]


Mixed = Artifact[Params, Result]


def jobs(recipe: "Recipe", sources: Sequence[Selected]) -> list[Job[Params, Result]]:
    size, found = recipe.shard_tokens, []
    reach = size * min(max(1, _JOB_TOKENS // size), _JOB_SHARDS)
    for split in SPLITS:
        total = sum(source.meta[split]["tokens"] for source in sources)
        if split == "train" and total // size > _MOST_SHARDS:
            raise RecipeError(
                f"shard_tokens would make {total // size:,} shards, and the limit is {_MOST_SHARDS:,}: raise it"
            )
        order = recipe.order if split == "train" else "concat"
        seed = recipe.seed if order == "shuffle" else 0
        for start in range(0, total, reach):
            end = min(total, start + reach)
            params = Params(split=split, order=order, seed=seed, shard_tokens=size, first_shard=start // size, end=end)
            found.append(STEP.job(params, sources, lambda: sources))
    return found


class _Mixture:
    """A split's documents in their final order, a window at a time."""

    def __init__(self, files: Files, params: Params, selected: Sequence[Selected]) -> None:
        self._sources = [SelectedSplit(files, each, params["split"]) for each in selected]
        self._first_origins = list(accumulate((each.params["origins"] for each in selected), initial=0))
        self._first_pieces = list(accumulate((len(each.ids_paths) for each in self._sources), initial=0))
        self.ids_paths = [path for each in self._sources for path in each.ids_paths]
        self.windows = ORDERS[params["order"]]([each.sizes for each in self._sources], params["seed"])

    def window(self, files: Files, number: int) -> tuple[Columns, Numbers]:
        """Its index, and where each document ends in the split."""
        runs = self.windows.runs_of(number)
        stored = np.lexsort((runs.firsts, runs.sources))  # they are read source by source, and each from its start
        parts = []
        for source in np.unique(runs.sources).tolist():
            own = runs.take(stored[runs.sources[stored] == source])
            part = self._sources[source].index(files, own.firsts, own.counts)
            part["origin"] += self._first_origins[source]
            part["piece"] += self._first_pieces[source]
            parts.append(part)
        read_at = np.empty_like(stored)
        read_at[stored] = np.cumsum(runs.counts[stored]) - runs.counts[stored]
        order = consecutive(read_at, runs.counts)[self.windows.arrange(number, consecutive(runs.firsts, runs.counts))]
        index = {name: np.concatenate([part[name] for part in parts]).take(order) for name in parts[0]}
        return index, self.windows.starts[number] + np.cumsum(index["length"], dtype=np.int64)


_mixtures: dict[str, _Mixture] = {}  # a worker deals the blocks once, and not for every job


def _work(draft: Draft, params: Params, selected: Sequence[Selected]) -> Result:
    files, size = draft.store.files, params["shard_tokens"]
    key = json_digest([params["split"], params["order"], params["seed"], [each.digest for each in selected]])
    if not (mixture := _mixtures.get(key)):
        _mixtures.clear()
        mixture = _mixtures[key] = _Mixture(files, params, selected)
    shards: list[ShardCounts] = []
    current = -1
    for start in range(params["first_shard"] * size, params["end"], size):
        end, rows, skip = min(params["end"], start + size), 0, 0
        with draft.open(f"{shard_name(params['split'], start // size)}.parquet") as writer, ExitStack() as stack:
            for number in mixture.windows.overlapping(start, end):
                if number != current:
                    current, (index, stops) = number, mixture.window(files, number)
                first, last = int(stops.searchsorted(start, "right")), int(stops.searchsorted(end)) + 1
                part = {name: column[first:last] for name, column in index.items()}
                table = tables.to_table(part | {"piece": tables.labels_to_arrow(part["piece"], mixture.ids_paths)})
                if not rows:
                    skip = start - int(stops[first]) + int(part["length"][0])
                    parquet = stack.enter_context(tables.table_writer(writer, table.schema))
                parquet.write_table(table)
                rows += table.num_rows
        shards.append(ShardCounts(tokens=end - start, documents=rows - bool(skip), skip=skip))
    return Result(tokens=sum(shard["tokens"] for shard in shards), shards=shards)


STEP = Step("mix", 2, _work)
