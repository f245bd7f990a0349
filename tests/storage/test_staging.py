import os
import tempfile
from pathlib import Path

import pytest

from tokenloom.storage.store import open_files

KILLED = """
import os, signal
from tokenloom.storage.store import open_files
open_files("memory://store").scratch().write_bytes(b"half a shard")
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.skipif(not os.path.exists("/proc/self/ns/pid"), reason="only Linux tells that a file's owner is gone")
def test_the_next_writer_frees_a_killed_ones_files_and_no_running_ones(project, temporary):
    (running := open_files("memory://store").scratch()).touch()
    os.utime(running, (0, 0))
    assert project.python("-c", KILLED, TMPDIR=temporary).code == -9
    assert len(list(temporary.iterdir())) == 2
    open_files("memory://other").scratch()
    assert list(temporary.iterdir()) == [running]


def test_another_machines_files_go_only_when_old_and_foreign_ones_never(temporary):
    old, new = (Path(temporary, f"tokenloom-{'0' * 12}-999999999-{digit * 32}") for digit in "ab")
    for path in (old, new, foreign := temporary / "tokenloom-notes"):
        path.touch()
    for path in (old, foreign):
        os.utime(path, (0, 0))
    open_files("memory://store").scratch()
    assert set(temporary.iterdir()) == {new, foreign}
