"""Hub models and tokenizer.json files, against `tokenizers`. These pass on both of its lines."""

import json
from pathlib import Path

import numpy as np
import pytest
import tokenizers

from tests.corpus import AWKWARD, prose
from tests.project import work
from tests.reference import documents, hub_file, library_encoder
from tokenloom.errors import TokenizerError
from tokenloom.tokenizing.encoder import Encoder, Spec

END = "<|endoftext|>"
BPE = {"type": "BPE", "unk_token": "?", "vocab": {"?": 0, "a": 1, "b": 2, "ab": 3, END: 4}, "merges": [["a", "b"]]}
WORDPIECE = {
    "type": "WordPiece",
    "unk_token": "?",
    "continuing_subword_prefix": "##",
    "max_input_chars_per_word": 100,
    "vocab": {"?": 0, "a": 1, "##b": 2, "b": 3, END: 4},
}
UNIGRAM = {"type": "Unigram", "unk_id": 0, "vocab": [["?", 0.0], ["a", -2.0], ["b", -2.0], ["ab", -1.0], [END, 0.0]]}


def added(token_id, content, special=True):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": token_id, "content": content, "special": special} | flags


def tokenizer_file(project, model, **parts):
    absent = dict.fromkeys(["truncation", "padding", "normalizer", "post_processor", "decoder"])
    usual = {"version": "1.0", "added_tokens": [added(4, END)], "pre_tokenizer": {"type": "WhitespaceSplit"}}
    return project.write("tiny/tokenizer.json", json.dumps(absent | usual | {"model": model} | parts))


def built_ids(project, tokenizer, rows):
    data = project.dataset(project.jsonl("a.jsonl", rows), tokenizer=tokenizer)
    return [list(document.ids) for document in documents(data.train)]


@pytest.mark.parametrize(
    ("model", "begin", "end"),
    [
        ("openai-community/gpt2", [], [50256]),
        ("google-bert/bert-base-uncased", [101], [102]),
        ("google-t5/t5-small", [], [1]),
        ("FacebookAI/roberta-base", [0], [2]),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", [], [2]),
    ],
)
def test_a_hub_model_gives_the_librarys_ids_with_begin_and_end_once(project, model, begin, end):
    rows = [*AWKWARD, *prose(30), " ".join(prose(200)), "[SEP] <s> <|im_end|> <|endoftext|> as text"]
    encode = library_encoder(hub_file(model, "tokenizer.json"))
    assert built_ids(project, model, rows) == [[*begin, *encode(text), *end] for text in rows]


@pytest.mark.parametrize(
    ("model", "expected"),
    [(BPE, [3, 2, 0, 4]), (WORDPIECE, [1, 2, 3, 0, 4]), (UNIGRAM, [3, 2, 0, 4])],
    ids=["BPE", "WordPiece", "Unigram"],
)
def test_a_tiny_vocabulary(project, model, expected):
    path = tokenizer_file(project, model)
    encode = library_encoder(path)
    assert built_ids(project, "tiny/tokenizer.json", ["ab b z"]) == [expected]
    assert built_ids(project, path, AWKWARD) == [[*encode(text), 4] for text in AWKWARD]


def test_truncation_and_padding_in_the_file_are_ignored(project):
    truncation = {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 8}, "direction": "Right", "pad_to_multiple_of": None, "pad_id": 0,
               "pad_type_id": 0, "pad_token": "?"}  # fmt: skip
    path = tokenizer_file(project, BPE, truncation=truncation, padding=padding)
    assert built_ids(project, path, ["a", "a b " * 6]) == [[1, 4], [1, 2] * 6 + [4]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"eos": "none"}, [3]), ({"eos": "b"}, [3, 2]), ({"eos": 1}, [3, 1]), ({"bos": END}, [4, 3, 4])],
)
def test_begin_and_end_ids_can_be_chosen(project, options, expected):
    assert built_ids(project, {"name": tokenizer_file(project, BPE)} | options, ["ab"]) == [expected]


@pytest.mark.parametrize("eos", ["<nope>", 70_000])
def test_an_end_id_outside_the_vocabulary_is_refused(project, eos):
    tokenizer = {"name": tokenizer_file(project, BPE), "eos": eos}
    message = project.refusal(TokenizerError, project.jsonl("a.jsonl", ["a"]), tokenizer=tokenizer)
    assert str(eos) in message.replace(",", "")


@pytest.mark.parametrize(("largest", "dtype"), [(65_535, "uint16"), (65_536, "uint32")])
def test_ids_never_wrap_when_added_tokens_pass_65535(project, largest, dtype):
    vocabulary = {"?": 0} | {f"w{number}": number for number in range(1, largest - 1)}
    tokens = [added(largest - 1, END), added(largest, "<new>", special=False)]
    path = tokenizer_file(project, WORDPIECE | {"vocab": vocabulary}, added_tokens=tokens)
    assert built_ids(project, path, ["w65533 <new> w7"]) == [[65_533, largest, 7, largest - 1]]
    assert project.load().dtype == project.load().train.tokens(0, 4).dtype == dtype


def test_a_tokenizer_is_known_by_its_content_not_its_path(project):
    path = tokenizer_file(project, BPE)
    first = project.build(project.jsonl("a.jsonl", ["ab"]), tokenizer=path)
    copy = project.write("copy/tokenizer.json", (project.folder / "tiny/tokenizer.json").read_bytes())
    moved = project.build("a.jsonl", tokenizer=copy)
    assert (moved["fingerprint"], work(moved, "tokenize")) == (first["fingerprint"], [])
    assert built_ids(project, tokenizer_file(project, BPE | {"merges": []}), ["ab"]) == [[1, 2, 4]]


@pytest.mark.parametrize("content", [None, "not JSON", "{}", '{"model": {"type": "Nope"}}'])
def test_a_missing_or_broken_tokenizer_file_is_named(project, content):
    path = project.write("mine.json", content) if content else str(project.folder / "mine.json")
    assert "mine.json" in project.refusal(TokenizerError, project.jsonl("a.jsonl", ["a"]), tokenizer=path)


def test_bytes_has_ids_0_to_255_and_end_id_256(project):
    assert built_ids(project, "bytes", ["\x00é", "a"]) == [[0, 0xC3, 0xA9, 256], [97, 256]]


def test_only_the_slow_line_of_tokenizers_says_so_and_only_once(project):
    for label in "abc":
        project.jsonl(f"parts/{label}.jsonl", prose(5, label))
    recipe = project.recipe("parts", tokenizer=tokenizer_file(project, BPE))
    outcome = project.run("build", recipe, "--no-server", "--workers", 2)
    assert outcome.code == 0, outcome.err
    slow = tokenizers.__version__.startswith("0.")
    assert (outcome.out + outcome.err).count("slower") == int(slow)
    assert ("uv tool install" in outcome.err) == slow


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_tokenizer_file_is_read_as_an_editor_saved_it(project, encoding):
    path = Path(tokenizer_file(project, BPE))
    path.write_bytes(path.read_text().encode(encoding))
    assert built_ids(project, str(path), ["abb"]) == [[3, 2, 4]]


@pytest.mark.parametrize("words", [1, 1000], ids=["short", "long"])
def test_short_and_long_documents_are_framed_alike(project, words):
    tokenizer = {"name": tokenizer_file(project, BPE), "bos": "a"}
    rows = ["ab" * words, "b" * words]
    assert built_ids(project, tokenizer, rows) == [[1, *[3] * words, 4], [1, *[2] * words, 4]]


def test_an_engine_may_give_each_texts_ids_in_another_type():
    encoder = Encoder(Spec("bytes", "", 257, [], [256], "ordinary"), b'{"values":256}')
    encoder.engine.encode = lambda texts, special: [np.array([1, 2], "u4"), np.array([3], "i8")]
    assert encoder.encode(["ab", "c"])[0].tolist() == [1, 2, 256, 3, 256]
