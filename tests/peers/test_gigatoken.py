"""Beside tokenizers 0.2x, gigatoken encodes for some tokenizers. Its ids must be the library's own."""

import json
import random
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from tests.reference import hub_file, library_encoder
from tokenloom import stream
from tokenloom.errors import TokenizerError
from tokenloom.tokenizing import hugging_face
from tokenloom.tokenizing.hugging_face import is_accelerated

GPT2 = "openai-community/gpt2"


def assert_same_ids(model, texts, special_text="ordinary"):
    path = hub_file(model, "tokenizer.json")
    assert is_accelerated(Path(path).read_bytes)
    found = stream.encode(texts, {"name": path, "bos": "none", "eos": "none", "special_text": special_text})
    wanted = map(library_encoder(path, special=special_text == "special"), texts)
    assert [text for text, a, b in zip(texts, found, wanted, strict=True) if a.tolist() != b] == []


def test_every_code_point_that_it_is_given():
    points = map(chr, np.flatnonzero(hugging_face.settled_code_points()))
    assert_same_ids(GPT2, [f"a{c}a 1{c}1 {c}'s !{c}! {c}{c}  {c}\n{c}\n\n" for c in points])


@pytest.mark.parametrize("model", [GPT2, "FacebookAI/roberta-base"])
@pytest.mark.parametrize("special_text", ["ordinary", "special"])
def test_real_random_and_risky_texts(model, special_text):
    generator = random.Random(0)
    parts = [*"aZ1é中 \t\r\n\x00\x1c\x85\xa0\u3000'.-😀", "'s", "'LL", "'re", "   ", "word", "1234"]
    mixed = ["".join(generator.choices(parts, k=generator.randrange(200))) for _ in range(2000)]
    real = [path.read_text() for path in sorted(Path(sysconfig.get_path("stdlib"), "email").glob("*.py"))]
    risky = ["a<|endoftext|>b", "x <mask> </s>", "\u088f's", "\U0001246f1", "", "a" * 20_000, " " * 20_000 + "a"]
    assert_same_ids(model, [*risky, *mixed, *real], special_text)


@pytest.mark.parametrize(
    "model", ["HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small", "google-bert/bert-base-uncased"]
)
def test_other_kinds_of_tokenizer_are_left_to_the_library(model):
    assert not is_accelerated(Path(hub_file(model, "tokenizer.json")).read_bytes)


@pytest.mark.parametrize("change", [{"use_regex": False}, {"add_prefix_space": True}])
def test_other_pre_tokenizers_are_left_to_the_library(change):
    definition = json.loads(Path(hub_file(GPT2, "tokenizer.json")).read_bytes())
    definition["pre_tokenizer"] |= change
    assert not is_accelerated(lambda: json.dumps(definition).encode())


def test_a_sample_that_differs_stops_the_work_and_the_cache_is_renewed(monkeypatch):
    engine = hugging_face.Gigatoken(Path(hub_file(GPT2, "tokenizer.json")).read_bytes())
    monkeypatch.setattr(hugging_face, "_RENEW_CHARACTERS", 3)
    backends = []
    for _ in range(2):
        with pytest.raises(TokenizerError, match="different ids"):
            engine.encode(["some text"], lambda texts: [np.array([1]) for _ in texts])
        backends.append(engine._backend)
    assert backends[0] is not backends[1]


def test_a_build_says_what_encoded_it_and_is_not_called_slow(project):
    report = project.build(project.jsonl("a.jsonl", ["some text"]), tokenizer="gpt2")
    assert (report["tokenizer"]["library"], report["warnings"]) == ("tokenizers 0.x with gigatoken", [])
