"""The shuffle's building blocks, against SplitMix64 in plain integers."""

import pytest

from tests.reference import splitmix
from tokenloom.randomness import permutation


def splitmix64(state, count):
    return (splitmix((state + step * 0x9E3779B97F4A7C15) % 2**64) for step in range(1, count + 1))


def test_the_reference_gives_the_generators_known_first_output():
    assert next(splitmix64(0, 1)) == 0xE220A8397B1DCDAF


@pytest.mark.parametrize("key", [0, 1, 2**64 - 1])
@pytest.mark.parametrize("count", [0, 1, 500])
def test_a_permutation_sorts_positions_by_splitmix64(count, key):
    outputs = list(splitmix64(key, count))
    assert permutation(count, key).tolist() == sorted(range(count), key=outputs.__getitem__)
