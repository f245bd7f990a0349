"""Stores and sources on a real S3 server."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.corpus import prose
from tests.project import Project, jsonl_bytes, work
from tests.reference import texts
from tokenloom.errors import SourceError, StoreError, StoreUnreachableError
from tokenloom.storage.store import open_files

pytestmark = pytest.mark.slow


@pytest.fixture
def remote(s3, tmp_path):
    return Project(tmp_path, store=f"{s3.url}/store")


def test_files_behave_as_local_ones_do(s3, tmp_path):
    def story(files):
        for path in ("a/one", "a/b/two", "ab/three"):
            files.write(path, b"0123456789")
        (scratch := files.scratch()).write_bytes(b"adopted")
        files.adopt(scratch, "a/four")
        files.delete("a/b/two")
        files.delete("a/never")
        with pytest.raises(FileNotFoundError):
            files.read("a/b/two")
        spans = [(0, None), (3, None), (2, 5), (0, 0), (4, 4), (8, 20), (10, 20), (15, 20)]
        return (
            [files.read("a/one", *span) for span in spans],
            [{path: entry.size for path, entry in files.listing(folder).items()} for folder in ("a", "", "none")],
            (files.entry("a/four").size, files.entry("a/fou"), scratch.exists()),
            (files.create("new", b"1"), files.create("new", b"2"), files.read("new")),
        )

    assert story(open_files(s3.url)) == story(open_files(str(tmp_path / "local")))


def test_one_of_several_racing_creators_wins(s3):
    files, start = open_files(s3.url), threading.Barrier(6)

    def create(path, number):
        start.wait()
        return files.create(path, b"%d" % number)

    with ThreadPoolExecutor(6) as threads:
        for path in "abcd":  # the server makes losers wait for seconds
            won = list(threads.map(create, [path] * 6, range(6)))
            assert won == [number == int(s3.get(path)) for number in range(6)]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_build_from_and_into_s3_equals_the_local_one(project, remote, s3, small_pieces, workers):
    rows = prose(90)
    paths = [
        project.jsonl("folder/a.jsonl", rows[:20]),
        project.jsonl("folder/deep/b.jsonl.gz", rows[20:40]),
        project.jsonl("glob/c-1.jsonl", rows[40:60]),
        project.jsonl("glob/other.jsonl", ["not matched"]),
        project.parquet("d.parquet", rows[60:], row_group_size=10),
    ]
    for path in map(Path, paths):
        s3.put(str(path.relative_to(project.folder)), path.read_bytes())
    places, fields = ["folder", "glob/c-*.jsonl", "d.parquet"], {"holdout": 0.1, "order": "shuffle"}
    local = project.build(*places, **fields)
    built = remote.build(*(f"{s3.url}/{place}" for place in places), workers=workers, **fields)
    assert built["fingerprint"] == local["fingerprint"]
    data = remote.load()
    assert sorted(texts(data.train) + texts(data.validation)) == sorted(rows)
    assert [key for key in s3.keys(".json") if "leases/" in key] == []


def test_a_repeat_does_no_work_and_a_changed_source_is_noticed(remote, s3):
    s3.put("in/a.jsonl", jsonl_bytes(["one"]))
    remote.build(f"{s3.url}/in")
    again = remote.build(f"{s3.url}/in")
    assert (again["ref"], work(again)) == ("corpus@v1", [])
    s3.put("in/a.jsonl", jsonl_bytes(["two"]))
    s3.put("in/b.jsonl", jsonl_bytes(["three"]))
    assert texts(remote.dataset(f"{s3.url}/in").train) == ["two", "three"]
    assert remote.refs() == ["corpus@v1", "corpus@v2"]
    assert "matches no file" in remote.refusal(SourceError, f"{s3.url}/nothing/*.jsonl")


def test_verify_reads_the_store_itself(remote, s3):
    remote.dataset(remote.jsonl("a.jsonl", prose(20))).train.tokens()
    assert remote.cli("verify", "corpus", "--json").json()["ok"]
    (key,) = s3.keys(".bin")
    s3.put(key, s3.get(key)[::-1])
    outcome = remote.cli("verify", "corpus")
    assert outcome.code == 1
    assert key in outcome.out + outcome.err


def test_a_reader_can_do_all_but_build(remote, s3):
    path = remote.jsonl("a.jsonl", ["one"])
    remote.build(path)
    s3.sign_in("reader")
    assert texts(remote.load().train) == ["one"]
    assert [remote.cli(command, "corpus").code for command in ("show", "verify", "pull")] == [0, 0, 0]
    assert "permissions" in remote.refusal(StoreError, path)


def test_missing_or_wrong_credentials_are_named(remote, s3, monkeypatch):
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"  # or botocore would go looking for credentials
    s3.sign_in("stranger")
    with pytest.raises(StoreError, match="credentials"):
        remote.load()
    s3.sign_in("reader")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(StoreError, match="credentials") as caught:
        remote.load()
    assert not isinstance(caught.value, StoreUnreachableError)


def test_an_outage_is_a_passing_error(s3):
    files = open_files(s3.url)
    files.write("a", b"1")
    s3.proxy.cut()
    with pytest.raises(StoreUnreachableError, match=s3.name):
        files.read("a")
    s3.proxy.restore()
    assert files.read("a") == b"1"
