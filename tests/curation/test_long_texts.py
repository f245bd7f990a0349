"""A long text is measured a block at a time: with the same results, and in little memory."""

import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.curation import plain
from tests.curation.test_signals import PARTS
from tokenloom.curation import long_signals, minhash, signals
from tokenloom.curation.characters import _powers
from tokenloom.curation.overlap import Benchmark, first_items, grams
from tokenloom.curation.words import Words

ODD = ["数", "ก\u0e48\u0e38", "ﬁ", "don't", "\u00ad", "e\u0301", "Σ", "İ", "\u200b", "x" * 20, " " * 20, "\ud800"]
TEXTS = st.lists(st.sampled_from(PARTS + ODD), max_size=40).map("".join)


@settings(max_examples=100)
@given(TEXTS, st.integers(3, 40))
def test_the_signals_do_not_depend_on_where_blocks_end(text, block):
    text = text + text[len(text) // 3 :]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(long_signals, "BLOCK", block)
        patch.setattr(long_signals, "_AT_ONCE", 30)
        found = long_signals.measure(text)
    assert found == {name: values[0] for name, values in signals.measure([text]).items()}


@settings(max_examples=100)
@given(st.lists(TEXTS, min_size=1, max_size=3), st.integers(3, 40))
def test_sketches_and_overlaps_do_not_depend_on_where_blocks_end(texts, block):
    items = [text[start : start + size] for text in texts for start in (0, 20, 50) for size in (20, 70)]
    benchmarks = [Benchmark(grams(items, size), size) for size in (5, 9)]

    def measured():
        firsts = first_items(benchmarks, Words(texts)).tolist()
        return minhash.sketch(texts).tolist(), firsts, benchmarks[1].pairs(Words(texts))

    whole = measured()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tokenloom.curation.characters.BLOCK", block)
        patch.setattr("tokenloom.curation.words.BLOCK", block)
        patch.setattr("tokenloom.curation.characters._usual_powers", lambda: _powers(2 * block))
        assert measured() == whole


@pytest.mark.parametrize("unit", [plain.article(0) + "\n", "é"], ids=["prose", "one word"])
def test_a_long_text_takes_a_few_bytes_for_each_character(unit):
    texts = [unit * (6_000_000 // len(unit))]
    benchmark = Benchmark(grams([plain.article(0)], 13), 13)
    tracemalloc.start()
    try:
        assert signals.measure(texts)["words"].tolist() == [texts[0].count(" ") + max(1, texts[0].count("\n"))]
        assert minhash.sketch(texts).all()
        assert first_items([benchmark], Words(texts)).tolist() == [[-1 if unit == "é" else 0]]
        assert tracemalloc.get_traced_memory()[1] < 8 * len(texts[0])
    finally:
        tracemalloc.stop()
