"""Which documents some shards hold, in order. It writes their indexes a window at a time, and reads no token."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import accumulate
from typing import TypedDict

import numpy as np

from tokenloom.steps.deal import Dealt, Hand, Window, hand_file, read_hand
from tokenloom.steps.order import ORDERS, Numbers
from tokenloom.steps.select import SelectedSplit
from tokenloom.steps.step import Job, Step
from tokenloom.storage import tables
from tokenloom.storage.artifacts import Artifact, Draft, File
from tokenloom.storage.files import Files
from tokenloom.storage.layout import ShardCounts, SplitName, shard_name
from tokenloom.storage.rows import consecutive
from tokenloom.storage.tables import Columns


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


def jobs(splits: Sequence[Dealt]) -> list[Job[Params, Result]]:
    """A job for each hand."""
    return [_job(dealt, at) for dealt in splits for at in range(0, dealt.meta["tokens"], dealt.params["hand_tokens"])]


def _job(dealt: Dealt, start: int) -> Job[Params, Result]:
    params = Params(
        split=dealt.params["split"],
        order=dealt.params["order"],
        seed=dealt.params["seed"],
        shard_tokens=dealt.params["shard_tokens"],
        first_shard=start // dealt.params["shard_tokens"],
        end=min(dealt.meta["tokens"], start + dealt.params["hand_tokens"]),
    )
    return STEP.job(params, [dealt], lambda: hand_file(dealt, start))


class _Mixture:
    """A hand's documents in their final order, a window at a time."""

    def __init__(self, params: Params, hand: Hand) -> None:
        self._arrange, self._seed = ORDERS[params["order"]].arrange, params["seed"]
        self._sources = [SelectedSplit(share["listing"]) for share in hand["shares"]]
        self._first_origins = [share["first_origin"] for share in hand["shares"]]
        self._first_pieces = list(accumulate((len(each.ids_paths) for each in self._sources), initial=0))
        self.ids_paths = [path for each in self._sources for path in each.ids_paths]

    def read(self, files: Files, window: Window) -> tuple[Columns, Numbers]:
        """A window's index, and where each of its documents ends in the split."""
        sources, firsts, counts = np.array([window["sources"], window["firsts"], window["counts"]], np.int64)
        stored = np.lexsort((firsts, sources))  # runs are read source by source, and each from its start
        parts = []
        for source in np.unique(sources).tolist():
            own = stored[sources[stored] == source]
            part = self._sources[source].index(files, firsts[own], counts[own])
            part["origin"] += self._first_origins[source]
            part["piece"] += self._first_pieces[source]
            parts.append(part)

        read_at = np.empty_like(stored)
        read_at[stored] = np.cumsum(counts[stored]) - counts[stored]
        arranged = self._arrange(consecutive(firsts, counts), window["number"], self._seed)
        order = consecutive(read_at, counts)[arranged]
        index = {name: np.concatenate([part.pop(name) for part in parts]).take(order) for name in list(parts[0])}
        return index, window["start"] + np.cumsum(index["length"], dtype=np.int64)


def _work(draft: Draft, params: Params, file: File) -> Result:
    files, size = draft.store.files, params["shard_tokens"]
    hand = read_hand(files, file)
    mixture = _Mixture(params, hand)
    shards: list[ShardCounts] = []
    current = None
    for start in range(params["first_shard"] * size, params["end"], size):
        end = min(params["end"], start + size)
        rows = skip = 0
        overlapping = [window for window in hand["windows"] if window["start"] < end and window["end"] > start]
        with draft.open(f"{shard_name(params['split'], start // size)}.parquet") as writer, ExitStack() as stack:
            for window in overlapping:
                if window is not current:
                    current = window
                    index, stops = mixture.read(files, window)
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


STEP = Step("mix", 3, _work)
