"""The standard error of a difference in loss, against what it claims to be."""

import statistics

import numpy as np
import pytest

from tokenloom.distill.differences import paired_difference


def holdout(generator, count):
    """Documents of uneven lengths, each with a difference of its own that all its tokens share."""
    tokens = generator.integers(5, 400, count)
    return np.arange(count, dtype=np.uint64), tokens, tokens * generator.normal(0.05, 0.2, count)


def test_it_is_the_spread_of_the_difference_over_many_holdouts():
    generator = np.random.default_rng(0)
    means, errors = zip(*(paired_difference(*holdout(generator, 100)) for _ in range(2000)), strict=True)
    assert np.mean(means) == pytest.approx(0.05, abs=0.002)
    assert np.mean(errors) == pytest.approx(np.std(means), rel=0.05)


def test_with_equal_lengths_it_is_that_of_the_paired_t_test():
    gaps = [0.3, -0.1, 0.25, 0.7, 0.0]
    found = paired_difference(np.arange(5, dtype=np.uint64), np.full(5, 10), 10 * np.array(gaps))
    assert found == pytest.approx((statistics.mean(gaps), statistics.stdev(gaps) / 5**0.5))


def test_copies_of_a_document_add_no_evidence():
    once = holdout(np.random.default_rng(0), 20)
    assert paired_difference(*(np.tile(column, 9) for column in once)) == pytest.approx(paired_difference(*once))


def test_one_document_gives_no_standard_error():
    assert paired_difference(np.zeros(2, np.uint64), np.array([4, 4]), np.array([1.0, 3.0])) == (0.5, None)
