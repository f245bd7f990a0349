import itertools
import zipfile
from collections import Counter

import numpy as np
import pytest
from torch.utils.data import DataLoader

from tests.corpus import prose
from tests.reference import tiktoken_gpt2
from tokenloom import stream
from tokenloom.errors import SourceError, UsageError


def test_a_stream_gives_the_ids_of_a_build(project, small_pieces):
    rows = [*prose(300), " ", None, "a <|endoftext|> b \ud800"]
    project.jsonl("web/a.jsonl.gz", rows[:100])
    project.parquet("web/b.parquet", rows[100:200])
    project.jsonl("web/c.jsonl", rows[200:])
    data = project.dataset({"path": "web", "skip_docs": 120}, tokenizer="gpt2", holdout=0.1)
    source = stream.rows(project.folder / "web", skip_docs=120)
    for split in ("train", "validation"):
        side = list(stream.partition(source, split, fraction=0.1))
        assert np.concatenate(list(stream.encode(side))).tolist() == getattr(data, split).tokens().tolist()
        assert [{"file": r["file"], "row": r["row"]} for r in side] == (
            getattr(data, split).documents().select(["file", "row"]).to_pylist()
        )
    assert source.dropped == {"skipped": 120, "blank": 1, "null": 1}
    found = stream.eval_batches(stream.partition(source, "validation", fraction=0.1), 16, 2, 3)
    assert found.fingerprint == data.validation.eval_batches(16, 2, 3).fingerprint


@pytest.mark.parametrize("kind", ["surrogates", "ids"])
def test_each_document_is_on_the_side_that_a_build_puts_it(project, kind):
    rows = [f"{text} \ud800" if kind == "surrogates" else {"ids": list(text.encode())} for text in prose(40)]
    path, options = project.jsonl("a.jsonl", rows), {"ids_field": "ids"} if kind == "ids" else {}
    data = project.dataset({"path": path} | options, holdout=0.5)
    for split in ("train", "validation"):
        side = stream.partition(stream.rows(path, **options), split, fraction=0.5)
        assert [row["row"] for row in side] == getattr(data, split).documents()["row"].to_pylist()


def test_a_fault_takes_no_earlier_document_with_it(project):
    documents = stream.encode(stream.rows(project.write("a.jsonl", '{"text": "a"}\n{oops\n')), "bytes")
    assert next(documents).tolist() == [97, 256]
    with pytest.raises(SourceError, match="line 2"):
        next(documents)


@pytest.mark.parametrize("document", [None, b"ab", [0.5], [[1], [1, 2]], {"text": 7}, {"body": "a"}, {"ids": "a"}])
def test_what_is_no_document_is_not_encoded(document):
    with pytest.raises(SourceError, match="neither text"):
        list(stream.encode([document], "bytes"))


def test_a_document_cannot_forge_a_boundary():
    (ids,) = stream.encode(["a<|endoftext|>b"])
    assert ids.tolist() == [*tiktoken_gpt2().encode_ordinary("a<|endoftext|>b"), 50256]


def test_bad_rows_fail_with_their_line_or_are_counted(project):
    path = project.write("a.jsonl", '{"text": "a"}\n\n{oops\n{"text": "b"}\n')
    with pytest.raises(SourceError, match=r"a\.jsonl line 3 is not JSON"):
        list(stream.rows(path))
    source = stream.rows(path, on_bad_row="skip")
    with pytest.warns(UserWarning, match="line 3"):
        assert [row["text"] for row in source] == ["a", "b"]
    assert source.dropped == {"bad_row": 1}
    with pytest.raises(SourceError, match="its fields are: text"):
        list(stream.rows(project.jsonl("b.jsonl", ["a"]), text_field="body"))
    with pytest.warns(UserWarning, match="no field"), pytest.raises(SourceError, match="no row can be read"):
        list(stream.rows(project.folder / "b.jsonl", text_field="body", on_bad_row="skip"))


@pytest.mark.parametrize(
    "call",
    [
        lambda: stream.token_blocks([], 1),
        lambda: stream.token_blocks([], 2, skip_tokens=-1),
        lambda: stream.token_blocks([], 2, {"name": "gpt2", "eso": 1}),
        lambda: stream.batches([], 0),
        lambda: stream.eval_batches([], 2, 1, 0),
        lambda: stream.eval_batches(["a"], 64, 1, 1, "bytes"),
        lambda: stream.shuffle([], -1),
        lambda: stream.shuffle([], 2, -1),
        lambda: stream.bucket("a", 0),
        lambda: stream.partition([], "test"),
        lambda: stream.partition([], "train", fraction=1),
        lambda: stream.round_robin(),
        lambda: stream.rows("a.jsonl", tokens=5),
        lambda: stream.rows("a.jsonl", on_bad_row="skip", max_bad_share=0),
        lambda: stream.fingerprint([[[1], [2, 3]]]),
        lambda: stream.JsonlStream("a.jsonl", rank=2, world_size=2),
    ],
)
def test_wrong_arguments_are_refused_when_called(call):
    with pytest.raises(UsageError):
        call()


def test_files_and_members_that_are_passed_over_are_warned_of(project):
    project.write("data/notes.docx", "not data")
    with zipfile.ZipFile(project.folder / "data" / "texts.zip", "w") as archive:
        archive.writestr("a.txt", "a text")
        archive.writestr("b.docx", "not data")
    with pytest.warns(UserWarning, match="passed over 1 file.*notes.docx"):
        rows = stream.rows(project.folder / "data")
    with pytest.warns(UserWarning, match="texts.zip, passed over 1 file.*b.docx"):
        assert [row["text"] for row in rows] == ["a text"]


def test_shortfalls_are_warned_of():
    with pytest.warns(UserWarning, match="only 1 evaluation"):
        stream.eval_batches(["abc"], 2, 2, 5, "bytes")
    with pytest.warns(UserWarning, match="6 past the end"):
        assert not list(stream.token_blocks(["abc"], 2, "bytes", skip_tokens=10))


def test_partition_counts_what_it_drops():
    dropped = Counter()
    rows = [{"text": "a"}, {"text": None}, {"text": 3}, {"text": "\u3000"}, {}]
    assert list(stream.partition(rows, "train", fraction=0, dropped=dropped)) == rows[:1]
    assert dropped == {"null": 1, "bad_row": 1, "blank": 1, "missing": 1}
    with pytest.raises(SourceError, match="its fields are: body"):
        list(stream.partition([{"body": "a"}], "train"))
    assert stream.bucket("a  b\n", normalize=True) == stream.bucket("a b") != stream.bucket("a  b\n")


def test_round_robin_repeats_nothing_by_default():
    assert "".join(stream.round_robin("a", "bcd", "ef")) == "abecfd"
    with pytest.raises(SourceError, match=r"source 1 .* empty"):
        list(stream.round_robin("a", ""))


def test_endless_reshuffles_each_pass_and_says_when_it_does_not():
    items = list(itertools.islice(stream.endless(lambda seed: stream.shuffle(range(50), 50, seed), seed=7), 150))
    passes = [items[:50], items[50:100], items[100:]]
    assert passes == [list(stream.shuffle(range(50), 50, seed)) for seed in (7, 8, 9)]
    assert len(set(map(tuple, passes))) == 3
    with pytest.warns(UserWarning, match="identical"):
        list(itertools.islice(stream.endless(lambda seed: range(3)), 7))
    with pytest.raises(SourceError, match="gave nothing"):
        next(stream.endless(lambda seed: []))


def test_a_stream_reads_no_further_than_it_needs():
    texts = (f"document {number}" for number in itertools.count())
    inputs, labels = next(stream.shifted(stream.batches(stream.token_blocks(texts, 9, "bytes"), 2)))
    assert bytes(inputs[0].tolist()) == b"document"
    assert inputs.dtype == np.int64
    assert not np.shares_memory(inputs, labels)


@pytest.fixture
def records(project):
    lines = [f'{{"id": {number}, "text": "é\u2028"}}' for number in range(23)]
    return project.write("a.jsonl", "\ufeff" + "\r\n".join([*lines[:5], "", "[1]", *lines[5:]]))


@pytest.mark.filterwarnings("ignore:skipped")
def test_ranks_and_workers_share_a_file_without_repeats(records):
    ranks = [{"rank": rank, "world_size": 3, "on_bad_row": "skip"} for rank in range(3)]
    parts = [stream.JsonlDataset(records, **rank) for rank in ranks]
    assert [len(part) for part in parts] == [7, 8, 8]
    assert [part[n]["id"] for part in parts for n in range(len(part))] == list(range(23))
    loaders = [DataLoader(stream.JsonlStream(records, **rank), batch_size=None, num_workers=2) for rank in ranks]
    assert sorted(record["id"] for loader in loaders for record in loader) == list(range(23))


def test_both_datasets_name_a_bad_line(records):
    with pytest.raises(SourceError, match="line 7 is a JSON array"):
        stream.JsonlDataset(records)
    with pytest.raises(SourceError, match="line 7 is a JSON array"):
        list(stream.JsonlStream(records))


def test_an_index_is_not_used_on_a_changed_file(project):
    dataset = stream.JsonlDataset(project.jsonl("a.jsonl", ["a", "b"]))
    project.jsonl("a.jsonl", ["c", "d"])
    with pytest.raises(SourceError, match="changed"):
        dataset[0]
    with pytest.warns(UserWarning, match="rank 0 of 5 has no record"):
        stream.JsonlDataset(project.folder / "a.jsonl", rank=0, world_size=5)
