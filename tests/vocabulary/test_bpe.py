"""The trained tokenizer against its trainer, and against BPE as a textbook has it."""

import re
from collections import Counter
from itertools import pairwise

import pytest
import rustbpe
from hypothesis import given
from hypothesis import strategies as st

from tests.corpus import AWKWARD, prose
from tokenloom.tokenizing.engines import open_engine
from tokenloom.vocabulary.bpe import PATTERN, learn_tokens, merges_of
from tokenloom.vocabulary.folder import special_tokens, tokenizer_files

TEXTS = [*prose(300), *AWKWARD, "\n\n  ".join(prose(300, "long")), "हिन्दी भाषा " * 9]


def engine_of(tokens, *special):
    return open_engine("tokenizers", tokenizer_files(tokens, special_tokens(special))["tokenizer.json"])


@pytest.fixture(scope="module")
def trained():
    """Our tokenizer, and the trainer's own after it was given the same texts uncut."""
    trainer = rustbpe.Tokenizer()
    trainer.train_from_iterator(TEXTS, 450, pattern=PATTERN)
    return engine_of(learn_tokens(TEXTS, 450), "zebra"), trainer


def test_the_merges_give_the_trainers_own_ids(trained):
    engine, trainer = trained
    texts = [*TEXTS, *prose(100, "unseen"), "zebra <|endoftext|>"]
    assert [ids.tolist() for ids in engine.encode(texts, special=False)] == trainer.batch_encode(texts)


@given(st.text() | st.lists(st.sampled_from([*AWKWARD, " ", "\n", "Ġ", "zebra", "<|endoftext|>"])).map("".join))
def test_any_text_comes_back(trained, text):
    engine, _ = trained
    for special in (False, True):
        assert engine.decode(engine.encode([text], special=special)[0].tolist()) == text


def textbook_merges(words):
    """Merges the most frequent pair, and of equally frequent ones that with the lowest ids, until none is left."""
    tokens, merges = [bytes([value]) for value in range(256)], []
    rows = [[bytes([value]) for value in word.encode()] for word in words]
    while counts := Counter(pair for row in rows for pair in pairwise(row)):
        pair = min(counts, key=lambda pair: (-counts[pair], *map(tokens.index, pair)))
        merges.append(pair)
        tokens.append(b"".join(pair))
        rows = [re.sub(rb"\b%s %s\b" % pair, tokens[-1], b" ".join(row)).split() for row in rows]
    return merges


@given(st.lists(st.text("ab", min_size=1, max_size=14), min_size=1, max_size=12))
def test_the_merges_are_the_pairs_that_were_merged_where_a_token_could_be_split_in_many_ways(words):
    assert merges_of(learn_tokens(words, 1000)) == textbook_merges(words)


def test_a_word_keeps_its_combining_marks(trained):
    assert len(trained[0].encode([" हिन्दी"], special=False)[0]) == 1


def test_very_long_runs_are_learnt_from_in_parts():
    tokens = learn_tokens([" " * 1_100_000 + "a" * 50_000], 1000)
    assert b"a" * 2048 in tokens and max(map(len, tokens)) == 2048
