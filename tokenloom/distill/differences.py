"""How far two models' losses on the same documents differ, and how much of that may be chance."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Difference(NamedTuple):
    mean: float  # in nats a token
    standard_error: float | None  # one document cannot tell it


def paired_difference(hashes: NDArray[np.uint64], tokens: NDArray[np.int64], gaps: NDArray[np.float64]) -> Difference:
    """The mean difference over tokens, from each document's hash, count of tokens and difference in total loss.

    A document's tokens rise and fall together, so the unit is the document, and copies of one text are one unit.
    The mean is a ratio of two sums over those units, and its standard error is the usual one for a ratio.
    """
    _, units = np.unique(hashes, return_inverse=True)
    unit_tokens, unit_gaps = np.bincount(units, tokens), np.bincount(units, gaps)
    count, total_tokens = len(unit_tokens), float(unit_tokens.sum())
    mean = float(unit_gaps.sum()) / total_tokens
    if count < 2:
        return Difference(mean, None)
    residuals = unit_gaps - mean * unit_tokens
    variance_of_sum = count / (count - 1) * float(np.square(residuals).sum())
    return Difference(mean, math.sqrt(variance_of_sum) / total_tokens)
