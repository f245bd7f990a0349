"""Recall on planted copies, against the banding's theory."""

import random
from hashlib import sha256
from statistics import mean

import numpy as np
import pytest

from tests.corpus import AWKWARD
from tests.curation import plain
from tokenloom.curation.minhash import Banding, Likeness, brief, sketch


def share_a_band(banding, firsts, seconds):
    return (banding.keys(sketch(firsts)) == banding.keys(sketch(seconds))).any(axis=1)


def planted(language, length, changed, count):
    generator = random.Random(f"{language} {length} {changed}")
    pool = [chr(0x4E00 + n) for n in range(5000)] if language == "chinese" else plain.vocabulary(generator, 5000)
    for _ in range(count):
        first = generator.choices(pool, k=length)
        second = first.copy()
        for at in generator.sample(range(length), changed):
            second[at] = generator.choice(pool)
        yield tuple(("" if language == "chinese" else " ").join(each) for each in (first, second))


@pytest.mark.parametrize(
    ("language", "length", "changed"),
    [("english", 100, 2), ("english", 100, 4), ("english", 100, 8), ("chinese", 100, 4), ("english", 30, 1)],
)
def test_recall_is_the_theorys_within_three_points(language, length, changed):
    pairs = list(planted(language, length, changed, 1500))
    expected = mean(1 - (1 - plain.similarity(*pair) ** 8) ** 14 for pair in pairs)
    assert share_a_band(Banding(), *zip(*pairs, strict=True)).mean() == pytest.approx(expected, abs=0.03)


def test_any_threshold_finds_what_lies_above_it_and_spares_what_lies_well_below():
    for threshold in [n / 100 for n in (20, 30, 35, 40, 44, 45, 46, 50, 55, 60, 70, 80, 90, 100)]:
        bands, rows = Banding.for_threshold(threshold)
        assert 1 - (1 - min(1, threshold + 0.1) ** rows) ** bands >= 0.9 and bands * rows <= 112
        assert 1 - (1 - max(0, threshold - 0.3) ** rows) ** bands <= 0.05


@pytest.mark.parametrize("threshold", [0.2, 0.3, 0.5, 0.7, 0.8, 0.9])
def test_a_brief_sketch_tells_what_lies_above_a_threshold_from_what_lies_well_below(threshold):
    chance = np.random.default_rng(0)
    firsts, others = chance.integers(0, 2**32, (2, 5000, 112), np.uint32)
    near = Likeness.of(threshold)

    def found(similarity):
        seconds = np.where(chance.random(firsts.shape) < similarity, firsts, others)
        candidates = (near.banding.keys(firsts) == near.banding.keys(seconds)).any(axis=1)
        alike = near.holds(brief(firsts), brief(seconds))
        return (candidates & alike).mean(), alike.mean()

    assert found(threshold + 0.1)[0] >= 0.9 and found(threshold - 0.3)[1] < 0.01


def test_case_accents_punctuation_and_spacing_change_no_sketch():
    text = "Straße café naïve ılık one two three, 数据集 four"
    forms = [
        text.upper(),
        text.replace(" ", " -\n\t"),
        "STRASSE cafe nai\xadve ILIK (one) two… three 数 据 集 ｆｏｕｒ!",
    ]
    assert (sketch(forms) == sketch([text])).all()
    assert not share_a_band(Banding(), [text], [text.replace("two", "too")]).any()


def test_texts_without_words_have_no_sketch_and_short_ones_match_only_their_like():
    found = sketch(["!!!", "🙂 ❤️", "", "a b", "A, b!", "a c"])
    assert not found[:3].any() and found[3:].all()
    assert (found[3] == found[4]).all() and not (found[3] == found[5]).any()


def test_sketches_and_bands_are_pinned():
    found = sketch([*AWKWARD, plain.article(0)])
    assert sha256(found.astype("<u4").tobytes()).hexdigest()[:16] == "5e84351b5726c5ed"
    assert sha256(Banding().keys(found).astype("<u8").tobytes()).hexdigest()[:16] == "7883c7e0eca1f996"
    assert [tuple(Banding.for_threshold(each)) for each in (0.5, 0.7, 0.8, 0.9)] == [
        (21, 4),
        (15, 7),
        (10, 11),
        (5, 22),
    ]
    assert np.array_equal(found[-1:], sketch([plain.article(0)]))
