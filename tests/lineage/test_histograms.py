"""A histogram's bins, against a count of the values that their labels name."""

from itertools import pairwise

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from tokenloom.lineage.histograms import number_bins, text_bins

NUMBERS = st.integers(-20, 400) | st.integers(-20, 400).map(lambda n: n / 8) | st.floats(-1e18, 1e18, width=64)


@given(
    st.lists(NUMBERS, min_size=1, max_size=200) | st.lists(st.integers(0, 999), min_size=1),
    st.lists(NUMBERS, max_size=3),
)
@example([0.0] * 99 + [0.25, 0.3, 0.9], [0.3])
@example([5] * 9, [5, 100_000])
def test_bins_hold_what_their_labels_name_and_none_lies_across_a_threshold(values, thresholds):
    bins = number_bins(np.array(values, np.float64), thresholds)
    ordered = sorted(values)
    assert all(earlier["to"] <= later["from"] for earlier, later in pairwise(bins))
    for each in bins:
        held, ordered = ordered[: each["documents"]], ordered[each["documents"] :]
        assert all(each["from"] <= value <= each["to"] for value in held)
        for limit in thresholds:
            assert len({(value > limit, value >= limit) for value in held}) <= 1
    assert not ordered


def test_rare_texts_are_counted_together():
    bins = text_bins(["en"] * 5 + [f"rare {number}" for number in range(30)])
    assert (bins[0], bins[-1]) == (
        {"value": "en", "documents": 5},
        {"value": "(11 more)", "documents": 11, "tail": True},
    )
