"""`texts()` gives each document's own text, from whichever place has it, or fails."""

import json
import os
import shutil
import tarfile
from hashlib import blake2b
from pathlib import Path

import pytest

import tokenloom
from tests.chats import chat_source, chats, with_template
from tests.corpus import AWKWARD, prose
from tests.curation.plain import article
from tests.pages import crawl, page, paragraphs
from tests.project import Project
from tokenloom import lineage
from tokenloom.dataset import span_of
from tokenloom.errors import StoreUnreachableError, TextError
from tokenloom.sources import pieces
from tokenloom.tracing.exact import text_batches

LOSSY = "google-bert/bert-base-uncased"


def hash_of(text):
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little")


def by_row(split, rows):
    return [rows[row] for row in split.documents()["row"].to_pylist()]


def has_its_hashes(split):
    return list(map(hash_of, split.texts())) == split.documents()["hash"].to_pylist()


@pytest.mark.parametrize("tokenizer", ["bytes", "gpt2", "FacebookAI/roberta-base"])
def test_ids_alone_give_the_texts_in_order_and_a_cut_one_whole(project, monkeypatch, tokenizer):
    monkeypatch.setattr("tokenloom.tracing.exact._BATCH_TOKENS", 100)
    rows = [*AWKWARD, "a <|endoftext|> </s> b", *prose(200), article(1, 3000)]
    path = project.jsonl("a.jsonl", rows)
    options = {"tokenizer": tokenizer, "order": "shuffle", "holdout": 0.2, "shard_tokens": 1024}
    budget = project.dataset(path, **options).train.num_tokens - 5
    data = project.dataset({"path": path, "tokens": budget}, **options)
    os.remove(path)
    assert sum(data.train.documents()["cut"].to_pylist()) == 1
    assert all(list(split.texts()) == by_row(split, rows) for split in (data.train, data.validation, data.test))
    some = data.train.documents(1000, 1500)["row"].to_pylist()
    assert list(data.train.texts(1000, 1500)) == [rows[row] for row in some]


def test_a_sources_part_and_its_repeats(project):
    web, books = prose(50, "web"), prose(5, "books")
    repeated = {"path": project.jsonl("b.jsonl", books), "tokens": 900, "on_short": "repeat", "max_repeats": 9}
    data = project.dataset(project.jsonl("a.jsonl", web), repeated, order="shuffle")
    part = data.train.source("web1")
    assert list(part.texts()) == by_row(part, books) and part.num_documents > len(books)
    once = [text for batch in text_batches(span_of(data.train), once=True) for text in batch.texts.to_pylist()]
    assert sorted(once) == sorted(web + books)


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.parquet"])
@pytest.mark.parametrize("tokenizer", [LOSSY, "google-t5/t5-small"])
def test_a_lossy_tokenizers_texts_come_from_the_file_and_else_not_at_all(project, small_pieces, name, tokenizer):
    rows = [f"Ünï  {text}" for text in prose(200)]
    write = project.parquet if name.endswith("parquet") else project.jsonl
    path = write(name, rows)
    data = project.dataset(path, tokenizer=tokenizer, order="shuffle")
    assert list(data.train.texts()) == by_row(data.train, rows)
    write(name, ["new", *rows])
    assert list(data.train.texts()) == by_row(data.train, rows)
    os.remove(path)
    with pytest.raises(TextError, match=rf"no exact text for row \d+ of .*{name}: the tokenizer {tokenizer} does not"):
        list(data.train.texts())


def test_a_changed_row_is_never_given_for_the_old_one(project):
    data = project.dataset(project.jsonl("a.jsonl", ["One", "Two"]), tokenizer=LOSSY)
    project.jsonl("a.jsonl", ["One", "TWO"])
    with pytest.raises(TextError, match="row 1"):
        list(data.train.texts())


def test_each_file_is_read_once_however_the_split_is_shuffled(project, small_pieces, monkeypatch):
    members = [project.write(f"{number}.txt", text.upper()) for number, text in enumerate(prose(40))]
    with tarfile.open(project.folder / "a.tar", "w") as archive:
        for member in members:
            archive.add(member, Path(member).name)
    data = project.dataset("a.tar", project.jsonl("b.jsonl", ["Äb"]), tokenizer=LOSSY, order="shuffle")
    monkeypatch.setattr("tokenloom.tracing.exact._BATCH_TOKENS", 10)
    cut, opened = pieces.cut_files, []
    monkeypatch.setattr(pieces, "cut_files", lambda files, *rest: opened.append(files[0].name) or cut(files, *rest))
    assert has_its_hashes(data.train) and sorted(opened) == ["a.tar", "b.jsonl"]


def test_the_store_has_what_was_downloaded_extracted_joined_or_edited(project, http, small_pieces):
    rows = [f"Write to Ann{number}@example.com Now" for number in range(300)]
    path = project.jsonl("a.jsonl", rows)
    pages = project.write("c.warc.gz", crawl([page(paragraphs(number, "en")) for number in range(3)]))
    sources = [http.url("a.jsonl"), {"path": path, "edit": "emails"}, {"path": path, "join_rows": 7}, pages]
    data = project.dataset(*sources, tokenizer=LOSSY, order="shuffle")
    shutil.rmtree(project.folder)
    assert has_its_hashes(data.train)
    assert sorted(data.train.source("web").texts()) == sorted(rows)
    assert not any("Ann" in text for text in data.train.source("web1").texts())
    assert "\n".join(rows[7:14]) in data.train.source("web2").texts()


def test_a_conversation_is_its_messages_and_keeps_its_own_tools(project):
    conversations = chats(6)
    data = project.dataset(chat_source(project, conversations), **with_template(project))
    os.remove(project.folder / "chats.jsonl")
    assert list(map(json.loads, data.train.texts())) == conversations and has_its_hashes(data.train)

    same = {"m": conversations[0]}
    for number in range(210):  # which are bundled, so that equal messages meet in one table at equal rows
        project.jsonl(f"many/{number:03}.jsonl", [same | {"rejected": f"no {number}"}])
    source = {"path": "many", "messages_field": "m", "rejected_field": "rejected"}
    data = project.dataset(source, **with_template(project))
    found = [text for batch in text_batches(span_of(data.train)) for text in batch.texts.to_pylist()]
    assert [json.loads(text.partition("\n")[2])["rejected"][0]["content"] for text in found] == [
        f"no {number}" for number in range(210)
    ]


@pytest.mark.parametrize("tokenizer", ["gpt2", LOSSY])
def test_a_lone_surrogate_is_no_part_of_a_text_as_of_its_hash(project, tokenizer):
    data = project.dataset(project.jsonl("a.jsonl", ["a\ud800b", "\ufffd and \udc00"]), tokenizer=tokenizer)
    assert list(data.train.texts()) == ["ab", "\ufffd and "] and has_its_hashes(data.train)


def test_a_row_of_ids_gives_their_decoding(project):
    rows = [{"ids": list(b"one")}, {"ids": [*b"two", 256]}]
    data = project.dataset({"path": project.jsonl("a.jsonl", rows), "ids_field": "ids"})
    assert list(data.train.texts()) == ["one", "two"]


def test_damaged_ids_give_no_text(project):
    path = project.jsonl("a.jsonl", ["first", "second"])
    data = project.dataset(path)
    os.remove(path)
    shard = project.store / span_of(data.train).shards.all[0].ids.path
    shard.chmod(0o644)
    shard.write_bytes(shard.read_bytes().replace(b"f\0", b"F\0"))
    with pytest.raises(TextError):
        list(tokenloom.load("corpus", check=False).train.texts())


def test_a_barred_text_is_empty_and_the_others_keep_their_places(project):
    rows = [article(number, 40) for number in range(4)]
    data = project.dataset(project.jsonl("a.jsonl", [*rows, f"Quoted: {rows[1]}"]))
    lineage.forget(text=rows[1])
    with pytest.warns(UserWarning, match="2 barred documents"):
        assert list(data.train.texts()) == [rows[0], "", rows[2], rows[3], ""]


def test_a_pulled_version_gives_no_text_without_the_store_that_knows_the_bars(project):
    project.build(project.jsonl("a.jsonl", ["kept", "forgotten"]))
    assert project.cli("pull", "corpus@v1").code == 0
    lineage.forget(text="forgotten")
    project.store.rename(project.store.with_name("unmounted"))
    with pytest.raises(StoreUnreachableError, match="which texts are barred"):
        list(project.load("corpus@v1").train.texts())
    assert project.cli("export", "corpus@v1", project.folder / "out", "--format", "nanogpt").code == 1


@pytest.mark.parametrize("folder", ["format-1", "format-2"])
def test_an_earlier_releases_versions_give_their_texts(tmp_path, folder):
    shutil.copytree(Path(__file__).parent.parent / "storage" / folder / "store", tmp_path / "store")
    old = Project(tmp_path)
    for ref in old.refs():
        train = old.load(ref).train
        for document in train.documents().to_pylist():
            own = train.texts(document["start"], document["start"] + 1)
            try:
                assert list(map(hash_of, own)) == [document["hash"]]
            except TextError as error:  # these stores lack their sources' files, and some lack pieces
                assert document["cut"] or ref.startswith("chat")
                assert ("a budget cut it" if document["cut"] else "do not give a conversation back") in str(error)
