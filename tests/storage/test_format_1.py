"""A store and a loader state that format 1 wrote. They are never made again: every release must open them."""

import json
import shutil
from pathlib import Path

import pytest

from tests.project import Project
from tests.reference import is_held_out, texts
from tokenloom import lineage
from tokenloom.errors import RefError
from tokenloom.loader import Loader

FOLDER = Path(__file__).parent / "format-1"
WEB = [f"web document {number} é" for number in range(30)]


@pytest.fixture
def old(tmp_path):
    shutil.copytree(FOLDER / "store", tmp_path / "store")
    return Project(tmp_path)


def test_its_versions_open_whole(old):
    assert old.refs() == ["fresh@v1", "old@v2"]
    assert all(lineage.verify(ref, store=old.store)["ok"] for ref in old.refs())
    assert old.load("fresh").fingerprint == "cb8bcdb824d96cf0253c5a3459f44acb04ac04bd6366f424b1866a8eb22855ca"
    data = old.load("old@best")
    assert data.fingerprint == "42b92cfd0c5635ccc6ce134c021574ff2cfe7c4c514e19447375052203e0447e"
    assert (data.train.num_tokens, data.validation.num_tokens) == (350, 198)
    assert texts(data.validation.source("web")) == [text for text in WEB if is_held_out(text, 0.2)]
    with pytest.raises(RefError, match="removed"):
        old.load("old@v1")


def test_its_loader_state_resumes(old):
    loader = Loader(old.load("old").train, 8, 3, seed=5)
    loader.load_state_dict(json.loads((FOLDER / "state.json").read_text()))
    assert next(iter(loader)).indices.tolist() == [41, 42, 12]


def test_its_lineage_answers(old):
    first = lineage.explain("old", 0, split="validation", store=old.store)
    assert (first["file"], first["text"]) == ("/srv/example/web.jsonl", WEB[first["row"]])
    assert "old@v2" in [match["ref"] for match in lineage.find(text=first["text"], store=old.store)["matches"]]
    assert {"old@v1", "old@v2"} < {node["id"] for node in lineage.upstream("fresh", store=old.store)["nodes"]}
    assert lineage.diff("old", "fresh", store=old.store)["leaks"] == []
    assert old.cli("show", "old").code == 0


def test_builds_and_gc_go_on_in_it(old):
    report = old.build(old.jsonl("web.jsonl", WEB), name="old", fresh_from="old@*")
    assert report["ref"] == "old@v3"
    assert report["sources"][0]["dropped"]["barred"] == 1
    assert not set(texts(old.load("old@v3").train)) & set(texts(old.load("old@v2").train))
    lineage.gc(delete=True, store=old.store)
    assert all(lineage.verify(ref, store=old.store)["ok"] for ref in old.refs())
