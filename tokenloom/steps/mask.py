"""Which of a shard's tokens are trained on: its conversations' masks, gathered as pack gathers their ids.

Its file lists the tokens at which the mask flips, from trained at the start, and then the shard's length.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from tokenloom.steps import deal, pack
from tokenloom.steps.select import Selection
from tokenloom.steps.step import Job, Step
from tokenloom.storage.artifacts import Artifact, Draft, File
from tokenloom.storage.files import Files
from tokenloom.storage.rows import MASK, MASK_TOKENS, RowRange, consecutive, read_rows
from tokenloom.storage.tables import Columns

EDGES = "shard.mask"


class Params(pack.Params):
    first_origins: list[int]  # of each source


class Result(TypedDict):
    trained: list[int]  # each source's tokens


Masked = Artifact[Params, Result]


class _Given(NamedTuple):
    shard_index: File
    hand: File  # that the shard was mixed from. It says where the pieces' masks are


def jobs(
    selections: Sequence[Selection], dealt: Sequence[deal.Dealt], packing: Sequence[Job[pack.Params, pack.Result]]
) -> list[Job[Params, Result]]:
    """A job for each shard, or none at all unless a source gave masks."""
    pieces = [kept.tokens for each in selections for extent in each.extents for kept in extent.pieces]
    if not any(each.meta.get("first_mask_row") for each in pieces):
        return []
    sizes = [sum(len(extent.origins) for extent in each.extents) for each in selections]
    origins = list(accumulate(sizes[:-1], initial=0))
    splits = {each.params["split"]: each for each in dealt}

    def job(packs: Job[pack.Params, pack.Result]) -> Job[Params, Result]:
        mixed = packs.inputs[0].params
        hand = deal.hand_file(splits[mixed["split"]], mixed["first_shard"] * mixed["shard_tokens"])
        params = Params(**packs.params, first_origins=origins)
        return STEP.job(params, packs.inputs, lambda: _Given(packs.given(), hand))

    return [job(each) for each in packing]


def _work(draft: Draft, params: Params, given: _Given) -> Result:
    files = draft.store.files
    trained = np.zeros(len(params["first_origins"]), np.int64)
    pieces = (piece for share in deal.read_hand(files, given.hand)["shares"] for piece in share["listing"]["pieces"])
    first_rows = {piece["ids"]: piece["first_mask_row"] for piece in pieces if piece["first_mask_row"]}
    position, last = -params["skip"], True
    with draft.open(EDGES) as writer:
        for paths, window in pack.windows(files, given.shard_index):
            mask = _mask(files, paths, window, first_rows, len(params["end"]))
            low, high = max(0, -position), min(len(mask), params["tokens"] - position)
            mask[:low] = mask[high:] = False
            starts = np.cumsum(window["length"], dtype=np.int64) - window["length"]
            sources = np.searchsorted(params["first_origins"], window["origin"], "right") - 1
            np.add.at(trained, sources, np.add.reduceat(mask, starts, dtype=np.int64))
            flips = np.flatnonzero(np.diff(mask[low:high], prepend=last)) + position + low
            writer.write(flips.astype("<i8").data)
            position += len(mask)
            last = bool(mask[high - 1])
        writer.write(np.array([params["tokens"]], "<i8").data)
    return Result(trained=trained.tolist())


def _mask(files: Files, paths: list[str], window: Columns, first_rows: dict[str, int], end: int) -> NDArray[np.bool_]:
    """Which tokens of a window are trained on.

    `end` is how many ids a cut adds. They are not trained on, or a model would learn to stop in mid-answer.
    """
    lengths = window["length"].astype(np.int64)
    mask = np.ones(int(lengths.sum()), bool)
    starts = np.cumsum(lengths) - lengths
    for piece in np.unique(window["piece"]).tolist():
        if (first := first_rows.get(paths[piece])) is None:
            continue
        own = np.flatnonzero(window["piece"] == piece)
        lows, offsets = np.divmod(window["offset"][own], MASK_TOKENS)
        rows = np.unique(consecutive(lows, (offsets + lengths[own] - 1) // MASK_TOKENS + 1))
        runs = np.split(rows + first, np.flatnonzero(np.diff(rows) > 1) + 1)
        read = read_rows(files, [RowRange(paths[piece], int(run[0]), int(run[-1]) + 1) for run in runs], MASK)
        bits = np.unpackbits(read["bits"])
        sources = rows.searchsorted(lows) * MASK_TOKENS + offsets
        for start, source, length in zip(starts[own].tolist(), sources.tolist(), lengths[own].tolist(), strict=True):
            mask[start : start + length] = bits[source : source + length]
        cut = own[lengths[own] < window["whole"][own]]
        mask[(starts + lengths - 1)[cut]] &= not end
    return mask


STEP = Step("mask", 1, _work)
