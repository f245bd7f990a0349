"""`search`, against a plain look at each document."""

import json
import shutil
import uuid
from bisect import bisect_right
from itertools import accumulate
from pathlib import Path
from random import Random

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import tokenloom
from tests.chats import SMOL, chat, chat_source, with_template
from tests.corpus import prose
from tests.lineage.plain_search import occurrences, words_of
from tests.project import Project
from tests.reference import GPT2_END, gpt2_ranks, tiktoken_gpt2
from tokenloom import lineage
from tokenloom.errors import DamagedError, TextError, UsageError
from tokenloom.storage.contents import open_ref
from tokenloom.storage.store import Store

BERT, T5 = "google-bert/bert-base-uncased", "google-t5/t5-small"
PIECES = [
    *["a", "aa", "ab", "the", " the", "The", "there", "don't", "DONT", "n", "1", "11", "<|endoftext|>", "unbelievable"],
    *[" ", " ", " ", "\n", ", ", "-", "\u2019", " " * 40, "-=" * 30, "\u00ad"],
    *["é", "e\u0301", "É", "ß", "ss", "\ufb01", "fi", "½", "\U0001d400", "😀", "мир", "МИР", "中", "文", "が"],
    *[
        "\u05d1\u05bc\u05b8",
        "\u05d1\u05b8\u05bc",
        "\u0e01\u0e34",
    ],  # marks in both orders, and one in an unspaced script
]


def search(project, phrase, **options):
    return lineage.search("corpus", phrase, store=project.store, **options)


def places(found):
    assert found["count"] == len(found["matches"])
    return [(match["row"], match["start"]) for match in found["matches"]]


def random_texts(random, count):
    return [f"{n} " + "".join(random.choices(PIECES, k=random.choice([1, 5, 30, 150]))) for n in range(count)]


def random_phrases(random, texts, count):
    """Parts of the texts; of two in a row, as if nothing lay between them; and what may be nowhere."""
    joined = "".join(texts)
    for _ in range(count):
        start = random.randrange(len(joined))
        part = joined[start : start + random.choice([1, 2, 4, 9, 25, 90])]
        phrase = random.choice([part, part, "".join(random.choices(PIECES, k=2))])
        yield phrase, False
        if any(word[0][0].isalnum() for word in words_of(phrase, True)):
            yield random.choice([phrase, phrase.upper()]), True


def any_tokens(random, text):
    """GPT-2's ids for a text, cut at random and not as its merges would."""
    data, ranks, ids = text.encode(), gpt2_ranks(), []
    while data:
        size = random.choice([size for size in range(1, min(12, len(data)) + 1) if data[:size] in ranks])
        ids.append(ranks[data[:size]])
        data = data[size:]
    return ids


def expected(data, spell, phrase, ignore_case):
    for split in (data.train, data.validation):
        for document in split.documents().to_pylist():
            first = document["start"]
            tokens = [spell(each) for each in split.tokens(first, first + document["length"] - 1).tolist()]
            text, ends = b"".join(tokens).decode(), list(accumulate(map(len, tokens)))
            for start, end in occurrences(text, phrase, ignore_case):
                yield {
                    "split": split.name,
                    **{key: document[key] for key in ("source", "file", "row")},
                    "line": document["row"] + 1,
                    "hash": f"{document['hash']:016x}",
                    "start": first + bisect_right(ends, len(text[:start].encode())),
                    "text": text[start:end],
                    "snippet": text[max(0, start - 60) : end + 60],
                }


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("tokenloom.lineage.scanning.BLOCK", 700)


@pytest.mark.parametrize(("kind", "phrases"), [("bytes", 20), ("gpt2", 6), ("rows of ids", 6)])
def test_it_finds_what_a_plain_look_at_each_document_finds(project, small_blocks, kind, phrases):
    random = Random(kind)
    texts = random_texts(random, 30)
    source = {"path": project.jsonl("a.jsonl", texts)}
    if kind == "rows of ids":
        source = {"path": project.jsonl("a.jsonl", [{"i": any_tokens(random, t)} for t in texts]), "ids_field": "i"}
    data = project.dataset(source, tokenizer="bytes" if kind == "bytes" else "gpt2", holdout=0.2, shard_tokens=1000)
    spell = (lambda value: bytes([value])) if kind == "bytes" else tiktoken_gpt2().decode_single_token_bytes
    total = 0
    for phrase, ignore_case in random_phrases(random, texts, phrases):
        found, wanted = search(project, phrase, ignore_case=ignore_case), [*expected(data, spell, phrase, ignore_case)]
        assert (found["count"], found["matches"]) == (len(wanted), wanted), (phrase, ignore_case)
        total += len(wanted)
    assert total > 50


def test_an_occurrence_is_found_wherever_a_shard_or_a_block_ends(project, monkeypatch):
    monkeypatch.setattr("tokenloom.lineage.scanning.BLOCK", 37)
    monkeypatch.setattr("tokenloom.lineage.scanning.MARGIN", 1)
    project.build(
        project.jsonl("a.jsonl", ["né " * 100, f"x{'-' * 150}one{'-' * 150} two one{'.' * 150}two"]), shard_tokens=101
    )
    assert places(search(project, "é né")) == [(0, 1 + 4 * n) for n in range(99)]
    assert places(search(project, "One Two", ignore_case=True)) == [(1, 552), (1, 710)]
    assert places(search(project, "xone two", ignore_case=True)) == [(1, 401)]
    assert search(project, "n", ignore_case=True)["count"] == 0


def test_an_occurrence_may_lie_inside_a_token_and_overlap_another(project):
    data = project.dataset(project.jsonl("a.jsonl", ["An international banana"]), tokenizer="gpt2")
    assert data.train.num_tokens == 4
    assert places(search(project, "nation")) == [(0, 1)]
    assert places(search(project, "ana")) == [(0, 2), (0, 2)]
    assert places(search(project, "nal ban")) == [(0, 1)]


@pytest.mark.parametrize("eos", ["auto", "none", " "])
def test_no_occurrence_spans_two_documents_or_takes_in_an_end_id(project, eos):
    project.build(project.jsonl("a.jsonl", ["one two", "three four"]), tokenizer={"name": "bytes", "eos": eos})
    for phrase in ("twothree", "two three", "two "):
        assert search(project, phrase)["count"] == 0
    assert search(project, "two three", ignore_case=True)["count"] == 0
    assert [m["snippet"] for m in search(project, "three", ignore_case=True)["matches"]] == ["three four"]


@pytest.mark.parametrize("special_text", ["ordinary", "special"])
def test_special_text_in_a_document_is_text_and_the_end_token_is_not(project, special_text):
    rows = ["plain", "a <|endoftext|> b", "last<|endoftext|>"]
    project.build(project.jsonl("a.jsonl", rows), tokenizer={"name": "gpt2", "special_text": special_text})
    assert [match["snippet"] for match in search(project, "<|endoftext|>")["matches"]] == rows[1:]


def test_an_end_token_inside_a_row_of_ids_is_not_text(project):
    ids = [*tiktoken_gpt2().encode("one"), GPT2_END, *tiktoken_gpt2().encode("two")]
    project.build({"path": project.jsonl("a.jsonl", [{"i": ids}]), "ids_field": "i"}, tokenizer="gpt2")
    assert search(project, "endoftext")["count"] == search(project, "onetwo")["count"] == 0
    assert search(project, "two")["matches"][0]["snippet"] == "one<|endoftext|>two"


def test_ignore_case_compares_whole_normalised_words(project):
    rows = ["DON'T  stop, Café!", "dont stop cafe", "don t\nstop-cafe", "dont stop cafeteria", "do nt stop cafe"]
    project.build(project.jsonl("a.jsonl", rows))
    found = search(project, "don\u2019t stop café", ignore_case=True)
    assert [match["text"] for match in found["matches"]] == [rows[0][:-1], *rows[1:3]]


@pytest.mark.parametrize("tokenizer", ["bytes", BERT])
def test_a_cut_document_is_searched_as_far_as_the_split_holds_it_and_each_repeat_counts(project, tokenizer):
    path = project.jsonl("a.jsonl", ["Alpha beta gamma delta"])
    whole = project.dataset(path, tokenizer=tokenizer).train.num_tokens
    two_words = len("Alpha beta") + 1 if tokenizer == "bytes" else 4
    project.build(
        {"path": path, "tokens": 2 * whole + two_words, "on_short": "repeat", "max_repeats": 3}, tokenizer=tokenizer
    )
    assert [search(project, phrase)["count"] for phrase in ("Alpha beta", "beta g", "delta")] == [3, 2, 2]


@pytest.mark.parametrize("tokenizer", ["bytes", BERT])
def test_splits_sources_and_the_limit_choose_what_is_listed(project, small_blocks, tokenizer):
    paths = [project.jsonl(f"{name}.jsonl", [f"Mark {text}" for text in prose(20, name)]) for name in "ab"]
    data = project.dataset(*paths, holdout=0.3, order="shuffle", tokenizer=tokenizer, shard_tokens=3000)
    everything = search(project, "Mark ")
    assert everything["counts"] == {"train": data.train.num_documents, "validation": data.validation.num_documents}
    for option in ({"split": "validation"}, {"source": "web1"}):
        wanted = [match for match in everything["matches"] if option.items() <= match.items()]
        assert 0 < len(wanted) < 40
        assert search(project, "Mark ", **option)["matches"] == wanted
    for limit in (0, 3, data.train.num_documents + 1):
        assert search(project, "Mark ", limit=limit) == everything | {"matches": everything["matches"][:limit]}
    last = everything["matches"][-1]
    assert lineage.explain("corpus", last["start"], split=last["split"], store=project.store)["hash"] == last["hash"]


@pytest.mark.parametrize("tokenizer", ["bytes", BERT])
def test_a_barred_document_is_neither_counted_nor_quoted(project, tokenizer):
    rows = ["before it", "the secret is it", "it follows"]
    project.build(project.jsonl("a.jsonl", rows), tokenizer=tokenizer)
    lineage.forget(text=rows[1], store=project.store)
    found = search(project, "it")
    assert (found["count"], found["barred"], [match["snippet"] for match in found["matches"]]) == (2, 1, rows[::2])
    assert search(project, "secret")["count"] == 0


def with_normaliser(project, normaliser):
    with open(hf_hub_download("openai-community/gpt2", "tokenizer.json"), encoding="utf-8") as file:
        return project.write("tokenizer.json", json.dumps(json.load(file) | {"normalizer": {"type": normaliser}}))


@pytest.mark.parametrize("tokenizer", [BERT, T5, "NFC"])
def test_a_lossy_tokenizer_hides_no_sentence(project, small_blocks, tokenizer):
    random = Random(tokenizer)
    texts = [*random_texts(random, 12), "The Cafe\u0301  is OPEN, and unbelievable prices follow."]
    name = with_normaliser(project, "NFC") if tokenizer == "NFC" else tokenizer
    data = project.dataset(project.jsonl("a.jsonl", texts), tokenizer=name)
    for phrase, ignore_case in [("Cafe\u0301  is OPEN", False), ("open", False), *random_phrases(random, texts, 3)]:
        wanted = [
            (row, text[start:end], text[max(0, start - 60) : end + 60])
            for row, text in enumerate(texts)
            for start, end in occurrences(text, phrase, ignore_case)
        ]
        found = search(project, phrase, ignore_case=ignore_case)["matches"]
        assert [(match["row"], match["text"], match["snippet"]) for match in found] == wanted
    for phrase in ("prices", " prices", "ices f"):
        (match,) = search(project, phrase)["matches"]
        assert data.decode(data.train.tokens(match["start"], match["start"] + 1)).strip() == "prices"


def test_a_lossy_tokenizer_with_no_copy_of_the_text_fails_clearly(project):
    project.build(project.jsonl("a.jsonl", ["The Text"]), tokenizer=BERT)
    (project.folder / "a.jsonl").unlink()
    with pytest.raises(TextError, match="no exact text for row 0"):
        search(project, "The Text")


def test_rows_of_ids_under_a_lossy_tokenizer_are_searched_as_they_decode(project):
    ids = [1996, 4937, 2015, 2938]  # the cat ##s sat
    project.build({"path": project.jsonl("a.jsonl", [{"i": ids}]), "ids_field": "i"}, tokenizer=BERT)
    assert places(search(project, "s sat")) == [(0, 3)]


def test_a_byte_that_the_vocabulary_lacks_is_found_in_the_text(project):
    project.build(project.jsonl("a.jsonl", ["end\x04of it"]), tokenizer={"name": SMOL, "eos": "<|endoftext|>"})
    assert search(project, "end\x04of")["count"] == 1


@pytest.mark.parametrize("name", ["bytes", "NFC"])
def test_a_conversation_is_searched_in_its_messages(project, name):
    name = with_normaliser(project, "NFC") if name == "NFC" else name
    source = chat_source(project, [chat('Say "hello"\nto the world', "I greet the world now")])
    data = project.dataset(source, **with_template(project, name=name))
    assert search(project, 'Say "hello"\nto')["count"] == 1
    found = search(project, " world")["matches"]
    following = [data.decode(data.train.tokens(match["start"])).partition("<|")[0] for match in found]
    assert following == [" world", " world now"]


@pytest.mark.parametrize(("folder", "ref"), [("format-1", "old@v2"), ("format-2", "chat@v1")])
def test_an_earlier_releases_version_is_searched(tmp_path, folder, ref):
    store = shutil.copytree(Path(__file__).parents[1] / "storage" / folder / "store", tmp_path / "old")
    data = tokenloom.load(ref, store)
    text = data.decode(data.train.tokens()).replace("<|endoftext|>", "")
    assert lineage.search(ref, "e", split="train", store=store)["count"] == text.count("e") > 0


def test_a_remote_store_is_searched_in_place(tmp_path, small_blocks):
    project = Project(tmp_path, f"memory://{uuid.uuid4().hex}")
    project.build(project.jsonl("a.jsonl", ["abc " * 500]), shard_tokens=900)
    assert places(search(project, "c a")) == [(0, 2 + 4 * n) for n in range(499)]
    assert not list(tmp_path.glob("cache/**/*.bin"))


@pytest.mark.parametrize("ids", [[120, 98, 99, 256], [999, 98, 99, 256], [97, 98]], ids=["changed", "unknown", "short"])
def test_a_damaged_shard_is_an_error_and_not_an_absence(project, ids):
    project.build(project.jsonl("a.jsonl", ["abc"]))
    shard = project.store / open_ref(Store(project.store), "corpus").train.shards.all[0].ids.path
    shard.unlink()
    shard.write_bytes(np.array(ids, "<u2").tobytes())
    with pytest.raises(DamagedError, match="is damaged"):
        search(project, "abc")


@pytest.mark.parametrize(
    ("phrase", "options", "cause"),
    [
        ("", {}, "at least one character"),
        ("\udcff", {}, "not valid Unicode"),
        ("?!", {"ignore_case": True}, "no letter or digit"),
        ("a", {"split": "dev"}, "split must be one of"),
        ("a", {"source": "wbe"}, 'no source "wbe"'),
        ("a", {"limit": -1}, "limit must be"),
    ],
)
def test_a_search_that_cannot_be_right_is_refused(project, phrase, options, cause):
    project.build(project.jsonl("a.jsonl", ["abc"]))
    with pytest.raises(UsageError, match=cause):
        search(project, phrase, **options)


def test_the_command_prints_the_count_and_places_and_no_escape_code(project):
    project.build(project.jsonl("a.jsonl", [f"{n} \x1b[31m a.*b\n" for n in range(25)]))
    assert project.cli("search", "corpus", "a.*b", "--json").json() == search(project, "a.*b")
    out = project.cli("search", "corpus", "a.*b").out
    assert out.startswith("corpus@v1 has 25 occurrences: 25 in train, 0 in validation.")
    assert "a.jsonl row 0 (line 1)\n  | 0 \\x1b[31m a.*b\\n\n" in out
    assert "and 5 more" in out
    assert "add --ignore-case" in project.cli("search", "corpus", "A.*B").out
    assert "25 occurrences" in project.cli("search", "corpus", "A.*B", "--ignore-case").out
