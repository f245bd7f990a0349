"""Stores that fill up, drop out, or hang up in mid-file."""

import socket

import pytest

from tests.faults import scenarios
from tests.servers.proxy import Proxy
from tests.servers.s3 import Bucket
from tests.waiting import until
from tokenloom.errors import StoreError
from tokenloom.storage.store import open_files
from tokenloom.waiting import spawn


class Saboteur(Proxy):
    """Passes requests until `spared` of those that start with `target` have gone by, and then calls `harm`."""

    target, spared, harmed = None, 0, 0

    def aim(self, target, spared, harm):
        self.target, self.spared, self._harm = target.encode(), spared, harm

    def _noted(self, client, data):
        if self.target and data.startswith(self.target):
            self.spared -= 1
            if self.spared < 0:
                self.harmed += 1
                self._harm(client)
        return data


@pytest.fixture
def bucket(s3_server, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")  # so that every fault reaches Tokenloom's own retries
    monkeypatch.setattr("tokenloom.waiting.WAITS", [0.05] * 6)
    with Saboteur(s3_server.port) as proxy:
        yield Bucket(s3_server, proxy, monkeypatch)


@pytest.mark.parametrize(("seed", "workers"), [(0, 2), (1, 1), (2, 1)])
def test_a_full_disk_is_named_and_the_build_goes_on_later(trials, tmp_path, seed, workers):
    with scenarios.small_disk(tmp_path / "disk") as mounted:
        if not mounted:
            pytest.skip("a tmpfs cannot be mounted here: that takes root on Linux")
        scenarios.full_disk(trials(tmp_path / "disk", seed), workers)


def test_a_local_store_that_drops_out_is_named(trials, tmp_path):
    scenarios.lost_folder(trials(tmp_path, seed=0))


@pytest.mark.slow
@pytest.mark.parametrize(("status", "code"), [(507, "XMinioStorageFull"), (403, "QuotaExceeded")])
def test_a_full_bucket_is_named_and_the_build_goes_on_later(trials, bucket, status, code):
    def refuse(client):
        body = f"<Error><Code>{code}</Code><Message>Refused.</Message></Error>"
        client.sendall(
            f"HTTP/1.1 {status} No\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        while client.recv(1 << 16):
            pass
        raise ConnectionError

    trial = trials(bucket.url, seed=status)
    bucket.proxy.aim(f"PUT /{bucket.name}/store0/data/", trial.random.randrange(2, 15), refuse)
    with trial.failing(StoreError, f"no space left for {trial.url}"):
        trial.build()
    bucket.proxy.target = None
    trial.resume()


@pytest.mark.slow
def test_a_store_that_drops_out_and_returns_is_waited_for(trials, s3):
    scenarios.outage(trials(s3.url, seed=0), s3.proxy)


@pytest.mark.slow
def test_an_upload_cut_after_its_headers_leaves_what_was_there(bucket, s3_server, tmp_path):
    def behead(_, data):
        """The server gets the headers and then the end, and has dealt with them before the client sees the cut."""
        if not data.startswith(b"PUT "):
            return data
        with socket.create_connection(("127.0.0.1", s3_server.port), timeout=60) as server:
            server.sendall(data.partition(b"\r\n\r\n")[0] + b"\r\n\r\n")
            server.shutdown(socket.SHUT_WR)
            while server.recv(1 << 16):
                pass
        raise ConnectionError

    files, scratch = open_files(bucket.url), tmp_path / "scratch"
    files.write("old", b"whole")
    scratch.write_bytes(b"other")
    bucket.proxy._noted = behead
    for upload in (
        lambda: files.create("new", b"x"),
        lambda: files.write("old", b"x"),
        lambda: files.adopt(scratch, "old"),
    ):
        with pytest.raises(StoreError):
            upload()
    assert (files.entry("new"), files.read("old")) == (None, b"whole")


@pytest.mark.slow
def test_a_store_that_stays_away_is_named(trials, bucket):
    trial = trials(bucket.url, seed=1)
    bucket.proxy.aim("PUT ", trial.random.randrange(20, 50), lambda _: bucket.proxy.cut())
    with trial.failing(StoreError, "Finished pieces are kept: run it again"):
        error = spawn(trial.build).exception()
        bucket.proxy.target = None
        bucket.proxy.restore()
        raise error
    assert trial.url in str(error)
    trial.resume()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "folder", "spared", "passed"),
    [("GET", "data", 3, 900), ("PUT", "data", 5, 0), ("PUT", "artifacts", 4, 30), ("PUT", "datasets", 0, 30)],
    ids=["a read", "an upload", "a manifest's answer", "a version's answer"],
)
def test_a_cut_connection_to_the_store_is_tried_again(trials, bucket, method, folder, spared, passed):
    def stall(_):
        bucket.proxy.target = None
        bucket.proxy.stall(after=passed)

    trial = trials(bucket.url, seed=spared)
    bucket.proxy.aim(f"{method} /{bucket.name}/store0/{folder}/", spared, stall)
    result = spawn(trial.build)
    until(lambda: bucket.proxy.stalled.is_set() or result.done())
    bucket.proxy.restore()
    assert result.result()["published"] and bucket.proxy.harmed
    trial.check(result.result())
    trial.sound_artifacts()
