import os
import random

import pytest

from tests.corpus import AWKWARD, prose
from tests.project import Project, work
from tests.reference import documents, places, split_source, texts
from tokenloom.errors import SourceError

PAGE = b"<!DOCTYPE html>\n<html><head><title>Sign in</title></head><body>Please sign in</body></html>\n"


def incompressible(count, size):
    generator = random.Random(0)
    return [generator.randbytes(size // 2).hex() for _ in range(count)]


@pytest.mark.parametrize("ranges", [True, False], ids=["ranges", "no ranges"])
@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.jsonl.zst", "a.parquet"])
def test_a_url_gives_what_the_local_file_gives(project, tmp_path, http, small_pieces, name, ranges):
    rows = [*AWKWARD, "", None, *prose(200)]
    path = project.parquet(name, rows, row_group_size=50) if "parquet" in name else project.jsonl(name, rows)
    http.ranges = ranges
    remote = project.build(http.url(name), holdout=0.1)
    local = Project(tmp_path / "local").build(path, holdout=0.1)
    assert (remote["fingerprint"], remote["sources"][0]["dropped"]) == (local["fingerprint"], {"blank": 1, "null": 1})
    assert documents(project.load().train) == split_source(rows, fraction=0.1)[0]
    assert [rows[row] for _, row in places(project.load().train)] == texts(project.load().train)
    assert {file for file, _ in places(project.load().train)} == {http.url(name)}


def test_a_download_carries_the_hash_of_a_text_with_a_lone_surrogate(project, http):
    project.jsonl("a.jsonl", ["a\ud800b"])
    assert documents(project.dataset(http.url("a.jsonl")).train) == split_source(["a\ud800b"])[0]


def test_a_text_file_behind_a_redirect(project, http):
    project.write("real.txt", "one\ntwo\n")
    http.fail("a.txt", status=302, headers={"Location": http.url("real.txt")})
    assert texts(project.dataset(http.url("a.txt")).train) == ["one\ntwo\n"]


def test_a_repeat_or_another_tokenizer_downloads_nothing(project, http):
    project.jsonl("a.jsonl", prose(300))
    assert work(project.build(http.url("a.jsonl")), "documents")
    http.requests.clear()
    assert work(project.build(http.url("a.jsonl"))) == []
    other = project.build(http.url("a.jsonl"), tokenizer={"name": "bytes", "eos": "none"})
    assert work(other, "documents") == []
    assert http.bytes_served() < 100


@pytest.mark.parametrize("etags", [True, False], ids=["etag", "nothing to tell by"])
def test_a_changed_file_of_the_same_size_is_downloaded_again(project, http, etags):
    http.etags = etags
    project.jsonl("a.jsonl", ["before"])
    project.build(http.url("a.jsonl"))
    project.jsonl("a.jsonl", ["BEFORE"])
    assert texts(project.dataset(http.url("a.jsonl")).train) == ["BEFORE"]


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.parquet"])
def test_downloading_stops_when_the_budget_is_met(project, http, monkeypatch, name):
    monkeypatch.setattr("tokenloom.sources.pieces.PIECE_BYTES", 1 << 16)
    rows = incompressible(1200, 20_000)
    path = project.parquet(name, rows, row_group_size=10) if "parquet" in name else project.jsonl(name, rows)
    project.jsonl("z.jsonl", prose(100))
    data = project.dataset({"path": [http.url(name), http.url("z.jsonl")], "tokens": 30_000})
    assert documents(data.train) == split_source(rows, tokens=30_000)[0]
    assert http.bytes_served(name) < os.path.getsize(path) / 2
    assert http.bytes_served("z.jsonl") < 100


def test_skipped_row_groups_and_other_columns_are_not_downloaded(project, http, monkeypatch):
    monkeypatch.setattr("tokenloom.sources.pieces.PIECE_BYTES", 1 << 16)
    rows = incompressible(400, 10_000)
    path = project.parquet("a.parquet", [{"text": text, "html": text * 3} for text in rows], row_group_size=40,
                           compression="none")  # fmt: skip
    assert texts(project.dataset({"path": http.url("a.parquet"), "skip_docs": 325}).train) == rows[325:]
    assert http.bytes_served() < os.path.getsize(path) / 8


@pytest.mark.parametrize("status", [403, 404])
def test_an_error_status_is_named_and_not_remembered(project, http, status):
    project.write("a.txt", "the real text")
    http.fail("a.txt", status=status, body=PAGE)
    message = project.refusal(SourceError, http.url("a.txt"))
    assert http.url("a.txt") in message and str(status) in message.replace(http.url(), "")
    http.faults.clear()
    assert texts(project.dataset(http.url("a.txt")).train) == ["the real text"]


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.jsonl.gz", "a.parquet"])
def test_an_error_page_with_status_200_is_not_data(project, http, name):
    http.fail(name, status=200, body=PAGE, headers={"Content-Type": "text/html; charset=utf-8"})
    assert http.url(name) in project.refusal(SourceError, {"path": http.url(name), "on_bad_row": "skip"})


@pytest.mark.parametrize("fault", [{"status": 503}, {"cut_after": 5000, "methods": ["GET"]}], ids=["503", "hang-up"])
def test_a_passing_fault_loses_no_row(project, http, fault):
    project.jsonl("a.jsonl", prose(300))
    http.fail("a.jsonl", times=1, **fault)
    assert texts(project.dataset(http.url("a.jsonl")).train) == prose(300)
    assert http.faults[0].times == 0
