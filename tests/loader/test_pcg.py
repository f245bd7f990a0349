"""The affine order's generator. tests/vectors pins the order itself."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenloom.loader.pcg import Pcg64

EDGES = [1, 2, 2**31 + 1, 2**32 - 1, 2**32, 2**32 + 1, 2**62 + 1, 2**63 - 1]
SEEDS = st.integers(0, 200).flatmap(lambda bits: st.integers(2**bits // 2, 2**bits))


@pytest.mark.skipif(not np.__version__.startswith(("1.", "2.")), reason="a later numpy may draw other values")
@settings(max_examples=300)
@given(SEEDS, st.lists(st.sampled_from(EDGES) | st.integers(1, 2**34), min_size=1, max_size=12))
def test_the_draws_are_those_of_numpy_2(seed, counts):
    ours, theirs = Pcg64(seed), np.random.default_rng(seed)
    assert [ours.below(count) for count in counts] == [theirs.integers(0, count) for count in counts]
