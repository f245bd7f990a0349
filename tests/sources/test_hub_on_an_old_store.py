"""A store in which commit ba33426 cached wrong listings and pieces of these repositories. It is never made again."""

import gzip
import shutil
from hashlib import sha256
from pathlib import Path

import pytest

from tests.project import Project
from tests.reference import texts
from tests.servers.hub import TOKEN
from tokenloom.dataset import contents_of

STORE = Path(__file__).parent / "hub-store"
ROW = b'{"text": "%s"}\n'


def stored_gzip(data):
    """The same bytes from every Python and zlib, so that a commit has the id that the store remembers."""
    packed = gzip.compress(data, 0, mtime=0)
    return packed[:8] + b"\0\xff" + packed[10:]


GATED = {"a.json.gz": stored_gzip(ROW % b"new")}  # its earlier commit held "old", of the same size
REPOSITORIES = {  # the files, what the release published, and what is right
    "gated": (GATED, ["old"], ["new"]),
    "twins": ({"train.csv": "text\na\n", "train.jsonl": ROW % b"a"}, ["a", "a"], ["a"]),
    "held": (
        {
            ".huggingface.yaml": "configs: [{config_name: default, data_files: open/*}]",
            "held/a.jsonl": ROW % b"no",
            "open/a.jsonl": ROW % b"a",
        },
        ["no", "a"],
        ["a"],
    ),
}


@pytest.fixture
def old(tmp_path, hub, monkeypatch):
    shutil.copytree(STORE, tmp_path / "store")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    for name, (files, *_) in REPOSITORIES.items():
        hub.push(f"org/{name}", files, access="gated")
    return Project(tmp_path)


@pytest.mark.parametrize("name", REPOSITORIES)
def test_what_the_release_cached_wrongly_is_not_used(old, hub, name):
    _, published, right = REPOSITORIES[name]
    report = old.build(f"hf://datasets/org/{name}", name=name)
    assert texts(old.load(report["ref"]).train) == right
    before = old.load(f"{name}@v1")
    assert texts(before.train) == published
    assert {origin["revision"] for origin in contents_of(before).origins} == {
        report["sources"][0]["parts"][0]["revision"]
    }


def test_a_masked_hash_that_the_release_remembered_is_not_pinned_again(old):
    assert contents_of(old.load("gated@v1")).origins[0]["sha256"] == "*" * 64
    data = old.dataset("hf://datasets/org/gated", name="gated")
    assert contents_of(data).origins[0]["sha256"] == sha256(GATED["a.json.gz"]).hexdigest()
