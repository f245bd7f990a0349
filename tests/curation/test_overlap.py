"""Runs of words that texts share with items."""

from hashlib import sha256

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.curation import plain
from tokenloom.curation.overlap import Benchmark, first_items, grams
from tokenloom.curation.words import Words

TEXTS = st.lists(
    st.lists(st.sampled_from(["a ", "B ", "A, ", "b\n"]), max_size=16).map("".join), min_size=1, max_size=5
)


def overlaps(text, item, size):
    have, want = plain.words(text), plain.words(item)
    size = min(size, len(want))
    runs = [want[at : at + size] for at in range(len(want) - size + 1)]
    return size >= 5 and any(have[at : at + size] in runs for at in range(len(have)))


@settings(max_examples=200)
@given(TEXTS, TEXTS, st.integers(5, 9))
def test_the_pairs_are_those_of_a_plain_search(texts, items, size):
    expected = [(t, i) for t, text in enumerate(texts) for i, item in enumerate(items) if overlaps(text, item, size)]
    benchmark = Benchmark(grams(items, size), size)
    assert benchmark.pairs(Words(texts)) == expected
    firsts = [min((i for t, i in expected if t == number), default=-1) for number in range(len(texts))]
    assert first_items([benchmark], Words(texts)).tolist() == [firsts]


@pytest.mark.parametrize("form", ["Janet's 1,000 well-fed", "janet s 1 000 well fed", "JANETS 1000 WELLFED"])
@pytest.mark.parametrize("other", ["Janet’s 1.000 well—fed", "Janets 1000 wellfed"])
def test_punctuation_may_be_replaced_or_removed_on_either_side(form, other):
    sentence = "so {} ducks lay their eggs in the barn every single day".format
    for item, text in ((form, other), (other, form)):
        if {item, text} != {"janet s 1 000 well fed", "Janets 1000 wellfed"}:  # no punctuation tells of either
            assert Benchmark(grams([sentence(item)], 13), 13).pairs(Words([f"Q: {sentence(text)}?"])) == [(0, 0)]


def test_a_character_of_chinese_is_a_word_and_the_hashes_are_pinned():
    found = grams(["小明有五个苹果他给了小红两个还剩几个", "too short", plain.article(0)], 13)
    assert Benchmark(found, 13).pairs(Words(["题：小明有五个苹果，他给了小红两", "小明有五个苹果，他给了小红"])) == [
        (0, 0)
    ]
    assert (
        set(found.items) == {0, 2}
        and sha256(found.hashes.astype("<u8").tobytes()).hexdigest()[:16] == "60ab7ee7a79f5eb4"
    )
