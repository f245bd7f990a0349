"""A small classifier of how much a text is like some examples: logistic regression over its words and pairs of words.

It has no randomness, so the same texts give the same model. It holds weights for hashes, and no text. fastText is not
used for this, because trained on one thread it starts from whatever was in memory, and on several it varies.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.curation.characters import Numbers, excerpt
from tokenloom.curation.words import Words

SEEN_CHARACTERS = 4000  # of each text
_BITS = 18  # of a feature's hash
_STEPS = 80
_RATE = 3.5  # a text's features have length 1, so the steps cannot overshoot at this rate
_DECAY = 1e-4
_BIAS = 0.3  # the value of a feature that every text has

Floats = NDArray[np.float64]


class Model(NamedTuple):
    """A trained classifier. Both arrays have an entry for each feature, and the weights one more, for the bias."""

    rarities: NDArray[np.float32]
    weights: NDArray[np.float32]

    def scores(self, texts: Sequence[str]) -> Floats:
        rows = _Rows.of(*_features(texts), self.rarities, len(texts))
        return _probabilities(rows.times(self.weights.astype(np.float64))).round(6)


class _Rows(NamedTuple):
    """A sparse matrix with a row for each text."""

    texts: Numbers
    features: Numbers
    values: Floats
    size: int

    @classmethod
    def of(cls, texts: Numbers, features: Numbers, rarities: NDArray[np.float32], size: int) -> "_Rows":
        values = rarities[features].astype(np.float64)
        lengths = np.sqrt(np.bincount(texts, values**2, size))
        return cls(texts, features, values / np.maximum(lengths, 1e-9)[texts], size)

    def times(self, weights: Floats) -> Floats:
        sums: Floats = np.bincount(self.texts, self.values * weights[self.features], self.size) + _BIAS * weights[-1]
        return sums

    def gradient(self, errors: Floats) -> Floats:
        return np.append(np.bincount(self.features, self.values * errors[self.texts], 1 << _BITS), _BIAS * errors.sum())


def train(examples: Sequence[str], others: Sequence[str]) -> Model:
    """Train a model. Both classes weigh the same, however many texts each has."""
    size = len(examples) + len(others)
    texts, features = _features([*examples, *others])
    holders = np.bincount(features, minlength=1 << _BITS)
    # A feature of one text alone would only let the model learn that text by heart.
    rarities = np.where(holders > 1, np.log((1 + size) / np.maximum(holders, 1)), 0).astype(np.float32)
    shared = holders[features] > 1
    rows = _Rows.of(texts[shared], features[shared], rarities, size)

    is_example = np.arange(size) < len(examples)
    shares = np.where(is_example, 0.5 / len(examples), 0.5 / len(others))
    weights = before = np.zeros((1 << _BITS) + 1)
    for step in range(_STEPS):  # Nesterov's method
        ahead = weights + step / (step + 3) * (weights - before)
        errors = shares * (_probabilities(rows.times(ahead)) - is_example)
        before, weights = weights, ahead - _RATE * (rows.gradient(errors) + _DECAY * ahead)
    return Model(rarities.round(4), weights.round(4).astype(np.float32))


def accuracy(model: Model, examples: Sequence[str], others: Sequence[str]) -> float:
    """The mean of the two classes' shares that the model gets right, so that a guess has 0.5."""
    found = np.mean(model.scores(examples) > 0.5)
    passed_over = np.mean(model.scores(others) <= 0.5)
    return round(float(found + passed_over) / 2, 4)


def _features(texts: Sequence[str]) -> tuple[Numbers, Numbers]:
    """Each text's number with each feature that it has."""
    pairs = [np.empty(0, np.int64)]
    for first, division in Words([excerpt(text, SEEN_CHARACTERS) for text in texts]).divisions(2, ["parted"]):
        for size in (1, 2):
            firsts, ends, owners = division.runs(size, size)
            features = (division.hashes(firsts, ends) >> np.uint64(64 - _BITS)).astype(np.int64)
            pairs.append((first + owners) << _BITS | features)
    distinct = np.sort(np.concatenate(pairs))
    distinct = distinct[np.diff(distinct, prepend=-1) != 0]
    return distinct >> _BITS, distinct & (1 << _BITS) - 1


def _probabilities(sums: Floats) -> Floats:
    chances: Floats = 1 / (1 + np.exp(-np.clip(sums, -30, 30)))
    return chances
