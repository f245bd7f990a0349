"""tiktoken's encodings, against tiktoken."""

import pytest
import tiktoken
from tiktoken_ext import openai_public

from tests.corpus import AWKWARD, prose
from tests.reference import GPT2_END, documents, gpt2_ranks, split_source, tiktoken_gpt2

ROWS = [*AWKWARD, *prose(50), "a <|endoftext|> b", "lone \ud800 surrogate"]


def code_points(start, end):
    """Each code point beside letters, digits, spaces and a contraction, where splitting rules differ."""
    points = [chr(point) for point in range(start, end) if not 0xD800 <= point <= 0xDFFF]
    return ["".join(f"a{c}'s {c}1{c} " for c in points[at : at + 256]) for at in range(0, len(points), 256)]


def test_gpt2_gives_tiktokens_ids_where_only_the_hub_is_reachable(project):
    rows = [*ROWS, *code_points(0, 0x3400), *code_points(0x1F000, 0x1FB00)]
    data = project.dataset(project.jsonl("a.jsonl", rows), tokenizer="gpt2")
    assert data.dtype == "uint16"
    assert documents(data.train) == split_source(rows, encode=tiktoken_gpt2().encode_ordinary, end=[GPT2_END])[0]


def test_a_gpt2_build_on_two_workers_matches_the_reference(project, small_pieces):
    rows = prose(400)
    source = {"path": project.jsonl("a.jsonl", rows), "tokens": 5000, "skip_docs": 7}
    data = project.dataset(source, tokenizer="gpt2", holdout=0.1, shard_tokens=2000, workers=2)
    expected = split_source(rows, "web", 5000, 7, 0.1, tiktoken_gpt2().encode_ordinary, [GPT2_END])
    assert (documents(data.train), documents(data.validation)) == expected


def test_special_text_becomes_its_id_only_on_request_and_is_no_boundary(project):
    text = "a <|endoftext|> b"
    path = project.jsonl("a.jsonl", [text])
    (ordinary,) = documents(project.dataset(path, tokenizer="gpt2").train)
    (special,) = documents(project.dataset(path, tokenizer={"name": "gpt2", "special_text": "special"}).train)
    assert ordinary.ids.count(GPT2_END) == 1
    assert special.ids == (*tiktoken_gpt2().encode(text, allowed_special="all"), GPT2_END)


def register(monkeypatch, fields):
    encoding = tiktoken.Encoding(**fields)
    tiktoken.list_encoding_names()  # fills the registry
    monkeypatch.setitem(tiktoken.registry.ENCODING_CONSTRUCTORS, encoding.name, lambda: fields)
    monkeypatch.setitem(tiktoken.registry.ENCODINGS, encoding.name, encoding)
    return encoding


@pytest.mark.parametrize(
    ("family", "dtype"), [("p50k_base", "uint16"), ("cl100k_base", "uint32"), ("o200k_base", "uint32")]
)
def test_other_encodings_give_tiktokens_ids(project, monkeypatch, family, dtype):
    """Each family's real splitting rule and special ids, over a small vocabulary."""
    ranks = {token: rank for token, rank in gpt2_ranks().items() if rank < 6000}
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: ranks)
    fields = getattr(openai_public, family)() | {"name": f"small_{family}", "explicit_n_vocab": None}
    encoding = register(monkeypatch, fields)
    rows = [*ROWS, *code_points(0, 0x1000)]
    data = project.dataset(project.jsonl("a.jsonl", rows), tokenizer=encoding.name)
    assert data.dtype == dtype
    assert documents(data.train) == split_source(rows, encode=encoding.encode_ordinary, end=[encoding.eot_token])[0]


def test_an_encoding_with_its_own_rule_and_a_token_that_no_merge_reaches(project, monkeypatch):
    ranks = {bytes([byte]): byte for byte in range(256)} | {b"ab": 256, b"bc": 257, b"abc": 258, b"wxyz": 259}
    fields = {"name": "odd", "pat_str": r"\S+|\s", "mergeable_ranks": ranks, "special_tokens": {"<|endoftext|>": 300}}
    encoding = register(monkeypatch, fields)
    rows = ["abc bcab wxyz wxyzab", *ROWS]
    data = project.dataset(project.jsonl("a.jsonl", rows), tokenizer="odd")
    assert documents(data.train) == split_source(rows, encode=encoding.encode_ordinary, end=[300])[0]
