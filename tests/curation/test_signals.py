"""The built-in signals against plain Python."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.curation import plain
from tokenloom.curation import signals
from tokenloom.curation.rules import RULE_SETS, check_signals, limits_of, rules_of

PARTS = ["the ", "The ", "of ", "a ", "b ", "a b c d e f ", "é数 ", "12 ", "\n", "\n\n", "\r\n", " \n \n", "\t", ".",
         "...", "…", '?"', "'", "#", "{", "- ", "• ", "Lorem ipsum", "\xa0",
         "one two three four five six seven eight nine ten.\n"]  # fmt: skip


@settings(max_examples=150)
@given(st.lists(st.lists(st.sampled_from(PARTS), max_size=40).map("".join), max_size=4))
def test_every_signal_is_what_its_name_says_whatever_stands_beside_the_text(texts):
    found = signals.measure(texts)
    assert [{name: values[at] for name, values in found.items()} for at in range(len(texts))] == [
        pytest.approx(plain.signals(text)) for text in texts
    ]


def test_a_text_longer_than_a_block_is_measured_whole():
    found = signals.measure(["x", plain.article(0) + "\n", (plain.article(1) + "\n") * 500])
    assert found["words"].tolist() == [1, 120, 60_000] and found["duplicate_lines"].tolist() == [0, 0, 499 / 500]


def test_the_rule_sets_use_every_signal_but_the_plain_counts():
    rules = rules_of(list(RULE_SETS))
    check_signals(rules, dict.fromkeys(signals.NAMES, False))
    assert set(signals.NAMES) - set(limits_of(rules)) == {"characters", "lines"}
