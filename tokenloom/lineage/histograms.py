"""A signal's histogram. Every bin holds only values that its label names, and none lies across a threshold."""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bin = dict[str, Any]
_BINS = 20
_BULK = [0.005, 0.98]  # the quantiles between which bins are even
_REACH = 3  # the even bins stretch to a threshold that is within so many times their range


def text_bins(values: Iterable[str]) -> list[Bin]:
    """The commonest values, and a tail for all the others."""
    tally = Counter(values).most_common()
    bins: list[Bin] = [{"value": value, "documents": count} for value, count in tally[:_BINS]]
    if rest := tally[_BINS:]:
        bins.append({"value": f"({len(rest):,} more)", "documents": sum(count for _, count in rest), "tail": True})
    return bins


def number_bins(values: NDArray[np.float64], thresholds: list[float]) -> list[Bin]:
    """Even bins over nearly all values, and tails that run from their least value to their greatest.

    Values that equal a threshold have a bin of their own, since `>` drops them and `>=` keeps them.
    """
    values = np.sort(np.nan_to_num(values))  # JSON has no infinity
    whole = bool((values == values.round()).all() and np.abs(values).max() < 2**53)

    def after(value: float) -> float:
        return math.floor(value) + 1 if whole else math.nextafter(value, math.inf)

    even = _even_edges(values, thresholds, whole=whole)
    low, high = even[0], even[-1] - whole
    least, most = min(low, float(values[0])), max(high, float(values[-1]))
    crossed = [value for value in thresholds if least <= value <= most]
    met = [value for value in crossed if value in values]
    starts = {least, low, *even[1:-1], *crossed, *map(after, [*met, high, most])}
    edges = sorted({math.ceil(start) for start in starts} if whole else starts)
    named = {} if whole else {after(value): value for value in [*met, high]}
    bins: list[Bin] = []
    for start, end in pairwise(edges):
        held = values[values.searchsorted(start) : values.searchsorted(end)]
        if low <= start <= high:
            last = end - 1 if whole else named.get(end, end)
            bins.append({"from": named.get(start, start), "to": last, "documents": len(held)})
        elif len(held):
            first, last = (int(value) if whole else float(value) for value in held[[0, -1]])
            bins.append({"from": first, "to": last, "documents": len(held), "tail": True})
    return bins


def _even_edges(values: NDArray[np.float64], thresholds: list[float], *, whole: bool) -> list[float]:
    """From the first bin's start to the last one's end. An inner edge gives way to a threshold beside it."""
    low, high = np.quantile(values, _BULK, method="nearest").tolist()
    reach = _REACH * (high - low or 1)
    near = [value for value in thresholds if low - reach <= value <= high + reach]
    low, high = min([low, *near]), max([high, *near])
    if whole:
        low, end = math.floor(low), math.ceil(high) + 1
        step = math.ceil((end - low) / _BINS)
        edges = [*range(low, end + step, step)]
    else:
        step = high / _BINS - low / _BINS
        edges = [*(low * (1 - number / _BINS) + high * (number / _BINS) for number in range(_BINS)), high]
    inner = [edge for edge in edges[1:-1] if step and all(abs(edge - value) >= step / 2 for value in near)]
    return [edges[0], *inner, edges[-1]]


def marks(bins: list[Bin], thresholds: list[float]) -> list[float]:
    """Where each threshold within the bins lies, counted in bins: between two, or in the middle of its own."""
    places = []
    for value in thresholds if "from" in bins[0] else ():
        if bins[0]["from"] <= value <= bins[-1]["to"]:
            before = sum(each["from"] < value for each in bins)
            places.append(before + 0.5 * any(each["from"] == value == each["to"] for each in bins))
    return places


def label(each: Bin) -> str:
    if "value" in each:
        return str(each["value"])
    first, last = number(each["from"]), number(each["to"])
    return first if each["from"] == each["to"] else f"{first} to {last}"


def tails(bins: list[Bin]) -> str:
    """In words, such as `3 at 20 to 120; 1 at 9,000`."""
    return "; ".join(f"{each['documents']:,} at {label(each)}" for each in bins if "from" in each and "tail" in each)


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
