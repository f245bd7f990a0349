"""A store with masks, a test split and chosen documents, and loader states for mixtures and packed rows.

They are never made again: every release must open them.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.chats import by_hand, chats, masked_documents
from tests.project import Project
from tests.reference import texts
from tokenloom import lineage
from tokenloom.loader import Loader, Mixture

FOLDER = Path(__file__).parent / "format-2"
SAVED = json.loads((FOLDER / "states.json").read_text())


@pytest.fixture
def old(tmp_path):
    shutil.copytree(FOLDER / "store", tmp_path / "store")
    return Project(tmp_path)


def test_its_versions_open_whole(old):
    assert {ref: old.load(ref).fingerprint for ref in old.refs()} == SAVED["fingerprints"]
    assert all(lineage.verify(ref)["ok"] for ref in old.refs())
    assert masked_documents(old.load("chat").train) == [by_hand(each) for each in chats(8)]
    test = old.load("clean").test
    assert texts(test) and [text.split()[1] for text in texts(test)] == test.documents()["id"].to_pylist()
    assert old.load("chat").save_tokenizer(old.folder) and (old.folder / "chat_template.jinja").exists()


def test_its_loader_states_resume(old):
    parts = {"web": old.load("clean").train.source("web"), "chat": old.load("chat").train}
    loaders = {
        "mixture": Loader(Mixture(parts, stages={0: {"web": 3, "chat": 1}, 8: {"web": 1, "chat": 1}}), 16, 4, seed=5),
        "packed": Loader(parts["chat"], 256, 2, seed=5, windows="packed"),
    }
    for name, loader in loaders.items():
        loader.load_state_dict(SAVED[name]["state"])
        assert next(iter(loader)).labels.tolist() == SAVED[name]["labels"]


def test_its_lineage_answers(old):
    found = lineage.dropped("clean", limit=100)
    assert found["counts"] == SAVED["dropped"] and len(found["documents"]) == sum(SAVED["dropped"].values())
    matched = {each["reason"] for each in found["documents"] if "matches" in each}
    assert matched == {"not_fresh", "near_duplicate", "contaminated:bench"}
    assert lineage.recipe("clean")["fresh_from"] == ["/srv/example/other/base@v1"]
    assert all(old.cli(command, ref).code == 0 for command in ("show", "lineage", "peek") for ref in old.refs())


def test_builds_gc_and_copy_go_on_in_it(old, tmp_path):
    trained = texts(old.load("clean").train)
    assert texts(old.dataset(old.jsonl("a.jsonl", [*trained[:-1], "new"]), fresh_from="clean").train) == ["new"]
    lineage.gc(delete=True)
    assert all(lineage.copy(ref, tmp_path / "other")["published"] for ref in old.refs())


@pytest.mark.parametrize("kind", ["split", "mixture"])
def test_its_runs_go_on_with_their_packed_rows_that_have_no_label(old, kind):
    saved, chat = json.loads((FOLDER / "unlabelled-rows.json").read_text())[kind], old.load("chat").train
    mix = Mixture({"chat": chat, "web": old.load("clean").train.source("web")}, {"chat": 3, "web": 1})
    data, length = (chat, {"epochs": 1}) if kind == "split" else (mix, {"samples": 40})
    first, second = (Loader(data, 64, 4, windows="packed", **length) for _ in range(2))
    assert first.packing["rows_with_no_label"]
    first.load_state_dict(saved["state"])
    batch = next(iter(first))
    assert lineage.explain_step("chat", state=first.state_dict())["rows"] == first.explain(batch)
    second.load_state_dict(first.state_dict())
    assert [each.input_ids.sum(1).tolist() for each in (batch, *second)] == saved["row_sums"]
