"""The node's cache of an S3 store, and pulled versions."""

import os
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import pytest

from tests.corpus import prose
from tests.project import Project
from tests.reference import texts
from tokenloom.errors import DamagedError, StoreError, StoreUnreachableError, UsageError
from tokenloom.storage.store import Store
from tokenloom.storage.versions import resolve_ref, set_tag

ROWS = prose(100)
READ_ALL = """
import hashlib, sys, tokenloom
train = tokenloom.load("corpus", store=sys.argv[1]).train
print(flush=True)
input()
print(hashlib.sha256(train.tokens()).hexdigest())
"""
DIGEST = sha256(b"".join(n.to_bytes(2, "little") for row in ROWS for n in [*row.encode(), 256])).hexdigest()


@pytest.fixture
def publish(project, s3):
    def publish(rows):
        project.build(project.jsonl("a.jsonl", rows), shard_tokens=1000)
        s3.mirror(project.store)

    return publish


@pytest.fixture
def remote(s3, publish, tmp_path, monkeypatch):
    """Has a version in shards of 2,000 bytes."""
    monkeypatch.setattr("tokenloom.storage.cache._WAITS", (0,))
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    publish(ROWS)
    return Project(tmp_path, store=s3.url)


def cached(pattern="*"):
    root = Path(os.environ["TOKENLOOM_CACHE"])
    return sorted([*root.glob(f"files/{pattern}"), *root.glob(f"kept/{pattern}")])


def kept():
    return {path.name for path in cached() if path.parent.name == "kept"}


def readers(s3, count):
    """Processes that have loaded the version, and read it once they are given a line."""
    command = [sys.executable, "-c", READ_ALL, s3.url]
    started = [
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for _ in range(count)
    ]
    assert [process.stdout.readline() for process in started] == ["\n"] * count
    return started


def flip(data):
    return bytes([data[0] ^ 1]) + data[1:]


@pytest.mark.slow
def test_processes_that_read_at_once_fetch_each_shard_once(remote, s3):
    processes = readers(s3, 3)
    for process in processes:
        print(file=process.stdin, flush=True)
    assert [process.communicate()[0].strip() for process in processes] == [DIGEST] * 3
    assert len(s3.keys(".bin")) > 5
    assert {s3.fetches(key) for key in s3.keys(".bin")} == {1}


@pytest.mark.slow
def test_a_process_killed_in_a_fetch_leaves_no_shard_and_no_lock(remote, s3):
    (process,) = readers(s3, 1)
    with process:
        s3.proxy.stall(after=1500)
        print(file=process.stdin, flush=True)
        stalled = s3.proxy.stalled.wait(60)
        process.kill()
    assert stalled
    assert [path.suffix for path in cached()] == [".part"]
    s3.proxy.restore()
    train = remote.load().train
    train.tokens(3000, 3001)  # any fetch clears what was abandoned
    assert [path.suffix for path in cached()] == [".bin"]
    assert texts(train) == ROWS


def test_the_cache_stays_under_its_cap(remote, monkeypatch):
    monkeypatch.setenv("TOKENLOOM_CACHE_SIZE", "5kB")
    train, digest = remote.load().train, sha256()
    for start in range(0, train.num_tokens, 500):
        digest.update(train.tokens(start, start + 500))
        assert 0 < sum(path.stat().st_size for path in cached()) <= 5000
    assert digest.hexdigest() == DIGEST


@pytest.mark.parametrize(("cap", "kind"), [("1kB", StoreError), ("plenty", UsageError)])
def test_a_cap_that_cannot_work_is_named(remote, monkeypatch, cap, kind):
    monkeypatch.setenv("TOKENLOOM_CACHE_SIZE", cap)
    with pytest.raises(kind, match="TOKENLOOM_CACHE_SIZE"):
        remote.load().train.tokens()


def test_a_damaged_copy_is_fetched_again(remote, s3, monkeypatch):
    monkeypatch.setattr("tokenloom.storage.cache._REMEMBER_FROM_BYTES", 0)  # as for shards of a real size
    remote.load().train.tokens()
    flipped, short, *_ = cached("*.bin")
    flipped.write_bytes(flip(flipped.read_bytes()))
    os.truncate(short, 10)
    assert texts(remote.load().train) == ROWS
    assert {Path(key).name for key in s3.keys(".bin") if s3.fetches(key) == 2} == {flipped.name, short.name}


@pytest.mark.slow
def test_a_damaged_shard_in_the_store_is_an_error_and_is_not_cached(remote, s3):
    key = s3.keys(".bin")[0]
    sound = s3.get(key)
    for harmed in (flip(sound), sound[:-2], sound + b"\0\0", None):
        s3.put(key, harmed) if harmed else s3.delete(key)
        with pytest.raises(DamagedError, match=key):
            remote.load().train.tokens()
        assert cached(f"{Path(key).name}*") == []
    assert (remote.cli("pull", "corpus").code, kept()) == (1, set())


def test_a_local_shard_damaged_after_it_was_checked_is_an_error(project, monkeypatch):
    monkeypatch.setattr("tokenloom.storage.cache._REMEMBER_FROM_BYTES", 0)
    assert texts(project.dataset(project.jsonl("a.jsonl", ROWS)).train) == ROWS
    (shard,) = project.stored("data/*/*.bin")
    shard.write_bytes(flip(shard.read_bytes()))
    with pytest.raises(DamagedError, match=shard.name):
        project.load().train.tokens()


@pytest.mark.slow
def test_a_pulled_version_loads_with_the_store_out_of_reach(remote, s3, publish, monkeypatch):
    store = Store(s3.url)
    set_tag(store, resolve_ref(store, "corpus"), "best")
    assert remote.cli("pull", "corpus", "--json").json()["files"] == len(kept())
    publish(["newer"])
    assert remote.load().ref == "corpus@v2"
    s3.proxy.cut()
    assert texts(remote.load("corpus@v1").train) == ROWS
    for ref in ("corpus", "corpus@best"):
        with pytest.warns(UserWarning, match="taken as the pulled corpus@v1"):
            assert remote.load(ref).train.documents().num_rows == len(ROWS)
    with pytest.raises(StoreUnreachableError):
        remote.load("corpus@v2")

    s3.proxy.restore()
    s3.proxy.stall()
    monkeypatch.setattr("tokenloom.dataset._PATIENCE", 0.2)
    assert texts(remote.load("corpus@v1").train) == ROWS


@pytest.mark.slow
def test_pulled_files_stay_until_no_version_needs_them(remote, s3, publish, monkeypatch):
    size = remote.cli("pull", "corpus", "--json").json()["bytes"]
    first = kept()
    publish(ROWS + prose(50, "more"))
    with monkeypatch.context() as patch:
        patch.setenv("TOKENLOOM_CACHE_SIZE", str(size + 4000))
        assert "TOKENLOOM_CACHE_SIZE" in remote.cli("pull", "corpus@v2").err
        remote.load().train.tokens()
        assert kept() == first
    assert remote.cli("pull", "corpus@v2").code == 0
    s3.proxy.cut()
    assert remote.cli("pull", "--release", "corpus@v1").code == 0
    assert first & kept() and first - kept()
    assert texts(remote.load("corpus@v2").train) == ROWS + prose(50, "more")
    assert "this node has corpus@v2" in remote.cli("pull", "--release", "corpus@v1").err
    assert (remote.cli("pull", "--release", "corpus").code, kept()) == (0, set())
    with pytest.raises(StoreUnreachableError):
        remote.load("corpus@v2")
