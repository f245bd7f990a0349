"""`documents(signals=True)`, against signals that the test works out from each document's own ids."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.project import Project
from tests.reference import texts
from tokenloom import lineage
from tokenloom.dataset import contents_of
from tokenloom.errors import DamagedError
from tokenloom.storage import lookups
from tokenloom.storage.fields import fields_at
from tokenloom.storage.signals import signal_columns, signal_names

OWN = """
def marks(texts):
    return {"sevens": [text.count("7") or None for text in texts], "first": [text.split()[0] for text in texts]}

def clashing(texts):
    return {"length": [len(text) for text in texts], "id": [1] * len(texts), "first": [2.5] * len(texts)}
"""


def rows(name, count=400):
    """Some are blank, so that a document's position among those measured is not its row."""
    return [
        {"text": f"{name}{n} " + "word " * (n * 7 % 23) if n % 9 else " ", "id": f"{name}{n}"} for n in range(count)
    ]


def judged(project, name="a", **keys):
    project.write("own.py", OWN)
    files = [project.jsonl(f"{name}{n}.jsonl", rows(f"{name}{n}x")) for n in range(2)]
    return {"name": name, "path": files, "quality": ["words >= 4"], "signals": "own:marks", **keys}


def assert_right(split):
    table = split.documents(signals=True).to_pylist()
    whole = [(row, text) for row, text in zip(table, texts(split), strict=True) if not row["cut"]]
    assert whole
    for row, text in whole:
        expected = (len(text.split()), len(text), text.count("7") or None, text.split()[0])
        found = (row["words"], row["characters"], row["sevens"], row["first"])
        assert found == ((None,) * 4 if row["source"] == "plain" else expected)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"join_rows": 7},
        {"skip_docs": 150, "edit": [{"replace": "word word", "with": "pair"}]},
        {"tokens": 9000, "take": "best", "rank_by": "characters"},
        {"tokens": 120_000, "on_short": "repeat", "max_repeats": 9},
    ],
    ids=str,
)
def test_each_document_has_its_own_signals(project, small_pieces, keys):
    plain = {"name": "plain", "path": project.jsonl("p.jsonl", rows("p"))}
    holdout = {"fraction": 0.2, "test_fraction": 0.1, "max_tokens": 3000}
    sources = judged(project, **keys), plain, judged(project, "b")
    data = project.dataset(*sources, order="shuffle", holdout=holdout, shard_tokens=20_000)
    for split in (data.train, data.validation, data.test, data.train.source("b")):
        assert_right(split)
    assert data.train.documents().column_names == ["source", "file", "row", "hash", "start", "length", "cut"]
    assert data.train.documents(0, 0, signals=True).schema == data.train.documents(signals=True).schema


def test_batches_of_a_shuffled_split_read_each_table_once_even_if_none_fits_in_memory(
    project, small_pieces, monkeypatch
):
    data = project.dataset(judged(project, keep_fields=["id"]), order="shuffle")
    contents, firsts = contents_of(data), [text.split()[0] for text in texts(data.train)]
    (index,) = contents.train.indexes(("origin", "row"))
    assert signal_names(contents)[-2:] == ["first", "sevens"]
    monkeypatch.setattr(lookups, "HELD_BYTES", 0)
    read, kind = [], type(contents.store.files)
    plain_read = kind.read
    monkeypatch.setattr(kind, "read", lambda self, path, *at: read.append(path) or plain_read(self, path, *at))
    for batch in np.array_split(np.random.default_rng(0).permutation(len(firsts)), 20):
        origins, numbers = index["origin"][batch], index["row"][batch]
        expected = [firsts[at] for at in batch]
        assert signal_columns(contents, origins, numbers)["first"].to_pylist() == expected
        assert [each["id"] for each in fields_at(contents, lookups.places_of(origins, numbers))] == expected
    assert len(read) == len(set(read)) > 30


def test_names_that_clash_get_a_prefix_and_a_signal_that_is_text_anywhere_is_text(project):
    data = project.dataset(judged(project), judged(project, "b", signals="own:clashing", keep_fields=["id"]))
    last, text = data.train.documents(signals=True).to_pylist()[-1], texts(data.train)[-1]
    assert (last["signals.length"], last["id"], last["fields.id"]) == (len(text), 1, text.split()[0])
    assert (last["first"], last["sevens"]) == ("2.5", None)


def test_signals_survive_gc_and_copy(project, small_pieces, tmp_path):
    project.build(judged(project))
    lineage.gc(delete=True)
    lineage.copy("corpus", tmp_path / "other")
    assert_right(project.load().train)
    shutil.rmtree(project.store)
    assert_right(Project(tmp_path, tmp_path / "other").load().train)


def test_signals_that_gc_freed_for_a_bar_are_null_with_a_warning(project, small_pieces):
    before = project.dataset(judged(project)).train.documents(signals=True)["words"].to_pylist()
    lineage.forget(text=rows("a0x")[10]["text"])  # which the version dropped, so it stays
    lineage.gc(delete=True)
    with pytest.warns(UserWarning, match='lost the signals of some documents of "a": gc freed them'):
        after = project.load().train.documents(signals=True)["words"].to_pylist()
    freed = after.count(None)
    assert 0 < freed < len(after) / 4 and after[freed:] == before[freed:]


def test_any_other_loss_is_an_error(project):
    data = project.dataset(judged(project))
    measure = next(node for node in lineage.upstream("corpus")["nodes"] if node["kind"] == "measure")
    record = contents_of(data).store.get(f"artifacts/{measure['id']}.json")
    (project.store / record["files"]["measures.parquet"]["path"]).unlink()
    with pytest.raises(DamagedError, match=r"lost the signals .* is missing"):
        data.train.documents(signals=True)
    assert data.train.documents().num_rows


@pytest.mark.parametrize("number", [1, 2])
def test_versions_of_earlier_releases_have_the_signals_that_they_measured(tmp_path, number):
    shutil.copytree(Path(__file__).parent / f"format-{number}/store", tmp_path / "store")
    old = Project(tmp_path)
    for ref in old.refs():
        table = old.load(ref).train.documents(signals=True)
        if ref.startswith("clean"):
            assert table["words"].to_pylist() == [len(text.split()) for text in texts(old.load(ref).train)]
        else:
            assert "words" not in table.column_names
