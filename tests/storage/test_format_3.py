"""A store with extracted and edited pages, signals, sketches, a bar, own code, a parent, a trained tokenizer and chats.

It is never made again: every release must open it. None of its sources' files is there.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.chats import chats
from tests.pages import paragraphs
from tests.project import Project
from tokenloom import exports, lineage
from tokenloom.loader import Loader

FOLDER = Path(__file__).parent / "format-3"
SAVED = json.loads((FOLDER / "states.json").read_text())


@pytest.fixture
def old(tmp_path):
    shutil.copytree(FOLDER / "store", tmp_path / "store")
    return Project(tmp_path)


def test_its_versions_open_whole_and_its_loader_resumes(old):
    assert {ref: old.load(ref).fingerprint for ref in old.refs()} == SAVED["fingerprints"]
    assert all(lineage.verify(ref)["ok"] for ref in old.refs())
    loader = Loader(old.load("child").train, 32, 2, seed=3)
    loader.load_state_dict(SAVED["loader"]["state"])
    assert next(iter(loader)).labels.tolist() == SAVED["loader"]["labels"]


def test_its_texts_fields_and_signals_are_there(old):
    train = old.load("pages").train
    documents = train.documents(signals=True).to_pylist()
    assert len(documents) == 6 and sum(each["cut"] for each in documents) == 1
    for document, text in zip(documents, train.texts(), strict=True):
        number = int(document["url"].rpartition("/")[2])
        assert text.startswith("\n".join(paragraphs(number, "de", 2 + number % 3)))
        assert (document["language"], document["bridges"]) == ("de", text.count("Brücke"))
    assert list(map(json.loads, old.load("chat").train.texts()))[:3] == chats(3)


def test_its_lineage_answers_through_the_parent(old, tmp_path):
    assert lineage.dropped("pages")["counts"] == SAVED["dropped"]
    document = lineage.explain("child", 0)
    assert [(each["ref"], Path(each["file"]).name) for each in document["read_from"]] == [("pages@v2", "crawl.warc.gz")]
    assert lineage.search("child", document["text"][:60])["count"] == 1
    assert all(old.cli(command, ref).code == 0 for command in ("show", "lineage", "peek") for ref in old.refs())
    lineage.write_recipe("pages", tmp_path / "out")
    assert 'text.count("Brücke")' in (tmp_path / "out/mine.py").read_text(encoding="utf-8")


def test_its_conversations_export_with_their_tools_and_rejected_answers(old, tmp_path):
    with pytest.warns(UserWarning, match="in 2 rows, an assistant's message is not trained on"):  # by train_on: last
        exports.export("chat", tmp_path / "out", "jsonl")
    rows = [json.loads(line) for path in (tmp_path / "out").rglob("*.jsonl") for line in path.read_bytes().splitlines()]
    assert [row["tools"][0]["function"]["name"] for row in rows if row.get("tools")] == ["tide"]
    assert [row["rejected"][0]["content"] for row in rows if "rejected" in row] == ["No idea."]


def test_its_bar_and_sketches_still_work_and_so_do_gc_and_copy(old, tmp_path):
    trained = next(iter(old.load("pages").train.texts()))
    rows = [f"Zitat: {SAVED['forgotten']}", f"{trained} Ende.", "new"]
    built = old.build(old.jsonl("a.jsonl", rows), fresh_from="pages", near_dedupe=True)
    assert built["sources"][0]["dropped"] == {"blank": 0, "barred": 1, "not_fresh": 1}
    again = old.dataset("tokenloom://child", name="again")
    assert sorted(again.train.texts()) == sorted(old.load("child").train.texts())
    lineage.gc(delete=True)
    assert all(lineage.copy(ref, tmp_path / "other")["published"] for ref in old.refs())
