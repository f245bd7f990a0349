"""Replays the system calls of a real build, as strace saw them, against a disk that keeps only what was synced."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers.programs import required
from tokenloom.storage.artifacts import manifest_path
from tokenloom.storage.versions import version_path


def traced_build(trial):
    """Each call that succeeded, as (name, paths, the moment it began, the moment it ended)."""
    log = trial.root / "calls.log"
    required(shutil.which("strace"), "strace is not installed")
    if subprocess.run(["strace", "-o", log, "true"], capture_output=True).returncode:
        pytest.skip("strace may not trace here")
    recipe = trial.project.recipe(trial.source, shard_tokens=16384)
    trace = ["strace", "-f", "--seccomp-bpf", "-y", "-o", log, "-e", "trace=/^(fsync|rename|link|mkdir)"]
    build = ["-m", "tokenloom", "build", recipe, "--store", trial.url, "--no-server", "--workers", "2"]
    subprocess.run([*trace, sys.executable, *build], check=True, capture_output=True, timeout=200)
    calls, begun = [], {}
    for moment, line in enumerate(log.read_text().splitlines()):
        thread, text = line.split(maxsplit=1)
        if match := re.match(r"fsync|rename|link|mkdir", text):
            paths = re.findall(r"<(/[^>]*)>" if match[0] == "fsync" else r'"([^"]*)"', text)
            begun[thread] = (match[0], [Path(path) for path in paths], moment)
        if re.search(r"\)\s+= 0$", text):
            calls.append((*begun.pop(thread), moment))
    return calls


class Disk:
    def __init__(self, calls):
        self.calls = calls
        self.named = {paths[-1]: (paths[0], began, ended) for name, paths, began, ended in calls if name != "fsync"}

    def synced(self, path, after, before):
        return any(call[:2] == ("fsync", [path]) and after < call[2] and call[3] < before for call in self.calls)

    def assert_survives(self, path, moment):
        """A power cut at the moment leaves the file's bytes, its name, and the name of each folder above it."""
        naming = [call for call in self.calls if call[0] != "fsync" and call[1][-1] == path and call[3] < moment]
        assert naming, f"{path} is not there yet"
        for _, (scratch, _), began, _ in naming:
            assert self.synced(scratch, -1, began), f"{path} was named before its bytes were synced"
        assert self.synced(path.parent, naming[0][3], moment), f"the name of {path} is not synced"
        for folder in set(path.parents) & set(self.named):
            assert self.synced(folder.parent, self.named[folder][2], moment), f"the name of {folder} is not synced"


def test_everything_is_synced_before_the_record_that_names_it(trials, tmp_path):
    trial = trials(tmp_path, seed=0)
    disk, root = Disk(traced_build(trial)), Path(trial.url)
    artifacts = trial.sound_artifacts()
    assert {"tokenize", "pack", "fingerprint"} <= {artifact.step for artifact in artifacts.values()}
    version = root / version_path("corpus", 1)
    for artifact in artifacts.values():
        manifest = root / manifest_path(artifact.id)
        for file in artifact.files.values():
            disk.assert_survives(root / file.path, disk.named[manifest][1])
        disk.assert_survives(manifest, disk.named[version][1])
    disk.assert_survives(version, float("inf"))


@pytest.mark.slow
def test_what_a_killed_build_left_unsynced_is_synced_before_it_is_published(trials, tmp_path):
    trial = trials(tmp_path, seed=0)
    trial.project.build(trial.source, shard_tokens=16384)
    root = Path(trial.url)
    os.remove(version := root / version_path("corpus", 1))
    disk = Disk(traced_build(trial))
    for folder in [root.parent, root, root / "artifacts", *(root / "artifacts").iterdir()]:
        assert disk.synced(folder, -1, disk.named[version][1]), folder
    assert disk.synced(root / "datasets", -1, float("inf"))
