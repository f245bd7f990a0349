"""A split's order, worked out once and dealt to the mix jobs.

Each job gets a hand: the windows that overlap its shards, and the pieces that hold their documents. So no mix job reads
anything of the rest of the dataset.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import numpy as np
import orjson

from tokenloom.errors import RecipeError
from tokenloom.steps.order import ORDERS, Runs
from tokenloom.steps.select import Listing, Selected, SelectedSplit, read_split
from tokenloom.steps.step import Job, Step
from tokenloom.storage.artifacts import Artifact, Draft, File, read_file
from tokenloom.storage.files import Files
from tokenloom.storage.layout import SPLITS, SplitName

if TYPE_CHECKING:  # workers start sooner without pydantic
    from tokenloom.recipe.model import Recipe

_MOST_SHARDS = 1_000_000
_HAND_TOKENS = 1 << 26  # smaller shards share a mix job, or each would read the same windows again
_HAND_SHARDS = 1024


class Params(TypedDict):
    split: SplitName
    order: str
    seed: int
    shard_tokens: int
    hand_tokens: int


class Result(TypedDict):
    tokens: int


Dealt = Artifact[Params, Result]


class Window(TypedDict):
    number: int
    start: int  # the split's tokens before it
    end: int
    sources: list[int]  # of each run, by their places in the hand
    firsts: list[int]
    counts: list[int]


class Share(TypedDict):
    """What a hand has of one source."""

    listing: Listing
    first_origin: int


class Hand(TypedDict):
    windows: list[Window]
    shares: list[Share]


class _Placed(NamedTuple):
    """A window's runs, and where it lies in the split."""

    number: int
    start: int
    end: int
    runs: Runs


def jobs(recipe: "Recipe", sources: Sequence[Selected]) -> list[Job[Params, Result]]:
    """A job for each split that has tokens."""
    size, found = recipe.shard_tokens, []
    hand_shards = min(max(1, _HAND_TOKENS // size), _HAND_SHARDS)
    for split in SPLITS:
        total = sum(source.meta[split]["tokens"] for source in sources)
        if split == "train" and total // size > _MOST_SHARDS:
            raise RecipeError(
                f"shard_tokens would make {total // size:,} shards, and the limit is {_MOST_SHARDS:,}: raise it"
            )
        order = recipe.order if split == "train" else "concat"
        seed = recipe.seed if order == "shuffle" else 0
        params = Params(split=split, order=order, seed=seed, shard_tokens=size, hand_tokens=size * hand_shards)
        if total:
            found.append(STEP.job(params, sources, lambda: sources))
    return found


def hand_file(dealt: Dealt, start: int) -> File:
    """The hand that holds this token of the split."""
    return dealt.files[_hand_name(start // dealt.params["hand_tokens"])]


def read_hand(files: Files, file: File) -> Hand:
    hand: Hand = orjson.loads(read_file(files, file))
    return hand


def _hand_name(number: int) -> str:
    return f"hand-{number:05}.json"


def _work(draft: Draft, params: Params, selected: Sequence[Selected]) -> Result:
    sources, sizes = zip(*(read_split(draft.store.files, each, params["split"]) for each in selected), strict=True)
    first_origins = np.cumsum([0, *(each.params["origins"] for each in selected)]).tolist()
    total = sum(each.tokens for each in sizes)

    windows = _placed(ORDERS[params["order"]].windows(sizes, params["seed"]))
    for number, own in enumerate(_by_hand(windows, params["hand_tokens"], total)):
        draft.write(_hand_name(number), orjson.dumps(_hand(own, sources, first_origins)))
    return Result(tokens=total)


def _placed(windows: Iterable[Runs]) -> Iterator[_Placed]:
    start = 0
    for number, runs in enumerate(windows):
        end = start + int(runs["tokens"].sum())
        yield _Placed(number, start, end, runs)
        start = end


def _by_hand(windows: Iterator[_Placed], hand_tokens: int, total: int) -> Iterator[list[_Placed]]:
    """The windows that overlap each stretch of so many tokens."""
    held = [next(windows)]
    for start in range(0, total, hand_tokens):
        while held[-1].end < min(total, start + hand_tokens):
            held.append(next(windows))
        held = [window for window in held if window.end > start]
        yield held


def _hand(windows: list[_Placed], sources: Sequence[SelectedSplit], first_origins: list[int]) -> Hand:
    runs = np.concatenate([window.runs for window in windows])
    used = np.unique(runs["source"])
    hand = Hand(windows=[], shares=[])
    for source in used.tolist():
        own = runs[runs["source"] == source]
        listing = sources[source].listing_for(own["first"], own["count"])
        hand["shares"].append(Share(listing=listing, first_origin=first_origins[source]))
    for number, start, end, own in windows:
        places = used.searchsorted(own["source"]).tolist()
        firsts, counts = own["first"].tolist(), own["count"].tolist()
        hand["windows"].append(
            Window(number=number, start=start, end=end, sources=places, firsts=firsts, counts=counts)
        )
    return hand


STEP = Step("deal", 1, _work)
