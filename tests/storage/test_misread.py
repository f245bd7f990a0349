"""A store whose pieces and memos hold an earlier release's misreadings. None is served, and the rest stays cached."""

import json
import shutil

import fsspec
import pytest

from tests.project import Project, work
from tests.reference import texts
from tests.storage.misread.fill import ARCHIVE, REMOTE, serve, source
from tokenloom.errors import SourceError

pytestmark = pytest.mark.parametrize("place", ["local", "remote"])

REFUSED = {
    "damaged-group": "damaged row group",
    "open-quote": "unclosed quote",
    "array-lines": "array",
    "pointer": "Git LFS",
}
MENDED = {
    "tar-as-text": ["one", "two"],
    "long-in-template": ["18446744073709551617"],
    "long-in-transform": ["18446744073709551617"],
    "long-in-archive": ["18446744073709551617"],
    "nan-in-template": ["one!"],
    "nan": ["one"],
    "nan-joined": ["one"],
    "list-item": ["one", "two"],
    "no-model": ["one", "two", "three"],
    "no-model-skipped": ["one", "two", "three"],
    "no-model-joined": ["one\ntwo", "three"],
}
CACHED = ["jsonl", "csv", "parquet", "sections", "joined"]
MADE_AGAIN = ["template", "parquet-skip", "bad-row"]  # their pieces cannot be told from wrong ones


@pytest.fixture
def old(tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVE, tmp_path, filter="data")
    monkeypatch.setenv("MODEL_LOADED", "1")
    project = Project(tmp_path)
    project.outcomes = json.loads((tmp_path / "outcomes.json").read_text())
    serve(project)
    yield project
    fsspec.filesystem("memory").rm(REMOTE, recursive=True)


@pytest.mark.parametrize("case", REFUSED)
def test_a_fault_that_was_hidden_now_fails(old, case, place):
    assert old.outcomes[case][place]["texts"]
    assert REFUSED[case] in old.refusal(SourceError, source(case, place), name=f"{case}-{place}").split("/")[-1]


@pytest.mark.parametrize("case", MENDED)
def test_what_was_misread_is_read_again_once(old, case, place):
    assert old.outcomes[case][place].get("texts") != MENDED[case]
    assert texts(old.dataset(source(case, place), name=f"{case}-{place}").train) == MENDED[case]
    assert work(old.build(source(case, place), name=f"{case}-{place}")) == []


@pytest.mark.parametrize("case", CACHED + MADE_AGAIN)
def test_a_right_recipe_keeps_its_fingerprint_and_pieces(old, case, place):
    """A remote Parquet piece is keyed by its file's stamp, so this also shows that the old memos' keys are in reach."""
    report = old.build(source(case, place), name=f"{case}-{place}")
    assert report["ref"].endswith("@v1" if place == "remote" else "@v2")  # the local files have moved
    assert old.load(report["ref"]).fingerprint == old.outcomes[case][place]["fingerprint"]
    assert case in MADE_AGAIN or work(report, "download") + work(report, "join") + work(report, "tokenize") == []
