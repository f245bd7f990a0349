"""Beside tokenizers 0.2x, fastokens encodes for some tokenizers. Its ids must be the library's own."""

import json
import multiprocessing
import random
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer
from tokenizers.pre_tokenizers import ByteLevel

from tests.reference import hub_file
from tokenloom.errors import TokenizerError
from tokenloom.tokenizing import accelerator
from tokenloom.tokenizing.accelerator import Accelerator, settled_code_points
from tokenloom.tokenizing.engines import slow_engine_notice
from tokenloom.tokenizing.families import BYTE_LEVEL, PATTERNS, family_of
from tokenloom.tokenizing.hugging_face import HuggingFace, installed_line
from tokenloom.vocabulary.bpe import PATTERN

GPT2 = "openai-community/gpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROBERTA = "FacebookAI/roberta-base"
DIGITS = {"type": "Digits", "individual_digits": True}
NFC = {"type": "NFC"}
ALPHABET = sorted(ByteLevel.alphabet())
AWKWARD = [
    *"aZ1é中文。ǅʰ²½٣Ⅷ \t\r\n\x00\x1c\x85\xa0\u2028\u3000'./-<>😀§\u0301",
    *["'s", "'LL", "'re", "   ", "\n\n", "word", "WORD", "1234", " 5"],
]


def steps(*given):
    return {"type": "Sequence", "pretokenizers": list(given)}


def split_by(pattern, **changes):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return steps(split | changes, BYTE_LEVEL | {"use_regex": False})


SPLITTERS = {"gpt-2": BYTE_LEVEL, "digits": steps(DIGITS, BYTE_LEVEL)}
SPLITTERS |= {family: split_by(pattern) for family, pattern in PATTERNS.items()}


@cache
def hub(model):
    return json.loads(Path(hub_file(model, "tokenizer.json")).read_bytes())


def token(content, **flags):
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": 0, "content": content, "special": True} | plain | flags


def made(family, merges, unmerged=(), **model):
    """A tokenizer of the family, with these merges, and `unmerged` tokens that no merge makes."""
    if family == "digits":
        merges = [pair for pair in merges if not set("".join(pair)) & set("0123456789")]
    tokens = dict.fromkeys([*unmerged, *ALPHABET, *map("".join, merges)])
    vocab = {text: number for number, text in enumerate(tokens)}
    bpe = {"type": "BPE", "vocab": vocab, "merges": merges} | model
    return {"added_tokens": [], "pre_tokenizer": SPLITTERS[family], "model": bpe}


def spelled(text):
    """As a byte-level vocabulary writes it."""
    [(word, _)] = ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str(text)
    return word


def mixtures(parts, count, longest=60):
    generator = random.Random(0)
    return ["".join(generator.choices(parts, k=generator.randrange(longest))) for _ in range(count)]


def assert_same_ids(definition, texts, *, taken, specials=(False,)):
    """`taken` is the least share of the texts that fastokens must encode, or the library would meet only itself."""
    engine = HuggingFace(json.dumps(definition).encode())
    assert np.mean([engine._accelerator.takes(text) for text in texts]) >= taken
    library = Tokenizer.from_str(json.dumps(definition))
    for special in specials:
        library.encode_special_tokens = not special
        wanted = library.encode_batch_fast(texts, add_special_tokens=False)
        found = engine.encode(texts, special=special)
        assert [text[:200] for text, a, b in zip(texts, found, wanted, strict=True) if a.tolist() != b.ids][:20] == []


@pytest.mark.parametrize("family", SPLITTERS)
def test_every_code_point_that_it_is_given(family):
    # Any byte merges with these neighbours, so a word that ends elsewhere gives other ids.
    neighbours = "aA1!'ĠĊ"
    merges = sorted({pair for byte, near in product(ALPHABET, neighbours) for pair in [(byte, near), (near, byte)]})
    points = map(chr, np.flatnonzero(settled_code_points()))
    texts = [f"a{c}a\tA{c}A\t1{c}1\t!{c}!\ta'{c}a\t{c}'s  {c}\n" for c in points]
    assert_same_ids(made(family, merges), texts, taken=1)


@pytest.mark.parametrize("family", SPLITTERS)
def test_words_end_where_the_library_ends_them(family):
    # Every pair of these bytes merges, so a word that ends elsewhere gives other ids.
    merges = list(product(sorted(set(spelled("".join(AWKWARD)))), repeat=2))
    random.Random(0).shuffle(merges)
    in_ascii = mixtures([part for part in AWKWARD if part.isascii()], 500, longest=200)  # it has a scanner for those
    mixed = mixtures(AWKWARD, 500, longest=200)
    whole = ["".join(in_ascii), "".join(mixed)]  # long enough to be shared among threads
    assert_same_ids(made(family, merges), [*in_ascii, *mixed, *whole], taken=1)


REAL = {
    "gpt-2": lambda: hub(GPT2),
    "roberta": lambda: hub(ROBERTA),
    "smollm2": lambda: hub(SMOL),
    "llama-3": lambda: (
        hub(GPT2) | {"pre_tokenizer": SPLITTERS["llama-3"], "model": hub(GPT2)["model"] | {"ignore_merges": True}}
    ),
    "qwen-2": lambda: hub(GPT2) | {"pre_tokenizer": SPLITTERS["qwen-2"], "normalizer": NFC},
    "train-tokenizer": lambda: hub(GPT2) | {"pre_tokenizer": split_by(PATTERN)},
}


@pytest.mark.parametrize("name", REAL)
def test_real_random_and_risky_texts(name):
    real = [path.read_text() for path in sorted(Path(sysconfig.get_path("stdlib"), "email").glob("*.py"))]
    risky = ["a<|endoftext|>b", "x <mask> </s>", "\u088f's", "\U0001246f1", "it'ſt", "e\u0301", "a\x04b", "a\x1d", ""]
    long = ["a" * 20_000, " " * 20_000 + "1", "中" * 20_000, "1" * 20_000, "\n".join(real[:8])]
    mixed = mixtures([*AWKWARD, "<|endoftext|>", "<|im_start|>"], 1000)
    assert_same_ids(REAL[name](), [*risky, *long, *mixed, *real], taken=0.8, specials=(False, True))


@pytest.mark.parametrize(("family", "large_id"), list(zip(SPLITTERS, [0, 2**16 - 400, 2**17, 0, 0], strict=True)))
def test_any_merges_in_any_order(family, large_id):
    generator = random.Random(family)
    characters = "ab é中1²\n"
    texts = mixtures([*characters, "aaaa", "abab", "中中", "ab" * 80], 100, longest=30)
    for turn in range(12):
        tokens, merges = sorted(set(spelled(characters))), []
        for _ in range(300):
            pair = generator.choices(tokens, [1 / len(each) ** 3 for each in tokens], k=2)
            merges.append(pair)  # so some come twice, and some tokens are made in two ways
            tokens = sorted({*tokens, "".join(pair)})
        if turn % 2:
            generator.shuffle(merges)
        whole_words = turn % 3 == 0 and family != "digits"
        unmerged = [f"unused{number}" for number in range(large_id if turn == 0 else 0)]
        unmerged += ["11", "Ġ1", "Ġab", "aaaa", "  ", " a", " ", "\n", "中", "中中", "éa"]  # some are not byte-level
        assert_same_ids(made(family, merges, unmerged, ignore_merges=whole_words), texts, taken=1)


@pytest.mark.parametrize("normalizer", [None, NFC])
@pytest.mark.parametrize("family", ["digits", "qwen-2"])
def test_added_tokens_of_every_kind(family, normalizer):
    tags = [token("<|a1|>"), token("<b>", normalized=True), token("<think>", special=False)]
    others = [
        token("<l>", lstrip=True),
        token("<r>", rstrip=True),
        token("<w>", single_word=True),
        token("<b>>", special=False),
        token("x  1"),
        token("o\u0308", normalized=True, special=False),
    ]
    definition = made(family, list(product("ab<>|ĠĊ", repeat=2)))
    definition |= {"added_tokens": tags + others, "normalizer": normalizer}  # the library numbers them anew
    usual = [*"ab1 \n<>²", "  ", *(each["content"] for each in tags)]
    unusual = ["ö", "\u0338", *(each["content"] for each in others)]
    texts = mixtures(usual, 500, longest=12) + mixtures(usual + unusual, 500, longest=12)
    assert_same_ids(definition, texts, taken=0.5, specials=(False, True))


@pytest.mark.parametrize(
    "change",
    [
        {"pre_tokenizer": BYTE_LEVEL | {"use_regex": False}},
        {"pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": True}},
        {"pre_tokenizer": None},
        {"pre_tokenizer": split_by(r"\w+")},
        {"pre_tokenizer": split_by(PATTERN, invert=True)},
        {"pre_tokenizer": split_by(PATTERN, behavior="Removed")},
        {"pre_tokenizer": SPLITTERS["digits"]},  # GPT-2 merges digits
        {"normalizer": {"type": "NFKC"}},
    ],
)
def test_other_splitting_is_left_to_the_library(change):
    assert family_of(hub(GPT2) | change) is None


@pytest.mark.parametrize("change", [{"end_of_word_suffix": "</w>"}, {"dropout": 0.1}, {"vocab": {"a": 0}}])
def test_other_models_are_left_to_the_library(change):
    assert family_of(hub(GPT2) | {"model": hub(GPT2)["model"] | change}) is None


@pytest.mark.parametrize("model", ["google-t5/t5-small", "google-bert/bert-base-uncased"])
def test_other_kinds_of_tokenizer_are_called_slow(model):
    assert "uv tool install" in slow_engine_notice("tokenizers", Path(hub_file(model, "tokenizer.json")).read_bytes)


@pytest.mark.parametrize(
    ("entry", "foreseen"),
    [({"far": 1000}, True), ({"": 257}, True), ({"中" * 2**15: 257}, False)],
    ids=["gap", "empty", "long"],
)
def test_a_vocabulary_that_fastokens_refuses_is_left_to_the_library(entry, foreseen):
    definition = made("gpt-2", [("a", "b")])
    definition["model"]["vocab"] |= entry
    data = json.dumps(definition).encode()
    assert HuggingFace(data).encode(["ab"], special=False)[0].tolist() == [256]
    assert bool(slow_engine_notice("tokenizers", lambda: data)) == foreseen


def test_a_release_that_is_not_proven_is_not_used(monkeypatch):
    monkeypatch.setattr(accelerator, "version", lambda name: "0.4.0")
    monkeypatch.setattr("tokenloom.tokenizing.hugging_face.is_installed", accelerator.is_installed.__wrapped__)
    assert installed_line() == "tokenizers 0.x"
    assert HuggingFace(json.dumps(made("gpt-2", [])).encode())._accelerator is None


def test_a_sample_that_differs_stops_the_work():
    engine = Accelerator(made("gpt-2", []), {}, lambda texts, special: [np.array([1]) for _ in texts])
    with pytest.raises(TokenizerError, match="different ids for 'some text'"):
        engine.encode(["some text"], False)


def test_threads_and_forked_processes_get_the_same_ids():
    engines = [
        HuggingFace(json.dumps(made(family, list(product("awordĠ", repeat=2)))).encode()) for family in SPLITTERS
    ]
    texts = mixtures(AWKWARD, 1000)

    def ids(engine):
        return np.concatenate(engine.encode(texts, special=False)).tolist()

    wanted = [np.concatenate(engine._encode(texts, False)).tolist() for engine in engines]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ids, engines * 3)) == wanted * 3
    context = multiprocessing.get_context("fork")  # as a DataLoader's workers are, after their parent has encoded
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(ids(engines[0])), daemon=True)
    child.start()
    assert receiver.poll(60) and receiver.recv() == wanted[0]
    child.join()


@pytest.mark.parametrize("tokenizer", ["gpt2", {"name": SMOL, "eos": "<|endoftext|>"}], ids=["gpt2", "smollm2"])
def test_a_build_says_what_encoded_it_and_is_not_called_slow(project, tokenizer):
    report = project.build(project.jsonl("a.jsonl", ["some text"]), tokenizer=tokenizer)
    assert (report["tokenizer"]["library"], report["warnings"]) == ("tokenizers 0.x with fastokens", [])
