import errno
import io
import json
import os
import pickle
import uuid
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.corpus import prose
from tests.project import Project
from tests.reference import is_held_out, text_hash, texts
from tokenloom.errors import StoreError
from tokenloom.storage.store import Store


def test_manifests_are_json_with_a_format_and_tables_are_parquet(project):
    project.build(project.jsonl("a.jsonl", prose(50)), holdout=0.2)
    manifests = project.stored("artifacts/*/*.json")
    assert {path.parent.name for path in manifests} >= {"tokenize", "holdout", "mix", "pack", "fingerprint"}
    records = [*manifests, *project.stored("datasets/*/*.json"), project.store / "tokenloom-store.json"]
    assert {json.loads(path.read_bytes())["format"] for path in records} == {3}
    assert {path.suffix for path in project.stored("data/*/*")} <= {".bin", ".ids", ".parquet", ".json", ".rows"}
    assert min(pq.read_metadata(path).num_columns for path in project.stored("data/*/*.parquet")) > 0
    assert project.stored("scratch/*") == {}


def test_a_holdouts_rows_are_laid_out_as_the_docs_say(project):
    rows = [f"document {number}" for number in range(50)]
    project.build(project.jsonl("a.jsonl", rows), holdout=0.2)
    (manifest,) = project.stored("artifacts/holdout/*.json")
    path = project.store / json.loads(manifest.read_bytes())["files"]["kept.rows"]["path"]
    stored = [row[:5] for row in np.fromfile(path, "<u8,<i8,<i8,<u4,<u4,<u4,<u4").tolist()]
    offsets = np.cumsum([0, *(len(text) + 1 for text in rows)])
    training_first = sorted(enumerate(rows), key=lambda row: is_held_out(row[1], 0.2))
    assert stored == [(text_hash(text), row, offsets[row], 0, len(text) + 1) for row, text in training_first]


def test_a_store_of_a_newer_format_is_refused_and_left_alone(project):
    recipe = project.recipe(project.jsonl("a.jsonl", ["a"]))
    project.build("a.jsonl")
    marker = project.store / "tokenloom-store.json"
    marker.write_text(json.dumps(json.loads(marker.read_bytes()) | {"format": 99}))
    before = project.stored("**/*")
    with pytest.raises(StoreError, match="upgrade"):
        project.load()
    for command in (["ls"], ["show", "corpus"], ["verify", "corpus"], ["build", recipe, "--no-server"]):
        outcome = project.cli(*command)
        assert outcome.code == 1 and "99" in outcome.err and "upgrade" in outcome.err
    assert project.stored("**/*") == before


def test_a_store_that_cannot_be_made_is_named(project, tmp_path):
    store = project.write("a-file", "") + "/store"
    with pytest.raises(StoreError, match="a-file/store"):
        Project(tmp_path, store).build(project.jsonl("a.jsonl", ["a"]))


@pytest.mark.parametrize("place", [".ids", ".bin", "artifacts/mix/", "artifacts/fingerprint/", "datasets/corpus/"])
@pytest.mark.parametrize(("code", "words"), [(errno.ENOSPC, "no space"), (errno.EACCES, "permissions")])
def test_a_store_that_refuses_a_write_publishes_nothing_and_recovers(project, monkeypatch, place, code, words):
    def refusing(move):
        def refuse(source, target):
            if place in str(target):
                raise OSError(code, os.strerror(code))
            move(source, target)

        return refuse

    path = project.jsonl("a.jsonl", prose(50))
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", refusing(os.replace))
        patch.setattr(os, "link", refusing(os.link))
        message = project.refusal(StoreError, path)
    assert words in message and str(project.store) in message
    assert project.stored("scratch/*") == {}
    assert texts(project.dataset(path).train) == prose(50)
    assert project.refs() == ["corpus@v1"]


@pytest.mark.slow
def test_a_write_that_the_system_cuts_short_is_one_message(project):
    recipe = project.recipe(project.jsonl("a.jsonl", prose(2000)))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))"
    script = f"from tokenloom.cli import main; import sys; {limit}; main(sys.argv[1:])"
    outcome = project.python("-B", "-c", script, "build", recipe, "--no-server", "--workers", 2)
    assert outcome.code == 1 and str(project.store) in outcome.err and "Traceback" not in outcome.err
    assert project.refs() == []
    assert texts(project.dataset("a.jsonl").train) == prose(2000)


def test_a_store_is_sent_to_a_worker_while_another_thread_writes_to_new_folders(tmp_path):
    store, sent, written = Store.create(tmp_path / "store"), io.BytesIO(), []

    class Interrupted(pickle.Pickler):
        def reducer_override(self, value):
            if isinstance(value, Path) and len(written) < 5:  # which runs Python code, so threads can switch here
                written.append(f"{uuid.uuid4().hex}/a.json")
                store.put(written[-1], {"a": 1})
            return NotImplemented

    Interrupted(sent).dump(store)
    assert len(written) > 1 and pickle.loads(sent.getvalue()).get(written[-1]) == {"a": 1}
