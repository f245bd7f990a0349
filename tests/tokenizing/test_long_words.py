"""A word that would take a worker's memory is a bad row."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.reference import documents, hub_file, library_encoder
from tokenloom import limits
from tokenloom.errors import BadRowError
from tokenloom.tokenizing.encoder import overlong_word


@pytest.mark.slow
def test_a_word_past_the_limit_is_a_bad_row_unless_the_ids_are_bytes(project):
    source = project.jsonl("a.jsonl", ["first", "x " + "a" * (limits.WORD_BYTES + 1), "last"])
    message = project.refusal(BadRowError, source, tokenizer="gpt2")
    assert "a.jsonl line 2 has 16,777,217 characters of letters in a row" in message and "16 MiB" in message
    assert project.dataset({"path": source, "on_bad_row": "skip"}, tokenizer="gpt2").train.num_documents == 2
    assert project.dataset(source).train.num_documents == 3


def test_a_long_document_of_words_within_the_limit_keeps_its_ids(project, monkeypatch):
    monkeypatch.setattr(limits, "WORD_BYTES", 400)
    text = "a" * 400 + "1" * 400 + '{"k":1}' * 400 + " " * 400 + "é" * 200
    encode = library_encoder(hub_file("openai-community/gpt2", "tokenizer.json"))
    [document] = documents(project.dataset(project.jsonl("a.jsonl", [text]), tokenizer="gpt2").train)
    assert list(document.ids) == [*encode(text), 50256]


@settings(max_examples=500)
@given(st.lists(st.tuples(st.sampled_from("aé中𐐀1 \n!_😀"), st.integers(1, 18)), max_size=8))
@pytest.mark.slow
def test_exactly_the_words_past_the_limit_are_found(parts):
    text = "".join(character * count for character, count in parts)
    words = itertools.groupby(text, lambda c: (c.isalpha(), c.isdigit(), c.isspace()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "WORD_BYTES", 32)
        assert bool(overlong_word(text)) == any(len("".join(word).encode()) > 32 for _, word in words)
