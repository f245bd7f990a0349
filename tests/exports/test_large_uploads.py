"""An upload to S3 has at most 10,000 parts."""

import math
from types import SimpleNamespace

import pytest

from tokenloom.storage.remote import RemoteFiles


@pytest.mark.parametrize("size", [64 << 20, (10_000 * 32 << 20) + 1, 1 << 40])
def test_a_file_of_any_size_goes_up_in_parts_that_s3_takes(tmp_path, monkeypatch, size):
    asked = {}
    system = SimpleNamespace(async_impl=True, put_file=lambda *_, **options: asked.update(options))
    monkeypatch.setattr("tokenloom.storage.remote.connect", lambda url: (system, "bucket/out"))
    with (tmp_path / "train.bin").open("wb") as sparse:
        sparse.truncate(size)
    RemoteFiles("s3://bucket/out").adopt(tmp_path / "train.bin", "train.bin")
    assert math.ceil(size / asked["chunksize"]) <= 10_000
    assert 5 << 20 <= asked["chunksize"] <= 5 << 30
